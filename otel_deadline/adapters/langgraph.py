"""LangGraph, `create_agent` included.

Every way to run a graph goes through `Pregel.stream` or `Pregel.astream`. Both are wrapped, so that each graph call
is an agent call, and gets our callback handler. The handler finds that call in a context variable, and tells it of each
node, model call, tool call and interrupt. The chat models' methods are wrapped too, to hold them to the budget.
"""

from collections.abc import AsyncGenerator, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from math import inf
from typing import Any, Self
from uuid import UUID
from weakref import WeakValueDictionary

from otel_deadline import register_cause
from otel_deadline.adapters._extras import extra
from otel_deadline.integration import (
    AgentCall,
    ModelCall,
    Options,
    Stop,
    ToolCall,
    contained,
    watch_async_stream,
    watch_stream,
)

with extra("langgraph"):
    from langchain_core.globals import get_llm_cache
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.outputs import LLMResult
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import base as tools
    from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
    from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt, GraphRecursionError, ParentCommand
    from langgraph.pregel import Pregel
    from langgraph.types import Command, StateSnapshot

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch
    from otel_deadline.adapters._messages import about_tools, content
    from otel_deadline.adapters._retries import limit_retries

__all__ = ["LangGraphInstrumentor"]

_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "MAX_TOKENS"}
_OUT_OF_STEPS = "Sorry, need more steps to process this request."
"""What `create_react_agent` puts in place of the model's reply, so as to return where a graph would raise."""
_TAKE_A_TIMEOUT = ("openai-chat", "azure-openai-chat", "anthropic-chat")
_LIMITS = {"ModelCallLimitMiddleware": "model", "ToolCallLimitMiddleware": "tool"}

# An interrupt ends a run that the application opened inside a node. That run is over: it is the graph's that waits.
register_cause(GraphBubbleUp, "cancelled")
register_cause(ParentCommand, "natural_finish")
register_cause(GraphRecursionError, "step_limit")

_current: ContextVar["_Call | None"] = ContextVar("otel_deadline.langgraph", default=None)
_on_thread: WeakValueDictionary[Hashable, "_Call"] = WeakValueDictionary()
"""The latest call of each graph on each thread."""


class _Call(AgentCall):
    def __init__(self, options: Options, graph: Pregel[Any, Any, Any, Any], given: object, config: Any) -> None:
        around = var_child_runnable_config.get() or {}
        configs = [config or {}, graph.config or {}, around]
        thread = _first("thread_id", [each.get("configurable") or {} for each in configs])
        name = graph.get_name()
        if name == "LangGraph":  # A subgraph with no name of its own goes by its node's.
            name = (around.get("metadata") or {}).get("langgraph_node", name)
        pause = None if thread is None else ("langgraph", name, str(thread))
        super().__init__(name, options, resumes=pause if given is None or isinstance(given, Command) else None)
        self.pause_key = pause
        self.graph = graph
        self.is_agent = (configs[1].get("metadata") or {}).get("ls_integration") == "langchain_create_agent"
        self.recursion_limit = _first("recursion_limit", configs)
        self.id: UUID | None = None
        self.nodes: dict[UUID, tuple[str, object]] = {}
        """The running nodes: each one's name, and its input if that is its own and not the shared state."""
        self.tools: dict[UUID, ToolCall] = {}
        self.requests: dict[UUID, ModelCall] = {}
        self.returned: dict[str | None, object] = {}
        """What tools have just returned, by their call's ID."""
        self.replies: set[UUID] = set()
        """The running model calls whose replies count as progress."""
        self.ran: set[str] = set()
        self.supersteps: set[int] = set()

    def needs_checkpoint(self) -> bool:
        """Whether the checkpoint must be read, to see if a pause that this process remembers is still open."""
        if self.pause_key is None or ((outer := _current.get()) and outer.is_open):
            return False
        before, _on_thread[self.pause_key] = _on_thread.get(self.pause_key), self
        # The call before may be a stream that stopped at an interrupt and is still open, as when the interrupt is
        # answered inside the loop that reads it. End that call now, so that its pause is recorded first.
        if before and before.suspended and before.pausing and not before.ended:
            before.end(GeneratorExit())
            if self.resumes is not None:
                return False
        return self.follows_pause

    def __enter__(self) -> Self:
        super().__enter__()
        _current.set(self)  # This is the stream's own context, so nothing has to be reset.
        return self

    def explain(self, error: BaseException | None) -> Stop | None:
        if self.pausing and (error is None or isinstance(error, GraphInterrupt | GeneratorExit)):
            return Stop("approval_required")
        if isinstance(error, ParentCommand):
            return Stop("natural_finish", "handoff")
        if isinstance(error, GraphDrained):
            return Stop("cancelled", "drain")
        if isinstance(error, GraphRecursionError) and not self.is_tool_error(error):
            steps = len(self.supersteps)
            return Stop("step_limit", "recursion_limit", steps, self.recursion_limit or steps)
        # Those classes are in `langchain`, which a plain graph does not import.
        if (kind := type(error).__name__.replace("ExceededError", "Middleware")) in _LIMITS:
            return _limited(kind, error, getattr(error, "run_count", 0), getattr(error, "thread_count", 0))
        return None if error else self.ending

    def node_ended(self, name: str, given: object, update: object) -> None:
        if isinstance(update, Mapping) and update.get("jump_to") == "end" and self.is_agent:
            self.ending = self._jumped(name, given, update)
        if not self.is_agent and not about_tools(update, bool(self.ran)):
            self.progress(name, content(given), content(update))

    def _jumped(self, node: str, state: Any, update: Mapping[str, Any]) -> Stop:
        """A middleware ended the agent, which then returns as if it had finished."""
        hook = getattr(self.graph.nodes[node].bound, "func", None)
        middleware = getattr(hook, "__self__", None)
        for kind in type(middleware).__mro__:
            if counted := _LIMITS.get(kind.__name__):
                counts = [{**state, **update}.get(f"{scope}_{counted}_call_count", 0) for scope in ("run", "thread")]
                key = getattr(middleware, "tool_name", None) or "__all__"
                return _limited(
                    kind.__name__, middleware, *(n.get(key, 0) if isinstance(n, dict) else n for n in counts)
                )
        return Stop("natural_finish", node)

    def graph_ended(self, state: object) -> None:
        messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
        last = messages[-1] if isinstance(messages, list) and messages else None
        if self.ending is None and self.steps and isinstance(last, ToolMessage):
            # A tool message's name may be one that the model made up.
            name = last.name if last.name in self.ran else None
            self.ending = Stop("tool_error" if last.status == "error" else "done_tool", name)
        elif self.ending is None and self.steps and isinstance(last, AIMessage):
            about = last.response_metadata
            reasons = [about.get(key) for key in ("finish_reason", "stop_reason", "stopReason", "done_reason")]
            if _CUT_OFF.intersection([*reasons, (about.get("incomplete_details") or {}).get("reason")]):
                self.ending = Stop("token_limit", "max_tokens")
            elif last.content == _OUT_OF_STEPS:
                self.ending = Stop("step_limit", "remaining_steps")
        if self.is_agent:
            self.output = content(last)
        self.stamp_ending()


def _first(key: str, mappings: Iterable[Mapping[str, Any]]) -> Any:
    return next((each[key] for each in mappings if each.get(key) is not None), None)


def _limited(condition: str, limits: Any, in_run: int, in_thread: int) -> Stop:
    if limits.run_limit is not None and (in_run >= limits.run_limit or limits.thread_limit is None):
        return Stop("step_limit", condition, in_run, limits.run_limit)
    return Stop("step_limit", condition, in_thread, limits.thread_limit)


class _Handler(GraphCallbackHandler):
    """One serves every graph: the context says which call an event belongs to."""

    raise_error = True  # A refusal must reach the graph.
    run_inline = True
    ignore_retriever = ignore_retry = ignore_custom_event = True

    @contained
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **about: Any) -> None:
        if (call := _current.get()) is None:
            return
        if call.id is None:
            call.id = run_id
            return
        metadata, parent = about.get("metadata") or {}, about["parent_run_id"]
        name = metadata.get("langgraph_node")
        # A node is a child of the graph, and a task of the functional API is a child of another node.
        is_task = parent in call.nodes and call.nodes[parent][0] != name
        if name is None or name != about.get("name") or not (parent == call.id or is_task):
            return
        call.supersteps.add(metadata.get("langgraph_step", 0))
        if name != "__start__":
            if not call.is_agent:
                call.admit(name)
            sent = metadata.get("langgraph_path", ("",))[0] == "__pregel_push"
            call.nodes[run_id] = name, inputs if sent or call.is_agent else None

    @contained
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **about: Any) -> None:
        if call := _current.get():
            if node := call.nodes.pop(run_id, None):
                call.node_ended(*node, outputs)
            elif run_id == call.id:
                call.graph_ended(outputs)

    @contained
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if call := _current.get():
            if (node := call.nodes.pop(run_id, None)) and isinstance(error, GraphInterrupt):
                for asked in error.args[0]:
                    call.pause(asked.id, node[0], asked)
            elif run_id == call.id:
                if isinstance(error, GraphInterrupt) and not call.pausing:
                    call.pause(str(run_id), "breakpoint", error)
                call.stamp_ending(error)

    @contained
    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        if call := _current.get():
            for asked in event.interrupts:
                call.pause(asked.id, "interrupt", asked)
            if not call.pausing:
                call.pause(event.checkpoint_id, "breakpoint", event)

    @contained
    def on_chat_model_start(self, *args: Any, run_id: UUID, **about: Any) -> None:
        if call := _current.get():
            metadata = about.get("metadata") or {}
            call.requests[run_id] = call.begin_model(metadata.get("ls_model_name"), admit=False)  # See `_admit`.
            # In a plain graph, one node may make many model calls, so each reply is progress. But not where tool calls
            # or the user's `Tool` decide what progress is, since a reply's fresh wording would hide a loop.
            node = metadata.get("langgraph_node")
            if not (call.is_agent or call.tools or node in call.options.tools):
                call.replies.add(run_id)

    on_llm_start = on_chat_model_start

    @contained
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **about: Any) -> None:
        if (call := _current.get()) is None:
            return
        if request := call.requests.pop(run_id, None):
            request.end(response)
        if run_id in call.replies:
            call.replies.discard(run_id)
            reply = response.generations[0][0]
            if not getattr(getattr(reply, "message", None), "tool_calls", None):
                call.progress("model", None, reply.text)

    @contained
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if (call := _current.get()) and (request := call.requests.pop(run_id, None)):
            call.replies.discard(run_id)
            request.end(error=error)

    @contained
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **about: Any) -> None:
        if call := _current.get():
            name, arguments = serialized["name"], about.get("inputs")
            call.tools[run_id] = call.begin_tool(name, input_str if arguments is None else arguments)
            call.ran.add(name)

    @contained
    def on_tool_end(self, output: Any, *, run_id: UUID, **about: Any) -> None:
        if call := _current.get():
            result = call.returned.pop(getattr(output, "tool_call_id", None), output)
            if tool := call.tools.pop(run_id, None):
                tool.end(content(result))

    @contained
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **about: Any) -> None:
        if (call := _current.get()) and (tool := call.tools.pop(run_id, None)):
            if isinstance(error, GraphBubbleUp):  # An interrupt or a command, and not a failure.
                tool.discard()
            else:
                tool.end(error=error)


_HANDLER = _Handler()


def _watching() -> bool:
    return _current.get() is not None


def _prepare(options: Options, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    limit_retries(_watching)
    kwargs |= zip(("input", "config"), args, strict=False)
    config = kwargs.get("config") or {}
    call = _Call(options, graph, kwargs.get("input"), config)
    callbacks = config.get("callbacks")
    if callbacks is None or isinstance(callbacks, list):
        callbacks = [_HANDLER, *(handler for handler in callbacks or () if handler is not _HANDLER)]
    else:
        callbacks = callbacks.copy()
        callbacks.add_handler(_HANDLER)
    kwargs["config"] = {**config, "callbacks": callbacks}
    return call


def _before_edit(state: StateSnapshot) -> Any:
    """`update_state` writes a checkpoint of its own, and the pause stays with the one before."""
    return state.parent_config if (state.metadata or {}).get("source") == "update" else None


def _open_approvals(state: StateSnapshot) -> list[str]:
    return [state.config.get("configurable", {}).get("checkpoint_id", ""), *(asked.id for asked in state.interrupts)]


def _stream(options: Options, method: Any, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    call = _prepare(options, graph, args, kwargs)
    if call.needs_checkpoint():
        with suppress(Exception):  # The graph is about to read the same checkpoint, and will say what is wrong.
            state = graph.get_state(kwargs["config"])
            while edited := _before_edit(state):
                state = graph.get_state(edited)
            call.check_pause(_open_approvals(state))
    yield from watch_stream(call, lambda: method(**kwargs))


def _astream(options: Options, method: Any, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    async def start() -> tuple[_Call, AsyncGenerator[Any, Any]]:
        call = _prepare(options, graph, args, kwargs)
        if call.needs_checkpoint():
            with suppress(Exception):
                state = await graph.aget_state(kwargs["config"])
                while edited := _before_edit(state):
                    state = await graph.aget_state(edited)
                call.check_pause(_open_approvals(state))
        return call, method(**kwargs)

    return watch_async_stream(start)


def _keep_result(options: Options, format_output: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep what a tool really returned. Callbacks get only its text, from which no field can be chosen or left out."""
    message = format_output(*args, **kwargs)
    if args and isinstance(message, ToolMessage) and (call := _current.get()) and call.tools:
        call.returned[message.tool_call_id] = args[0]
    return message


def _admit(options: Options, method: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Refuse a model call that cannot fit. Raising in a callback would leave other handlers' coroutines unawaited."""
    if call := _current.get():
        call.admit()
    return method(*args, **kwargs)


def _limit_timeout(options: Options, method: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A blocking call cannot be interrupted, so its client is given the time, shared among the client's own tries."""
    call = _current.get()
    if not (call and call.run.enforce and call.is_open and model._llm_type in _TAKE_A_TIMEOUT):
        return _admit(options, method, model, args, kwargs)
    call.admit()
    retries = getattr(model, "max_retries", None)
    timeout = call.run.available / (3 if retries is None else retries + 1)
    asked = (
        kwargs.get("timeout")
        or getattr(model, "request_timeout", None)
        or getattr(model, "default_request_timeout", None)
    )
    cached = model.cache or (model.cache is None and get_llm_cache())  # Arguments are part of the cache's key.
    if 0 < timeout < (asked if isinstance(asked, int | float) else inf) and not cached:
        kwargs["timeout"] = timeout
    return method(*args, **kwargs)


class LangGraphInstrumentor(Instrumentor):
    """`LangGraphInstrumentor().instrument()` makes each call of any graph a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("langgraph >= 1.3",)

    def _patches(self) -> Iterable[Patch]:
        return [
            (Pregel, "stream", _stream),
            (Pregel, "astream", _astream),
            (BaseChatModel, "generate", _limit_timeout),
            (BaseChatModel, "stream", _limit_timeout),
            (BaseChatModel, "agenerate", _admit),
            (BaseChatModel, "astream", _admit),
            *([(tools, "_format_output", _keep_result)] if hasattr(tools, "_format_output") else []),
        ]
