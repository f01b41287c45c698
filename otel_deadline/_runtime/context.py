"""Which run is current.

The current run is stored twice. OpenTelemetry's context carries it wherever a trace is carried on purpose. A context
variable of our own keeps it when instrumentation replaces that context with one extracted from headers.

A context can outlive its run, as in a task that the run started. So a lookup starts at the stored entry, and follows
each entry's `_fallback` until it reaches a run that is still open.

An agent that is watched through its spans is in no context, because a span processor cannot safely change one. It is
found through the current span instead.
"""

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from opentelemetry import context as otel
from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from otel_deadline._runtime.generators import EnclosingGenerator

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ContextEntry:
    """What a context holds: a run, or a proxy for one. As it is here, it stands for no run at all."""

    _closed = True
    _generator: EnclosingGenerator | None = None
    """The async generator in whose body the run was entered, if any."""
    _fallback: "ContextEntry | None" = None
    """What is current in its place once it is closed."""


class RunProxy(ContextEntry):
    """Stands for a run that can change while the context lives, as when one agent hands over to the next.

    It is always closed, so a lookup goes on to its `_fallback`, which it points at the run that is at work.
    """

    ended = False

    def on_span_start(self, span: Span) -> None:
        """The span processor calls this for each span that starts while the proxy is in the context."""


class SpanEntry(RunProxy):
    """Stands for an agent or a workflow that is watched through its spans, until a better source begins inside it."""

    adapter: RunProxy | None = None
    """The adapter's call to which it has given way."""
    is_working = False
    """Whether it is an agent that has begun calls of its own."""

    def turns_away(self) -> bool:
        """A run is about to begin here. Return True if it must be an operation of its own, and no handoff."""
        raise NotImplementedError

    def make_way(self, call: RunProxy | None, agent: str | None) -> bool:
        """An adapter's `call` of `agent` is about to begin here or, if both are None, the application's own run.

        If that is the very work that the span stands for, the span is no longer read. Returns True if its run could
        not be withdrawn, so that `call` must take it over and close it.
        """
        raise NotImplementedError


class WatchedSpan:
    """An open span in an agent that is watched through its spans."""

    around: ContextEntry | None = None
    """The entry that the context held when the span started. Any other has been entered inside the span."""
    entry: ContextEntry | None = None
    """What is current inside the span."""


watched_spans: dict[int, Any] = {}
"""Each `WatchedSpan`, by its span's ID."""
RUN = otel.create_key("otel_deadline.run")
(SPAN,) = trace.set_span_in_context(trace.INVALID_SPAN, otel.Context())
"""The context's key for the current span. Asking the context is far cheaper than asking the API."""
ambient: contextvars.ContextVar[ContextEntry | None] = contextvars.ContextVar("otel_deadline.run", default=None)


def innermost() -> ContextEntry | None:
    """The entry that the calling code's context holds, open or not."""
    context: Any = otel.get_current()
    found: ContextEntry | None = context.get(RUN) or ambient.get()
    if watched_spans:
        span: WatchedSpan | None = watched_spans.get(trace.get_current_span(context).get_span_context().span_id)
        if span and (found is None or found is span.around):
            return source_of(span.entry)
    return found


def source_of(entry: ContextEntry | None) -> ContextEntry | None:
    """Who watches what is in `entry`: the adapter's call to which a span has given way, or else `entry` itself."""
    return entry.adapter if isinstance(entry, SpanEntry) and entry.adapter and not entry.adapter.ended else entry


def still_open(run: ContextEntry | None) -> Any:
    """The first open run from this entry on, or None. Only a `Run` is ever open, but this module cannot import it."""
    while run is not None and (run._closed or (run._generator is not None and run._generator.consumer_is_calling())):
        run = run._fallback
    return run


def bind(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Carry the current run, step and span into a thread or pool: `pool.submit(od.bind(work), item)`.

    Args:
        function: What the other thread will call. The result may be called many times, and in several threads at once.

    Raises:
        TypeError: It is a coroutine function.
    """
    if inspect.iscoroutinefunction(function):
        raise TypeError("function must not be a coroutine function: a task takes its context along by itself")
    context = contextvars.copy_context()

    @functools.wraps(function)
    def bound(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return context.copy().run(function, *args, **kwargs)  # A context can be in only one thread at a time.

    return bound


class Attachment:
    """Makes a run current, until it is undone from any context and in any order."""

    def __init__(self, run: ContextEntry, context: otel.Context) -> None:
        self._run = run
        self._before = otel.get_current()
        self._token = ambient.set(run)
        self._otel_token = otel.attach(context)

    def undo(self) -> bool:
        """Make the run no longer current, and return whether the context that it was attached in is restored.

        That fails when this is called from another context, as when a generator that was left early is collected.
        """
        inner = ambient.get()
        while inner is not None and inner is not self._run:
            inner = inner._fallback
        if inner is None:
            return False
        try:
            ambient.reset(self._token)
        except ValueError:
            before = self._token.old_value
            ambient.set(None if before is contextvars.Token.MISSING else before)
            otel.attach(self._before)
            return False
        otel.detach(self._otel_token)
        return True
