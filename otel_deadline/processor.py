"""The span processor: it reads agent spans, stamps the spans of a run, and exports receipts."""

import inspect
import os
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from opentelemetry import baggage
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, SynchronousMultiSpanProcessor
from opentelemetry.sdk.version import __version__ as sdk_version
from opentelemetry.trace import TracerProvider

from otel_deadline import _phoenix
from otel_deadline._export import Pipeline
from otel_deadline._export.resource import ProviderResource
from otel_deadline._guard import contain
from otel_deadline._runtime import backend as _backend
from otel_deadline._runtime.caller import ids_in_baggage, remember_caller
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.context import RUN, SPAN, RunProxy, ambient, still_open, watched_spans
from otel_deadline._runtime.options import reads_spans
from otel_deadline._runtime.span import OPERATION
from otel_deadline._runtime.writer import release_held
from otel_deadline._span_reader import SpanReader
from otel_deadline._span_reader.first_look import is_marked, is_named_like_a_call, names, scopes, traces_agents
from otel_deadline.spans import MARKER_KEYS

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

_PROVIDER_STOPS_AT_FALSE = tuple(map(int, sdk_version.split(".")[:2])) < (1, 42)
"""Before SDK 1.42, a provider flushes no further processor once one has returned False."""
(_BAGGAGE,) = baggage.set_baggage(OPERATION, "", Context())
"""The context's key for baggage. Asking the context is far cheaper than asking the API."""
_is_unmarked = MARKER_KEYS.isdisjoint


class Stamper(SpanProcessor):
    """Stamps spans and, given a `_reader`, hands it those that may be an agent's.

    Every span of the host passes through here. Most agent spans are known by their scope or name, which are cached.
    But an application may mark any span of its own tracer as an agent's or a call's, when it starts the span or later.
    So the attribute names of the other spans are looked at twice: at the start and at the end.
    """

    _reader: SpanReader | None = None

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # A parent that was extracted from headers lacks the values of the current context, so we look in both.
        try:
            context: Any = get_current()
            run: Any = context.get(RUN) or ambient.get()
            above = context
            if parent_context is not None:
                above, run = parent_context, parent_context.get(RUN) or run
                context = parent_context if _BAGGAGE in parent_context else context
            if (reader := self._reader) is not None:
                try:
                    scope = known.name if (known := span.instrumentation_scope) is not None else ""
                    may_be_call = scopes[scope] if scope in scopes else traces_agents(scope)
                    if may_be_call is None:
                        name = span.name
                        may_be_call = names[name] if name in names else is_named_like_a_call(name)
                        if not may_be_call and (attributes := span.attributes):
                            may_be_call = not _is_unmarked(attributes.copy())  # type: ignore[attr-defined]
                    if may_be_call or watched_spans or (run is None and SPAN in above and is_marked(above[SPAN])):
                        run = reader.start(span, parent_context, run, may_be_call)
                except Exception as error:
                    contain("read a span", error)
            if run is not None and (run._closed or run._generator):
                if isinstance(run, RunProxy):
                    run.on_span_start(span)
                run = still_open(run)
            if run is not None:
                span.set_attributes(run._span.stamp_now())
            elif _BAGGAGE in context:
                _stamp_from_baggage(span, context)
        except Exception as error:
            contain("stamp a span", error)

    def _on_ending(self, span: Span) -> None:
        """SDKs from 1.39 on call this before any processor exports the span. From 1.46 on, it can still be stamped."""
        if watched_spans and self._reader:
            self._reader.end(span, only_if_watched=True)

    def on_end(self, span: ReadableSpan) -> None:
        if (reader := self._reader) is not None and (watched_spans or not _is_unmarked(span.attributes)):
            reader.end(span, only_if_watched=False)


def _stamp_from_baggage(span: Span, context: Context) -> None:
    """Baggage comes from anyone, so only well-formed IDs are copied."""
    if RUN in context:  # It is our own, left by a run that has ended.
        return
    if ids := ids_in_baggage(context):
        span.set_attributes(ids)
        if _BAGGAGE not in get_current():
            remember_caller(span, ids)


class _ExportingBackend(_backend.Backend):
    def __init__(
        self, exporter: "SpanExporter | None", provider: TracerProvider | None, secret: str | bytes | None
    ) -> None:
        super().__init__(provider, secret)
        self._resource = ProviderResource(self.provider)
        self.pipeline = Pipeline(exporter, self._resource.get, lambda: release_held(self))
        self.send = self.pipeline.send  # type: ignore[method-assign]
        self.promise_heartbeats = self.pipeline.promise_heartbeats  # type: ignore[method-assign]

    def clock(self) -> Clock:
        # A run asks for its clock before it takes any lock, so this is a safe moment to call the provider.
        try:
            self._resource.refresh()
        except Exception as error:
            contain("read the tracer provider's resource", error)
        return super().clock()


def _called_by_provider() -> bool:
    """Whether a provider is flushing its processors one after another on this thread. Only the stack can tell."""
    flush = SynchronousMultiSpanProcessor.force_flush
    return any(frame.f_code is flush.__code__ for frame, _ in traceback.walk_stack(inspect.currentframe()))


class DeadlineSpanProcessor(Stamper):
    """Watches agents through their spans, stamps the spans of runs, and exports receipts. Add it to a tracer provider.

    Runs write receipts from the moment that it is built until it is shut down.

    Args:
        exporter: Where receipts go. The processor shuts it down. By default they go to `OTEL_DEADLINE_ENDPOINT`, or
            else where the standard OTLP variables point.
        tracer_provider: The provider in which runs open their spans. By default, the global one.
        secret: Used in place of `OTEL_DEADLINE_SECRET`.
        read_spans: False to make nothing of agent, tool and model spans. By default `OTEL_DEADLINE_READ_SPANS`, or
            else True.

    Raises:
        TypeError: If `exporter` is not a span exporter.
    """

    def __init__(
        self,
        exporter: "SpanExporter | None" = None,
        *,
        tracer_provider: TracerProvider | None = None,
        secret: str | bytes | None = None,
        read_spans: bool | None = None,
    ) -> None:
        if exporter is not None and not hasattr(exporter, "export"):
            raise TypeError(f"exporter must be a SpanExporter, not {type(exporter).__name__}")
        _phoenix.keep_default_exporter(Stamper)
        self._backend: _ExportingBackend | None = None
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
            self._backend = _ExportingBackend(exporter, tracer_provider, secret)
            self._backend.reads_spans = reads_spans(read_spans)
            self._reader = SpanReader() if self._backend.reads_spans else None
            _backend.installed.append(self._backend)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Send this process's receipts now, and wait up to `timeout_millis` for the answer. Raises nothing.

        Returns whether all of them are delivered. A failed attempt ends the wait, and the receipts are retried later.
        When a provider calls this, half of the time is left for the processors that it flushes next.
        """
        if (backend := self._backend) is None:
            return True
        if not _called_by_provider():
            return backend.pipeline.flush(timeout_millis / 1000)
        return backend.pipeline.flush(timeout_millis / 2000) or _PROVIDER_STOPS_AT_FALSE

    def shutdown(self) -> None:
        """Deliver for up to 1.5 s, and stop. The rest stays in the spool, for the service's next process."""
        backend, self._backend = self._backend, None
        if backend is not None:
            # A provider cannot drop a processor, so one that is shut down must stop stamping by itself.
            self.on_start = SpanProcessor().on_start  # type: ignore[method-assign]
            if self._reader:
                self._reader.is_shut_down = True
            with suppress(ValueError):
                _backend.installed.remove(backend)
            backend.pipeline.close()
