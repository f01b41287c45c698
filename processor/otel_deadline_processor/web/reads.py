"""Running the reader off the event loop."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

from otel_deadline_processor.engine.reader import Operation, Reader
from otel_deadline_processor.engine.worker import Worker

_T = TypeVar("_T")

_CATCH_UP_WITHIN = 1


class Reads:
    def __init__(self, reader: Reader, worker: Worker) -> None:
        self._reader, self._worker = reader, worker
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="reader")

    async def run(self, read: Callable[[Reader], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, read, self._reader)

    async def catch_up(self) -> None:
        """Wait up to a second for acknowledged receipts to be judged, so that a client reads its own writes."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._worker.catch_up()), _CATCH_UP_WITHIN)

    async def operation(
        self, request: web.Request, present: Callable[[Operation], _T], *, with_calls: bool = False
    ) -> _T:
        """Present the operation that the path's `{id}` names, or answer 404. `with_calls` fills in its `calls`."""
        operation_id = request.match_info["id"].lower()
        if not re.fullmatch("[0-9a-f]{32}", operation_id):
            raise web.HTTPNotFound(text="an operation's ID is 32 hex digits")

        def read(reader: Reader) -> _T:
            # It has no units if all its receipts so far are of events that this stage does not know.
            if (operation := reader.operation(operation_id)) and operation.judgement.units:
                return present(operation._replace(calls=reader.calls(operation)) if with_calls else operation)
            raise web.HTTPNotFound(text="no such operation: none of its receipts has arrived, or it has expired")

        await self.catch_up()
        return await self.run(read)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._reader.close()
