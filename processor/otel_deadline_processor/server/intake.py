"""What the two OTLP receivers share: bounded memory, the commit before the reply, and the reply's content."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, Self

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_deadline_processor import limits
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.otlp import BadRequest, Batch, Keys
from otel_deadline_processor.outputs import metrics
from otel_deadline_processor.stage import Stage
from otel_deadline_processor.worker import Worker

Cause = Literal["malformed", "too_large", "unauthorized", "incomplete", "overload", "store"]
Decode = Callable[[bytes, int | None, Keys | None], Batch]

_CAUSES_NAMED = 10


class Refused(Exception):
    """A whole request was not taken."""

    def __init__(self, cause: Cause, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = status
        """For HTTP, where it has a more exact one than the cause's."""

    @classmethod
    def too_large(cls) -> Self:
        return cls("too_large", f"a request may hold {limits.REQUEST_BYTES >> 20} MiB after decompression")


class Intake:
    """Used from the event loop alone."""

    def __init__(self, stage: Stage, worker: Worker, keys: Keys | None) -> None:
        self._stage, self._worker, self._keys = stage, worker, keys
        self._requests = self._bytes = 0

    @contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Spans one request. The function yielded claims memory for more of its body."""
        held = 0

        def claim(size: int) -> None:
            nonlocal held
            held += size
            self._bytes += size
            if held > limits.REQUEST_BYTES:
                raise Refused.too_large()
            if self._bytes > limits.BYTES_IN_FLIGHT or self._requests > limits.REQUESTS_IN_FLIGHT:
                raise Refused("overload", "the stage is overloaded; try again")

        self._requests += 1
        try:
            try:
                claim(0)
                yield claim
            except MemoryError:
                raise Refused("overload", "the stage is out of memory; try again") from None
        except Refused as refusal:
            self._stage.recorder.count(metrics.REFUSED_REQUESTS, refusal.cause)
            if refusal.cause == "overload":
                self._stage.interrupt()
            raise
        finally:
            self._requests -= 1
            self._bytes -= held

    async def store(self, decode: Decode, body: bytes) -> ExportTraceServiceResponse:
        work = partial(decode, body, self._stage.clock.arrival(), self._keys)
        try:
            batch = await asyncio.wrap_future(self._worker.ingest(work))
        except BadRequest as error:
            # Its frames hold the body and the future that holds it, which only a garbage collection would free.
            error.__traceback__ = error.__context__ = None
            raise Refused("malformed", str(error)) from None
        except Unavailable as error:
            raise Refused("store", str(error)) from None
        response = ExportTraceServiceResponse()
        if batch.refused:
            causes = (f"{cause} ({count})" for cause, count in batch.refused.most_common(_CAUSES_NAMED))
            response.partial_success.rejected_spans = batch.refused.total()
            response.partial_success.error_message = f"receipts refused: {'; '.join(causes)}"
        return response
