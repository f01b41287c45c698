"""One open span in the tree that the reader follows."""

import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import Span

from otel_deadline._runtime.calls import StepCall
from otel_deadline._runtime.context import WatchedSpan
from otel_deadline._span_reader.first_look import traces_agents
from otel_deadline.spans import Call, Role, SpanView, read, view_of

if TYPE_CHECKING:
    from otel_deadline._span_reader.agents import SpanAgent
    from otel_deadline._span_reader.calls import SpanCalls


class Node(WatchedSpan):
    """It holds its span weakly. If the host drops a span without ending it, `on_lost` is called."""

    role = Role.OTHER
    parent: "Node | None" = None
    """The node of its parent span, if the same source watches both."""
    inside: "Node | None" = None
    """The nearest tool or model call around it, in the same agent."""
    calls: "SpanCalls | None" = None
    """Where its own call is reported. None if nothing of it is read."""
    call: StepCall | None = None
    agent: "SpanAgent | None" = None
    """The agent or workflow that it stands for."""
    is_twin = False
    """Whether a span around it stands for that same agent, and owns its run."""
    began = 0
    """When it started, by its run's clock."""
    calls_before = own_tool_calls_before = 0
    module: Mapping[str, object] = MappingProxyType({})
    """For a tool's span of no known library, the globals of the application's code that opened it."""
    inner: tuple[Call, SpanView] | None = None
    """For a model span, the one that ended inside it. It is held only until this span ends."""

    def __init__(self, span: Span, on_lost: Callable[["weakref.ref[Span]"], None]) -> None:
        self.span = weakref.ref(span, on_lost)
        self.name = span.name
        self.scope = scope.name if (scope := span.instrumentation_scope) else ""
        self.traces_agents = bool(traces_agents(self.scope))

    def view(self) -> SpanView | None:
        span = self.span()
        return None if span is None else view_of(span)

    def parent_view(self) -> SpanView | None:
        return self.parent.view() if self.parent else None

    def read(self) -> Call:
        """What its span says by now, without its content."""
        view = self.view()
        return read(view, self.parent_view(), with_content=False) if view else Call(self.role)
