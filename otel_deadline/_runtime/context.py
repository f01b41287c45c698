"""Which run is current.

A run is kept twice. OpenTelemetry's context carries it wherever a trace is carried on purpose; a variable of our own
keeps it when instrumentation attaches a context that was extracted from headers.
"""

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from opentelemetry import context as otel

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import Span

    from otel_deadline._runtime.run import Run

_P = ParamSpec("_P")
_T = TypeVar("_T")

RUN = otel.create_key("otel_deadline.run")
ambient: "contextvars.ContextVar[Run | None]" = contextvars.ContextVar("otel_deadline.run", default=None)


class Relay:
    """Stands in a context for a run that can change while the context lives, as when one agent hands over to the next.

    It looks like a run that has ended, so whatever finds it goes on to its successor.
    """

    _closed = True
    _host = None
    _successor: "Run | None" = None

    def notice(self, span: "Span") -> None:
        """Told of each span that starts under it."""


def innermost() -> "Run | Relay | None":
    found: Any = otel.get_current().get(RUN)
    return found or ambient.get()


def current() -> "Run | None":
    """The run that this code is part of, or None. A run that has ended is never current."""
    run: Any = innermost()
    return still_open(run)


def still_open(run: "Run | None") -> "Run | None":
    while run is not None and (run._closed or (run._host is not None and run._host.consumer_is_calling())):
        run = run._successor
    return run


def bind(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Carry the current run, step and span into a thread or pool: `pool.submit(od.bind(work), item)`."""
    if inspect.iscoroutinefunction(function):
        raise TypeError("function must not be a coroutine function: a task takes its context along by itself")
    context = contextvars.copy_context()

    @functools.wraps(function)
    def bound(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return context.copy().run(function, *args, **kwargs)  # A context can be in only one thread at a time.

    return bound


class Attachment:
    """Makes a run current, until it is undone from any context and in any order."""

    def __init__(self, run: "Run", context: otel.Context) -> None:
        self._run = run
        self._before = otel.get_current()
        self._token = ambient.set(run)
        self._otel_token = otel.attach(context)

    def undo(self) -> bool:
        """Return whether the context that was changed is as it was. A generator left early is closed from another."""
        inner = ambient.get()
        while inner is not None and inner is not self._run:
            inner = inner._successor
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
