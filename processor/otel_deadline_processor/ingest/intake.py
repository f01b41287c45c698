"""What the two OTLP receivers share: bounded memory, the commit before the reply, and the reply's content."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, Self

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor import limits, metrics
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest import BadRequest, Batch, Keys

Cause = Literal["malformed", "too_large", "unauthorized", "incomplete", "overload", "store"]
Decode = Callable[[bytes, int | None, Keys | None], Batch]

_CAUSES_NAMED = 10
_OVERLOADED = "the stage is overloaded; try again"
_PATIENCE = 5
"""Seconds. A sender that leaves sooner has died rather than timed out, and its last receipts are worth having."""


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
        self._queued: dict[object, int] = {}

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
                raise Refused("overload", _OVERLOADED)

        self._requests += 1
        try:
            try:
                claim(0)
                yield claim
            except MemoryError:
                raise Refused("overload", _OVERLOADED) from None
        except Refused as refusal:
            self._stage.recorder.count(metrics.REFUSED_REQUESTS, refusal.cause)
            if refusal.cause == "overload":
                self._stage.interrupt()
            raise
        finally:
            self._requests -= 1
            self._bytes -= held

    @contextmanager
    def _in_queue(self) -> Iterator[None]:
        """No timer may pass a request that waits for the worker."""
        watermark, place = self._stage.watermark, object()
        self._queued[place] = self._stage.clock.now()
        watermark.queued_since = next(iter(self._queued.values()))
        try:
            yield
        except asyncio.CancelledError:  # gRPC's way of saying that the sender has given up.
            if self._stage.clock.now() - self._queued[place] > _PATIENCE * SECOND:
                self._stage.interrupt()
            raise
        finally:
            del self._queued[place]
            watermark.queued_since = next(iter(self._queued.values()), None)

    async def store(
        self, decode: Decode, body: bytes, given_up: Callable[[], bool] = lambda: False
    ) -> ExportTraceServiceResponse:
        arrived, stale_at = self._stage.clock.arrival(), time.monotonic() + _PATIENCE

        def work() -> Batch:
            # Its sender has timed out and will send it again. To work on both would keep an overload going for ever.
            if time.monotonic() > stale_at and given_up():
                raise Refused("overload", _OVERLOADED)
            return decode(body, arrived, self._keys)

        try:
            with self._in_queue():
                batch = await asyncio.wrap_future(self._worker.ingest(work))
        except (BadRequest, Unavailable, Refused) as error:
            # Its frames hold the body and the future that holds it, which only a garbage collection would free.
            error.__traceback__ = error.__context__ = None
            if isinstance(error, Refused):
                raise Refused(error.cause, str(error)) from None
            raise Refused("malformed" if isinstance(error, BadRequest) else "store", str(error)) from None
        response = ExportTraceServiceResponse()
        if batch.refused:
            causes = (f"{cause} ({count})" for cause, count in batch.refused.most_common(_CAUSES_NAMED))
            response.partial_success.rejected_spans = batch.refused.total()
            response.partial_success.error_message = f"receipts refused: {'; '.join(causes)}"
        return response
