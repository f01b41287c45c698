"""How a graph that returned as usual really ended.

A graph returns its state whether the model answered, refused or never worked. So the events that bear on the ending
are noted as they come, and at the end they are compared with that state. A fault counts only if the graph did not get
over it:

| The fault | The graph got over it if |
|---|---|
| A node raised | Another node succeeded in that superstep or a later one, or its handler used a model or a tool |
| A model failed, or gave a withheld or broken reply | A later call worked, or the answer is another, real reply |
| A reply was cut off | That reply is not the answer |
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.pregel import Pregel

from otel_deadline.adapters._replies import MALFORMED_OUTPUT, PREAMBLE, broken
from otel_deadline.contract.endings import CONTENT_FILTER, ending_of_error
from otel_deadline.integration import Stop, stop_shown_by

from ._messages import fields, last_message
from ._replies import fault_in, finish_reasons

_OUT_OF_STEPS = "Sorry, need more steps to process this request."
"""What `create_react_agent` puts in place of the model's reply, so as to return where a graph would raise."""
# These classes are in packages that a plain graph does not import, so they are known by name.
_LIMITS = {"ModelCallLimitMiddleware": "model", "ToolCallLimitMiddleware": "tool"}
_MODERATION = "OpenAIModerationMiddleware"


class _Fault(NamedTuple):
    stop: Stop
    superstep: int
    text: str
    """The reply's, or the exception's message. It is only ever compared with the graph's state."""


class Endings:
    """The events of one graph call that bear on its ending. `superstep` is always the one in which the event came."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], is_agent: bool) -> None:
        self._graph = graph
        self._is_agent = is_agent
        self._jump: Stop | None = None
        self._node_fault: _Fault | None = None
        self._model_fault: _Fault | None = None
        self._good_reply: str | None = None
        """The text of the latest reply that had no fault."""
        self._last_good_superstep = -1
        """The latest in which a node other than an error handler returned."""

    def replied(self, text: str, stop: Stop | None, superstep: int) -> None:
        """A model or a subgraph has answered. `stop` is what is wrong with the answer, if anything."""
        if stop:
            self._model_fault = _Fault(stop, superstep, text)
        else:
            self._good_reply = text
            self._jump = self._node_fault = self._model_fault = None

    def model_failed(self, error: Exception, superstep: int) -> None:
        self._model_fault = _Fault(_stop_for(error), superstep, str(error))

    def tool_worked(self) -> None:
        self._node_fault = self._model_fault = None

    def node_failed(self, error: Exception, superstep: int) -> None:
        self._node_fault = _Fault(_stop_for(error), superstep, "")

    def node_returned(self, name: str, superstep: int) -> None:
        if superstep > self._last_good_superstep and not getattr(
            self._graph.nodes.get(name), "is_error_handler", False
        ):
            self._last_good_superstep = superstep

    def jumped(self, node: str, state: Mapping[str, Any]) -> None:
        """A middleware has ended the agent. `state` includes its update."""
        hook = getattr(self._graph.nodes[node].bound, "func", None)
        middleware = getattr(hook, "__self__", None)
        self._jump = Stop("natural_finish", node)
        for kind in type(middleware).__mro__:
            if kind.__name__ == _MODERATION:
                self._jump = broken(CONTENT_FILTER)
            elif counted := _LIMITS.get(kind.__name__):
                counts = [state.get(f"{scope}_{counted}_call_count", 0) for scope in ("run", "thread")]
                key = getattr(middleware, "tool_name", None) or "__all__"
                in_run, in_thread = (n.get(key, 0) if isinstance(n, dict) else n for n in counts)
                self._jump = _limited(kind.__name__, middleware, in_run, in_thread)

    def stop(self, state: object, model_calls: int, ran: Collection[str]) -> Stop | None:
        """The ending, or None for a natural finish.

        Args:
            state: What the graph returned.
            model_calls: How many it made. With none, the last message may be an earlier call's.
            ran: The names of the tools that it ran.
        """
        if self._jump and self._jump.cause != "natural_finish":
            return self._jump
        if self._node_fault and self._node_fault.superstep > self._last_good_superstep:
            return self._node_fault.stop
        last = last_message(state)
        if self._model_fault and self._spoils(self._model_fault, state, last):
            return self._model_fault.stop
        if model_calls and isinstance(last, ToolMessage) and not self._jump:
            name = last.name if last.name in ran else None  # The message's name may be one that the model made up.
            return Stop("tool_error" if last.status == "error" else "done_tool", name)
        if model_calls and isinstance(last, AIMessage):
            if last.content == _OUT_OF_STEPS:
                return Stop("step_limit", "remaining_steps")
            if stop := fault_in(last, finish_reasons(last)):
                return stop
            if self._leaves_calls_undone(last, ran):
                return PREAMBLE
        if self._is_agent and model_calls and self._lacks_structure(state):
            return MALFORMED_OUTPUT
        return self._jump

    def _spoils(self, fault: _Fault, state: object, last: object) -> bool:
        """Whether the graph's answer is the faulty reply itself, or something that stands in for a reply."""
        only_cut_off = fault.stop.cause != "error" and fault.stop.error is None
        if isinstance(last, AIMessage):
            if last.text == fault.text:
                return True
            from_a_model = last.response_metadata or last.text == self._good_reply
            return not (only_cut_off or from_a_model)
        if only_cut_off and " " not in fault.text.strip() and fault.text:
            return False  # A classifier that is allowed one token is always cut off.
        texts = [value for value in fields(state).values() if isinstance(value, str)]
        if any(fault.text in text if fault.text else not text for text in texts):
            return True
        if only_cut_off:
            return False
        # The model never got to answer after its tools, or the graph ended on the fault without a single good reply.
        ended_on_it = fault.superstep >= self._last_good_superstep
        return self._is_agent or isinstance(last, ToolMessage) or (self._good_reply is None and ended_on_it)

    def _lacks_structure(self, state: object) -> bool:
        """Whether the agent has a `response_format` and no such answer. Only its model node's closure holds that."""
        if not (isinstance(state, dict) and "messages" in state) or state.get("structured_response") is not None:
            return False
        function: Any = getattr(self._graph.nodes["model"].bound, "func", None)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        return "initial_response_format" in cells and cells["initial_response_format"].cell_contents is not None

    def _leaves_calls_undone(self, last: AIMessage, ran: Collection[str]) -> bool:
        """A plain graph may also end on a call on purpose: its arguments are the answer, or it means "done"."""
        names = {call["name"] for call in last.tool_calls}
        if not names or (self._is_agent and not self._jump) or not names.isdisjoint(ran):
            return bool(names)
        # Text before the call is a preamble if the graph has that tool, or has no branch that could look at the call.
        has_tool = any(names & set(getattr(node.bound, "tools_by_name", ())) for node in self._graph.nodes.values())
        branches = getattr(getattr(self._graph, "builder", None), "branches", {})
        return bool(last.text) and (has_tool or not any(branches.values()))


def _stop_for(error: Exception) -> Stop:
    """For an exception that did not leave the graph."""
    stop = known_stop(error) or stop_shown_by(error)
    return stop._replace(error=type(error).__name__)


def known_stop(error: BaseException) -> Stop | None:
    """The stop for a call limit, an overflow, a content filter or a refusal, and None for any other exception."""
    if (kind := type(error).__name__.replace("ExceededError", "Middleware")) in _LIMITS:
        return _limited(kind, error, getattr(error, "run_count", 0), getattr(error, "thread_count", 0))
    return broken(ending_of_error(error))


def _limited(condition: str, limits: Any, in_run: int, in_thread: int) -> Stop:
    if limits.run_limit is not None and (in_run >= limits.run_limit or limits.thread_limit is None):
        return Stop("step_limit", condition, in_run, limits.run_limit)
    return Stop("step_limit", condition, in_thread, limits.thread_limit)
