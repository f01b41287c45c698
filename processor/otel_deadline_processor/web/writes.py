"""Handing requests from the event loop to the engine's worker thread."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.ingest.intake import Refused
from otel_deadline_processor.web.collector_watch import CollectorWatch

_SHORTEST_TIMEOUT = 5
"""Seconds. A sender that leaves sooner has died rather than timed out, and its last receipts are worth having."""


class Writes:
    """The receivers' `Destination`, which explains the methods."""

    def __init__(self, stage: Stage, worker: Worker) -> None:
        self._stage, self._worker = stage, worker
        self._queued: dict[object, int] = {}
        self._collector = CollectorWatch()
        stage.liveness.collector_is_up = self._collector.is_up

    def ready(self) -> bool:
        """Whether receipts can be stored now."""
        return self._worker.alive and not self._stage.fault

    def hold_timers(self) -> None:
        self._stage.interrupt()

    def note_refusal(self, address: str) -> None:
        self._stage.liveness.note_refusal(address, self._stage.clock.now())

    def note_collector(self, connection: socket.socket | None) -> None:
        self._collector.note_request(connection)

    async def store(self, decode: Callable[[int], Batch], given_up: Callable[[], bool]) -> Batch:
        arrived, stale_at = self._stage.clock.arrival(), time.monotonic() + _SHORTEST_TIMEOUT

        def work() -> Batch:
            # A sender that has timed out sends again. Working on both copies would keep an overload going for ever.
            if time.monotonic() > stale_at and given_up():
                raise Refused.overload()
            return decode(arrived)

        with self._in_queue():
            return await asyncio.wrap_future(self._worker.ingest(work))

    @contextmanager
    def _in_queue(self) -> Iterator[None]:
        """Keep the watermark behind the oldest request that waits for the worker, so that no timer overtakes it."""
        watermark, place = self._stage.watermark, object()
        self._queued[place] = self._stage.clock.now()
        watermark.queued_since = next(iter(self._queued.values()))
        try:
            yield
        except asyncio.CancelledError:  # gRPC cancels the handler when the sender gives up.
            if self._stage.clock.now() - self._queued[place] > _SHORTEST_TIMEOUT * SECOND:
                self.hold_timers()
            raise
        finally:
            del self._queued[place]
            watermark.queued_since = next(iter(self._queued.values()), None)
