"""One call of a graph, as an agent call: its pauses, its nodes' progress and its ending."""

from collections.abc import Hashable, Iterable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple, Self
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command

from otel_deadline import BudgetExhausted
from otel_deadline.integration import AgentCall, ModelCall, Options, StepCall, Stop, ToolCall
from otel_deadline.spans.names import distinct_name, label

from ._endings import Endings, known_stop
from ._messages import content, last_message, last_turn

current_call: ContextVar["GraphCall | None"] = ContextVar("otel_deadline.langgraph", default=None)
_on_thread: WeakValueDictionary[Hashable, "GraphCall"] = WeakValueDictionary()
"""The latest call of each graph on each thread."""


class Node(NamedTuple):
    """A node that is running."""

    name: str
    superstep: int
    given: Any
    """Its input, if that is its own and not the shared state. In an agent, always the state."""
    step: StepCall | None
    """Open while a plain graph's node runs, so that a node that hangs is named."""


class Request(NamedTuple):
    """A model call that is running."""

    call: ModelCall
    may_answer: bool
    """False for a call that a tool or a middleware's hook makes for itself. It has no bearing on the ending."""
    question: object
    """What the model was asked, if its reply counts as progress."""
    structured: bool
    """Whether a tool call in the reply is only the form of its answer, as under `with_structured_output`."""


class GraphCall(AgentCall):
    remembers_pause = False

    def __init__(self, options: Options, graph: Pregel[Any, Any, Any, Any], given: object, config: Any) -> None:
        around = var_child_runnable_config.get() or {}
        configs = [config or {}, graph.config or {}, around]
        thread = _first("thread_id", [each.get("configurable") or {} for each in configs])
        self.is_agent = (configs[1].get("metadata") or {}).get("ls_integration") == "langchain_create_agent"
        name = graph.get_name()
        if name == "LangGraph":  # A subgraph with no name of its own goes by its node's.
            name = (around.get("metadata") or {}).get("langgraph_node") or _task_of(_members(graph, self.is_agent))
        pause = None if thread is None else ("langgraph", name, str(thread))
        resuming = given is None or isinstance(given, Command)
        super().__init__(name, options, resumes=pause if resuming else None)
        self.input = None if resuming else content(given)
        self.arguments = {"input": given, "config": config or {}}
        self.pause_key = pause
        self.graph = graph
        self._settings = {**(configs[1].get("configurable") or {}), **(configs[0].get("configurable") or {})}
        self._settings["thread_id"] = str(thread)
        self.saver: Any = self._settings.get("__pregel_checkpointer", graph.checkpointer)
        self.pause_is_saved = False
        self._drops: object = None
        self.recursion_limit = _first("recursion_limit", configs)
        self.endings = Endings(graph, self.is_agent)
        self.outer = current_call.get()
        self.id: UUID | None = None
        self.nodes: dict[UUID, Node] = {}
        self.tools: dict[UUID, ToolCall] = {}
        self.requests: dict[UUID, Request] = {}
        self.returned: dict[str | None, object] = {}
        """What tools have just returned, by their call's ID."""
        self.ran: set[str] = set()
        self.supersteps: set[int] = set()
        self.superstep = 0
        self.refused = False
        self._reported_in: dict[str, int] = {}
        """By name, the superstep of the latest report."""
        self._asking: AIMessage | None = None
        """The latest message that asked for tools."""
        self._pending_calls: dict[str | None, Mapping[str, Any]] = {}
        """By ID, the tool calls that were asked for and that no tool has begun."""

    def checkpoint_to_read(self) -> Any:
        """The configuration of the checkpoint that may hold a pause which this call ends, or None if there is none."""
        if self.pause_key is None or not self.saver or (self.outer and self.outer.is_open):
            return None
        key = self.pause_key, id(self.saver)
        before, _on_thread[key] = _on_thread.get(key), self
        # The call before may be a stream that stopped at an interrupt and is still open, as when the interrupt is
        # answered inside the loop that reads it. End that call now, so that its pause is recorded first.
        if before and before.suspended and before.pausing and not before.pause_is_saved:
            before.end(GeneratorExit())
            self.follow_pause(before.reference)
            return None
        # New input drops the thread's latest pause, even if it branches off an earlier checkpoint.
        return {"configurable": self._settings if self.resumes else {**self._settings, "checkpoint_id": None}}

    def follow_pause(self, reference: object) -> None:
        if self.resumes:
            self.continues = reference
        else:
            self._drops = reference

    def __enter__(self) -> Self:
        super().__enter__()
        self.drop_pause(self._drops)
        current_call.set(self)  # A stream has a context of its own, and `ainvoke` sets the variable back.
        return self

    def admit(self, tool: str | None = None) -> None:
        try:
            super().admit(tool)
        except BudgetExhausted as refusal:
            if tool is None:  # A middleware may turn it into an answer, or into another try.
                self.refused = True
                self.endings.model_failed(refusal, self.superstep)
            raise

    def node_began(self, run_id: UUID, name: str, given: object, sent: bool) -> None:
        step = None
        if not self.is_agent:
            self.admit(name)
            policy = getattr(self.graph.nodes.get(name), "timeout", None)
            step = self.begin_step(name, timeout=policy and policy.run_timeout)
        elif self.refused and name == "model":
            self.admit()  # From here the refusal passes no middleware that could catch it again.
        self.nodes[run_id] = Node(name, self.superstep, given if sent or self.is_agent else None, step)

    def node_ended(self, node: Node, update: Any) -> None:
        self.endings.node_returned(node.name, node.superstep)
        about_tools = self._follow_tool_calls(update)
        if not self.is_agent:
            if not about_tools:
                self.report(node.name, content(node.given), content(update))
        elif isinstance(update, dict) and update.get("jump_to") == "end":
            self.endings.jumped(node.name, {**node.given, **update})

    def report(self, name: str, given: object, result: object) -> None:
        """Report a node's update or a model's reply as progress.

        Within a superstep only a name's first report counts toward a loop, since the rest are a batch, which may well
        sample one question many times. The functional API has a single superstep, so there each task counts.
        """
        is_task = name != "model" and name not in self.graph.nodes
        self.progress(name, given, result, counted=is_task or self._reported_in.get(name) != self.superstep)
        self._reported_in[name] = self.superstep

    def tool_began(self, name: str, call_id: str | None) -> None:
        self.ran.add(name)
        if call_id is None:  # A node of the application's has passed the tool only the arguments.
            call_id = next((key for key, asked in self._pending_calls.items() if asked["name"] == name), None)
        self._pending_calls.pop(call_id, None)

    def _follow_tool_calls(self, update: object) -> bool:
        """Report the calls that were answered although no tool ran, since no callback tells of those.

        Returns whether the update asks for tools or holds their results. The calls are then its only progress.
        """
        about_tools = False
        for message in last_turn(update):
            if isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
                about_tools = True
                if message is not self._asking:
                    self._asking = message
                    self._pending_calls.update((asked["id"], asked) for asked in message.tool_calls)
                    for invalid in message.invalid_tool_calls:
                        self.invalid_call(invalid["name"], invalid["args"], registered=invalid["name"] in self.ran)
            elif isinstance(message, ToolMessage):
                asked = self._pending_calls.pop(message.tool_call_id, None)
                about_tools |= bool(asked or self.ran)
                if asked and message.status == "error":
                    self.invalid_call(asked["name"], asked["args"], registered=asked["name"] in self.ran)
                elif asked:  # A plain function or a cache has answered. The name may be one that the model made up.
                    name = asked["name"] if asked["name"] in self.options.tools else "tool"
                    arguments = asked["args"] if name == asked["name"] else (asked["name"], asked["args"])
                    self.begin_tool(name, arguments, admit=False).end(message.content)
        return about_tools

    def graph_ended(self, state: object) -> None:
        self.ending = self.endings.stop(state, self.steps, self.ran)
        last = last_message(state)
        if self.is_agent:
            self.output = content(last)
        if self.outer and not self.outer.tools and isinstance(last, AIMessage) and not self.pausing:
            # A subgraph's answer may become that of the graph around it.
            bad = self.ending if self.ending and self.ending.cause != "natural_finish" else None
            self.outer.endings.replied(last.text, bad, self.outer.superstep)
        self.stamp_ending()

    def explain(self, error: BaseException | None) -> Stop | None:
        if self.pausing and (error is None or isinstance(error, GraphInterrupt | GeneratorExit)):
            return Stop("approval_required")
        if isinstance(error, ParentCommand):
            return Stop("natural_finish", "handoff")
        if type(error).__name__ == "GraphDrained":  # LangGraph 1.1 has no such class.
            return Stop("cancelled", "drain")
        if isinstance(error, GraphRecursionError) and not self.is_tool_error(error):
            steps = len(self.supersteps)
            return Stop("step_limit", "recursion_limit", steps, self.recursion_limit or steps)
        return known_stop(error) if error else self.ending


def _members(graph: Pregel[Any, Any, Any, Any], is_agent: bool) -> tuple[str, ...]:
    """The names of a graph's tools and nodes. An agent's nodes are left out, since every agent has the same."""
    tools = [name for node in graph.nodes.values() for name in getattr(node.bound, "tools_by_name", ())]
    return (*tools, *(() if is_agent else graph.nodes))


@lru_cache(maxsize=256)
def _task_of(members: tuple[str, ...]) -> str:
    return distinct_name("LangGraph", sorted({label(name) for name in members if not name.startswith("__")}))


def _first(key: str, mappings: Iterable[Mapping[str, Any]]) -> Any:
    return next((each[key] for each in mappings if each.get(key) is not None), None)
