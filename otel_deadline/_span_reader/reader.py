"""Follows the tree of open spans, and decides who watches each part of it.

A span is followed if it may be a call, or if its parent is followed. It belongs to whatever its parent span belongs
to, unless a run or an adapter's call has been entered in between:

| It belongs to | An agent's span is | A tool's or a model's span is |
|---|---|---|
| Nothing | A new operation | Nothing |
| The application's run | Part of that run | A call of that run |
| An agent's span | A handoff | A call of that agent |
| An adapter's call | Left to the adapter, unless another framework's agent runs in a tool | Left to the adapter |

Some spans say what they are only when they end. Such a call is reported then, and dated from its start. Such an agent
becomes a run as soon as the spans in it give it away.
"""

import re
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span

from otel_deadline._guard import contain
from otel_deadline._runtime.agent_call import AgentCall, last_begun
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.context import ContextEntry, innermost, source_of, still_open, watched_spans
from otel_deadline._runtime.jobs import job_scopes
from otel_deadline._runtime.options import Options
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.span import CAUSE
from otel_deadline._span_reader.agents import SpanAgent
from otel_deadline._span_reader.calls import SpanCalls
from otel_deadline._span_reader.first_look import is_marked
from otel_deadline._span_reader.node import Node
from otel_deadline.contract.vocabulary import FINISHES
from otel_deadline.spans import Call, Role, SpanView, keys, read, role_of, view_of
from otel_deadline.spans.names import label
from otel_deadline.spans.roles import is_own_chain
from otel_deadline.spans.view import parsed

_AGENTS = (Role.AGENT, Role.WORKFLOW)
_CALLS = (Role.MODEL, Role.TOOL)
_UNKNOWN = (Role.PENDING, Role.OTHER)
_USUAL_NODES = ("model", "agent", "tools", "__start__")
_NAMED_LIKE_A_MODEL = re.compile(r"(?!.*(Prompt|Template|Parser))\w*Chat\w*").fullmatch

_FEWEST_KEPT = 1024
_ended: dict[int, None] = {}
"""The IDs of the latest spans that were read to their end, since each processor and each hook is told of that."""


class SpanReader:
    """All readers of a process share one tree, so a span that passes two processors is read once."""

    is_shut_down = False

    def __init__(self) -> None:
        self._options = Options(enforce=False, stop_loops=False)

    # Starting.

    def start(self, span: Span, context: Context | None, around: ContextEntry | None, may_be_call: bool) -> Any:
        """Follow `span` if need be, and return the entry whose run it is in. `around` is what the context holds."""
        node: Node | None = watched_spans.get(span.context.span_id)
        if node is None:
            parent: Node | None = watched_spans.get(link.span_id) if (link := span.parent) else None
            if parent is None and link and (may_be_call or around is None):
                above = trace.get_current_span(context)
                parent = self._follow_late(above, around) if may_be_call or is_marked(above) else None
            if parent and not (around is None or around is parent.around):
                parent = None
            if not (may_be_call or (parent and parent.entry)):
                return around
            if parent and parent.role in _UNKNOWN and not parent.traces_agents:
                self._begin_if_marked(parent)
            node = self._follow(span, parent, around)
            if may_be_call:
                self._begin(node, span)
        return source_of(node.entry)

    def _follow(self, span: Span, parent: Node | None, around: ContextEntry | None) -> Node:
        key = span.context.span_id
        node = watched_spans[key] = Node(span, partial(_lost, key))
        node.around, node.entry = around, parent.entry if parent else around
        if parent:
            node.parent = parent
            node.inside = None if parent.agent else parent if parent.role in _CALLS else parent.inside
        self._place(node)
        return node

    def _place(self, node: Node) -> None:
        """Find where its call would be reported."""
        source = source_of(node.entry)
        if isinstance(source, SpanAgent) and source.is_read:
            node.calls = source.calls
        elif isinstance(source, AgentCall) and source.is_open:
            if not source._calls.open:
                source._span_scopes |= {node.scope}
        elif (run := still_open(source)) and not run._span.is_adopted:
            node.calls = run._bare_calls = run._bare_calls or SpanCalls(run.task, self._options, run)
        if node.calls:
            node.began, node.calls_before = node.calls.run._clock.now(), node.calls.begun

    def _follow_late(self, span: trace.Span, around: ContextEntry | None) -> Node | None:
        """The application may mark its span as an agent's after starting it. That shows when a span begins in it."""
        if not (isinstance(span, Span) and span.is_recording()):
            return None
        if is_own_chain(view := view_of(span)) and around is None:  # An agent may yet make it a workflow.
            return self._follow(span, watched_spans.get(span.parent.span_id) if span.parent else None, None)
        if role_of(view) not in _AGENTS:
            return None
        node = self._follow(span, None, around)
        self._begin(node, span)
        return node

    def _begin_if_marked(self, node: Node) -> None:
        """Likewise for a span that is followed already, which may also have been marked as a call's."""
        if (span := node.span()) and span.is_recording() and is_marked(span):
            self._begin(node, span)
            if node.agent:
                _restamp(span, node)

    def _begin(self, node: Node, span: Span) -> None:
        view, parent = SpanView(node.name, node.scope, span.attributes.copy(), ended=False), node.parent  # type: ignore[attr-defined]
        depends_on_parent = node.scope == keys.LANGCHAIN or view.attributes.get(keys.OPENINFERENCE_KIND) == "AGENT"
        role = node.role = role_of(view, node.parent_view() if depends_on_parent else None)
        if role is Role.AGENT and view.text(keys.VERCEL_OPERATION):  # Without a tool it is a lone model call.
            role = node.role = Role.PENDING
        if node.scope == keys.LANGCHAIN and role is Role.PENDING and _NAMED_LIKE_A_MODEL(node.name):
            role = node.role = Role.MODEL
        if parent and parent.role in _UNKNOWN and parent.agent is None and self._gives_away(parent, node):
            self._promote(parent, node)
        if role in _AGENTS:
            self._begin_agent(node, span, read(view, node.parent_view(), with_content=False))
        elif node.calls and (role in _CALLS or (parent and parent.agent and _is_step(node, parent.agent))):
            self._begin_call(node, node.calls)

    def _begin_call(self, node: Node, calls: SpanCalls) -> None:
        name = label(node.name) if node.role not in _CALLS and node.scope == keys.LANGCHAIN else None
        if isinstance(node.entry, SpanAgent):
            node.entry.begins(node, name)
        calls.begin(node, name)

    def _gives_away(self, parent: Node, child: Node) -> bool:
        """Whether the start of `child` shows that its parent, whose role is not known, is an agent."""
        if parent.scope == keys.LANGCHAIN:
            is_node = child.role is Role.PENDING and child.name in _USUAL_NODES
            return is_node and parent.name not in _USUAL_NODES and parent.call is None
        if parent.traces_agents or child.role in _UNKNOWN or not (view := parent.view()):
            return False
        return role_of(view) in _AGENTS and (child.role is Role.TOOL or not view.text(keys.VERCEL_OPERATION))

    def _promote(self, node: Node, descendant: Node, role: Role = Role.AGENT) -> None:
        """Make an open span an agent, and move `descendant` and the spans between them into it."""
        if (span := node.span()) is None or not span.is_recording():
            return
        found = node.read()
        if found.role not in _AGENTS:
            found = Call(role, label(node.name) or None)
        self._begin_agent(node, span, found)
        each: Node | None = descendant
        while each and each is not node:
            each.entry, each.inside, each.calls = node.entry, None, None
            self._place(each)
            _restamp(each.span(), each)
            each = each.parent
        _restamp(span, node)

    def _begin_agent(self, node: Node, span: Span, found: Call) -> None:
        node.role, node.calls, source = found.role, None, source_of(node.entry)
        if call := _adapter_that_began(source, node, found):
            call._span_scopes |= {node.scope}
            node.entry = call
            return
        if found.role is Role.WORKFLOW and node.scope in job_scopes:
            return
        if node.entry is None and (chain := _outermost_chain(node)):
            self._promote(chain, node, Role.WORKFLOW)
            node.calls, source = None, source_of(node.entry)
        joins = True
        if isinstance(source, AgentCall) and node.scope in source._span_scopes:
            return
        if isinstance(source, AgentCall) and source.is_open:
            in_tool = any(each._call.kind != "model" for each in source._calls.open.copy())
            if not in_tool:
                return
            joins = False
        elif isinstance(source, SpanAgent) and source.is_read:
            if source.is_same_as(found.name):
                node.agent, node.is_twin = source, True
                source.add_twin(node)
                return
            source.begins(node, found.name)
            source.calls.had_agent()
            joins = False
        outer: Run | None = None if isinstance(source, SpanAgent) and source.turns_away() else still_open(source)
        joins = joins and outer is not None and not outer._span.is_adopted
        node.entry = node.agent = SpanAgent(node, span, found, self._options, outer, joins)

    # Ending.

    def end(self, span: ReadableSpan, *, only_if_watched: bool) -> None:
        """Read a span that has ended. With `only_if_watched`, skip it unless it was followed. Never raises."""
        try:
            key = span.context.span_id
            node: Node | None = watched_spans.pop(key, None)
            if node is None:
                if only_if_watched or self.is_shut_down or key in _ended or not is_marked(span):
                    return
                node = self._follow_at_end(span)
            _ended[key] = None
            if len(_ended) > 2 * _FEWEST_KEPT:  # Forgetting many at once is far cheaper than one for each span.
                for old in list(_ended)[:_FEWEST_KEPT]:
                    _ended.pop(old, None)
            self._end(node, span)
        except Exception as error:
            contain("read a span", error)

    def _follow_at_end(self, span: Any) -> Node:
        """For a span that showed nothing at its start. Its parent is usually current again by now."""
        around = innermost()
        parent: Node | None = watched_spans.get(span.parent.span_id) if span.parent else None
        if parent is None and span.parent == (current := trace.get_current_span()).get_span_context():
            parent = self._follow_late(current, around)
        node = self._follow(span, parent, around)
        del watched_spans[span.context.span_id]
        if node.calls:
            run = node.calls.run
            node.began = max(node.began - (span.end_time - span.start_time), run._progress.turns.idle_since)
        return node

    def _end(self, node: Node, span: ReadableSpan) -> None:
        stop = None
        if _may_say_more(node) or (node.calls and not span.status.is_ok):
            view = view_of(span)
            if node.scope == keys.LANGCHAIN and node.calls is None and node.entry is None:
                self._find_graph(node, view)
            parent_matters = node.parent and node.parent.scope in (keys.SMOLAGENTS, keys.CREWAI)
            role = Role.WORKFLOW if node.role is Role.WORKFLOW and is_own_chain(view) else None
            found = read(view, node.parent_view() if parent_matters else None, role=role)
            if found.role in _AGENTS and node.role not in _AGENTS and not view.text(keys.VERCEL_OPERATION):
                if node.call:
                    node.call.discard()
                if node.calls is None or node.calls.begun == node.calls_before:
                    self._begin_agent(node, span, found)  # type: ignore[arg-type]
            if node.agent and node.is_twin:
                node.agent.end_twin(found)
            elif node.agent:
                stop = node.agent.end(found if found.role in _AGENTS else Call(node.role, failed=view.failed))
            elif node.calls and not node.calls.ended:
                self._end_call(node, node.calls, found, view)
        if (stop or (node.agent and node.agent.adapter)) and isinstance(span, Span):
            _restamp(span, node, stop)

    def _end_call(self, node: Node, calls: SpanCalls, found: Call, view: SpanView) -> None:
        agent = node.entry if isinstance(node.entry, SpanAgent) and node.entry.calls is calls else None
        if agent and node.call is None and found.role in _CALLS:
            agent.begins(node)
        calls.end(node, found, view)
        if agent and found.ends_agent:
            agent.end(Call(agent.role, failed=True, error=found.error, ending=found.ending))
        elif agent:
            agent.allow_idling()
        elif found.role in _CALLS and not calls.run._own_reports:
            # An exception that the application has caught is its own affair. A reply that was cut short is not.
            ending = calls.ending()
            cause = "natural_finish" if found.failed or ending.cause is None else ending.cause
            condition = None if cause in FINISHES else ending.condition
            calls.run._observed = Stop(cause, condition, calls.steps or None)

    def _find_graph(self, node: Node, view: SpanView) -> None:
        """A LangChain span that ends names the graph's node that it was in. The span around that node is the graph."""
        metadata = parsed(view.attributes.get(keys.LANGCHAIN_METADATA))
        name, found = metadata.get("langgraph_node") if isinstance(metadata, dict) else None, None
        each = node
        while name and each.parent:
            found, each = each.parent if each.name == name else found, each.parent
        if found and found.role is Role.PENDING:
            self._promote(found, node)
            if node.calls and node.role in _CALLS:
                self._begin_call(node, node.calls)


def _adapter_that_began(source: ContextEntry | None, node: Node, found: Call) -> AgentCall | None:
    """The adapter's call for this same agent, if that began just before the span and was not made current."""
    call = (begun := last_begun.get()) and begun()
    if not call or call is source or not call.is_open or call.steps or call._span_scopes or call._calls.open:
        return None
    return call if found.name == call.agent or node.traces_agents else None


def _may_say_more(node: Node) -> bool:
    """Whether a span that has ended is worth reading. Most of those that stand between calls are not."""
    if node.agent or node.call:
        return True
    if node.scope == keys.LANGCHAIN:
        return node.calls is not None or node.entry is None
    if node.role is Role.OTHER and node.traces_agents:
        return node.calls is not None and node.scope in (keys.SMOLAGENTS, keys.TRACELOOP)
    return node.calls is not None or node.role not in _CALLS


def _outermost_chain(node: Node) -> Node | None:
    """Of the application's own chains that are directly around `node`, the first to start."""
    chain = None
    while node.parent and (view := node.parent.view()) and is_own_chain(view):
        chain = node = node.parent
    return chain


def _is_step(node: Node, agent: SpanAgent) -> bool:
    """Whether a span directly in an agent or a workflow is a piece of its work, such as a graph's node."""
    return node.scope == keys.LANGCHAIN or (
        agent.role is Role.WORKFLOW and node.scope in (keys.LLAMAINDEX, keys.TRACELOOP)
    )


def _restamp(span: Span | None, node: Node, stop: Stop | None = None) -> None:
    """Stamp a span that was not in its run at first, or add the cause of its agent's stop.

    Before SDK 1.46 a span that is ending can no longer be changed, so it goes without the cause.
    """
    run = still_open(source_of(node.entry))
    if agent := node.agent:
        run = getattr(agent.adapter, "run", agent.run)
    if span is not None and run is not None and span.is_recording():
        stamp = run._span.stamp_now()
        span.set_attributes({**stamp, CAUSE: stop.cause} if stop else stamp)


def _lost(key: int, reference: object) -> None:
    """The host has dropped a span without ending it."""
    try:
        node: Node | None = watched_spans.pop(key, None)
        if node and node.call:
            node.call.discard()
        if node and node.agent:
            if node.is_twin:
                node.agent.end_twin(Call(node.role))
            else:
                node.agent.end(None)
    except Exception as error:
        contain("end the run of a span that was dropped", error)
