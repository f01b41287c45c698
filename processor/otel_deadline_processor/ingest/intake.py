"""What the HTTP and gRPC receivers share: a bound on memory, the reply's content, and what a refusal sets off.

A receiver wraps each request in `Intake.request`, claims memory as the body arrives, and passes the body to
`Intake.store`, which returns once the receipts are committed. Any step may raise `Refused`. The receiver turns that
into a status, and the intake counts it, logs it if a setting is wrong, and holds the timers if receipts are waiting.
"""

import logging
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import inf
from typing import Literal, NamedTuple, Protocol, Self

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_deadline_processor import limits, metrics
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest import BadRequest, Batch, Keys
from otel_deadline_processor.recorder import Recorder

_log = logging.getLogger(__name__)

Cause = Literal["malformed", "too_large", "unauthorized", "incomplete", "overload", "store"]
Decode = Callable[[bytes, int | None, Keys | None, bytes | None], Batch]

_CAUSES_NAMED = 10
_LOG_EVERY = 300
_COLLECTOR = re.compile(r"collector|otelcol|/\S{0,40} \(\w+/\w+\)", re.IGNORECASE)
"""Each distribution has a name of its own in its User-Agent, followed by `/VERSION (OS/ARCHITECTURE)`.

The version may be empty. For distributions that differ, the shipped configs set the header to `otelcol`.
"""


@lru_cache(64)
def _names_a_collector(user_agent: str) -> bool:
    return bool(_COLLECTOR.search(user_agent))


class Destination(Protocol):
    """The engine, as the receivers see it."""

    async def store(self, decode: Callable[[int], Batch], given_up: Callable[[], bool]) -> Batch:
        """Call `decode` with the time of arrival, and commit its batch. `given_up` says if the sender has left.

        Raises what `decode` raises, `Refused` under overload, and `Unavailable` if the store cannot be written.
        """

    def hold_timers(self) -> None:
        """Make the timers wait for a sender that was turned away and will try again."""

    def note_refusal(self, address: str) -> None:
        """Do not give up the workers at `address`, since their heartbeats are being refused."""

    def note_collector(self, connection: socket.socket | None) -> None:
        """A Collector has sent a request on this connection."""


class Sender(NamedTuple):
    """Where a request came from. Anyone can claim any User-Agent, so it never grants access."""

    address: str
    user_agent: str
    connection: socket.socket | None = None
    """gRPC does not give it."""

    @property
    def host(self) -> str:
        """The address without the port, which gRPC adds."""
        return self.address.rpartition(":")[0] if self.address.startswith("ipv") else self.address

    @property
    def is_collector(self) -> bool:
        return _names_a_collector(self.user_agent[:200])

    @property
    def keeps_receipts(self) -> bool:
        """Whether it will send refused receipts again, from a queue or a spool."""
        return self.is_collector or self.user_agent.startswith("otel-deadline")


class Refused(Exception):
    """A whole request was not taken. `status` is for HTTP, where there is a more exact one than the cause's."""

    def __init__(self, cause: Cause, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.status = status

    @classmethod
    def too_large(cls) -> Self:
        return cls("too_large", f"a request may hold {limits.REQUEST_BYTES >> 20} MiB after decompression")

    @classmethod
    def overload(cls) -> Self:
        return cls("overload", "the stage is overloaded; try again")

    @property
    def wrong_setting(self) -> bool:
        """Whether the same receipts would be taken once the sender's token, URL or compression is corrected."""
        return self.cause == "unauthorized" or self.status in (404, 415)


class Intake:
    """Used from the event loop alone. `max_hold` is in seconds, as is what `monotonic` returns."""

    def __init__(
        self,
        destination: Destination,
        recorder: Recorder,
        keys: Keys | None,
        max_hold: float,
        monotonic: Callable[[], float] = time.monotonic,
        span_secret: bytes | None = None,
    ) -> None:
        self._destination, self._recorder, self._keys = destination, recorder, keys
        self._max_hold, self._monotonic = max_hold, monotonic
        self._span_secret = span_secret
        self._requests = self._bytes = 0
        self._first_turned_away = self._last_turned_away = -inf
        self._logged_at: dict[str, float] = {}

    @contextmanager
    def request(self, sender: Sender) -> Iterator[Callable[[int], None]]:
        """Span one request. The function yielded claims that many more bytes of memory, or raises `Refused`."""
        held = 0

        def claim(size: int) -> None:
            nonlocal held
            held += size
            self._bytes += size
            if held > limits.REQUEST_BYTES:
                raise Refused.too_large()
            if self._bytes > limits.BYTES_IN_FLIGHT or self._requests > limits.REQUESTS_IN_FLIGHT:
                raise Refused.overload()

        self._requests += 1
        try:
            try:
                yield claim
            except MemoryError:
                raise Refused.overload() from None
        except Refused as refusal:
            self.note(refusal, sender)
            raise
        finally:
            self._requests -= 1
            self._bytes -= held

    async def store(
        self, decode: Decode, body: bytes, sender: Sender, given_up: Callable[[], bool] = lambda: False
    ) -> ExportTraceServiceResponse:
        """Decode and commit `body`, unless `given_up` says that its sender has timed out. Raises `Refused`."""

        def read(arrived: int) -> Batch:
            batch = decode(body, arrived, self._keys, self._span_secret)
            batch.address, batch.through_collector = sender.host, sender.is_collector
            return batch

        if sender.is_collector:
            self._destination.note_collector(sender.connection)
        try:
            batch = await self._destination.store(read, given_up)
        except (BadRequest, Unavailable, Refused) as error:
            # The traceback refers to the body and is part of a cycle, which would keep it until a garbage collection.
            error.__traceback__ = error.__context__ = None
            if isinstance(error, Refused):
                raise Refused(error.cause, str(error)) from None
            raise Refused("malformed" if isinstance(error, BadRequest) else "store", str(error)) from None
        response = ExportTraceServiceResponse()
        if batch.refused:
            causes = (f"{cause} ({count})" for cause, count in batch.refused.most_common(_CAUSES_NAMED))
            response.partial_success.rejected_spans = batch.refused.total()
            response.partial_success.error_message = f"receipts refused: {'; '.join(causes)}"
        elif batch.unknown:  # With no rejected spans, OTLP takes the message for a warning.
            response.partial_success.error_message = (
                f"receipts of an event that this stage does not know were kept, but not judged ({batch.unknown})"
            )
        return response

    def turned_away(self) -> None:
        """Hold the timers for a sender that was refused before it could show the write token.

        Anyone can cause this, so it works for `max_hold` at most, and again only after as long with no such refusal.
        """
        now = self._monotonic()
        if now - self._last_turned_away > self._max_hold:
            self._first_turned_away = now
        self._last_turned_away = now
        if now - self._first_turned_away < self._max_hold:
            self._destination.hold_timers()

    def warn(self, message: str, *arguments: object, topic: str = "") -> None:
        """Log a warning, unless this message was logged on this topic in the last five minutes."""
        now = self._monotonic()
        if now - self._logged_at.get(message + topic, -inf) >= _LOG_EVERY:
            self._logged_at[message + topic] = now
            _log.warning(message, *arguments)

    def note(self, refusal: Refused, sender: Sender) -> None:
        """Count a refusal, log it if a setting is wrong, and hold the timers if receipts are missing because of it."""
        self._recorder.count(metrics.REFUSED_REQUESTS, refusal.cause)
        if sender.keeps_receipts and (refusal.wrong_setting or refusal.cause == "overload"):
            self._destination.note_refusal(sender.host)
        if refusal.cause == "overload":
            self._destination.hold_timers()
        elif refusal.wrong_setting:
            # These messages come from a fixed set, and quote nothing of the request.
            self.warn("refusing receipts from %s: %s", sender.address, str(refusal), topic=str(refusal))
            if sender.keeps_receipts:
                self.turned_away()
