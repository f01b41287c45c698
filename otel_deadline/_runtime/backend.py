"""A backend takes a run's receipts, and gives the run its tracer, clock and secret.

A new run uses that of an open `testing.capture`, else that of the latest span processor, else one that drops receipts.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar

from opentelemetry import trace

from otel_deadline._export import Record
from otel_deadline._runtime.clock import Clock

TRACER = "otel_deadline.run"
"""The scope of a run's own span. The bare `otel_deadline` is kept for receipts."""


class Backend:
    """This base class drops receipts. It serves when no processor is installed, so that budgets still work."""

    reads_spans = True

    def __init__(self, provider: trace.TracerProvider | None = None, secret: str | bytes | None = None) -> None:
        self._provider = provider
        self._secret = secret
        self._tracer: trace.Tracer | None = None
        self.before_span: Callable[[], None] | None = None
        """Called as a run opens its span."""

    def send(self, record: Record) -> None:
        pass

    def promise_heartbeats(self) -> str | None:
        """The worker ID for an execution that begins now, if heartbeats will be sent for it."""
        return None

    def clock(self) -> Clock:
        return Clock()

    def provider(self) -> trace.TracerProvider:
        return self._provider or trace.get_tracer_provider()

    def move_to(self, provider: trace.TracerProvider) -> None:
        self._provider, self._tracer = provider, None

    def tracer(self) -> trace.Tracer:
        if self.before_span:
            self.before_span()
        if self._tracer is None:  # Safe to keep: a proxy tracer switches to a provider that is set later.
            self._tracer = self.provider().get_tracer(TRACER)
        return self._tracer

    def secret(self) -> bytes:
        secret = self._secret or os.environ.get("OTEL_DEADLINE_SECRET", "")
        return secret if isinstance(secret, bytes) else secret.encode(errors="surrogateescape")


NOWHERE = Backend()
installed: list[Backend] = []
"""The processors that are not shut down. A new run writes to the latest, so no receipt is sent twice."""
captures: list[Backend] = []
own_capture: ContextVar[Backend | None] = ContextVar("otel_deadline.capture", default=None)


def active() -> Backend:
    if capturing := captures[:]:
        own = own_capture.get()  # Tests that run side by side each keep their own.
        return own if own is not None and own in capturing else capturing[-1]
    return (installed[-1:] or [NOWHERE])[0]
