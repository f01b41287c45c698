"""LangGraph, `create_agent` included.

Every way to run a graph goes through `Pregel.stream` or `Pregel.astream`. Both are wrapped, so that each graph call
is an agent call (`_call`), and gets our callback handler (`_handler`). The handler finds that call in a context
variable, and tells it of each node, model call, tool call and interrupt. `_endings` works out how a graph that returned
as usual really ended, and `_checkpoints` keeps its pauses. The chat models' methods are wrapped too, to
hold them to the budget.
"""

from collections.abc import AsyncGenerator, Collection, Iterable, Iterator
from contextlib import suppress
from math import inf
from typing import Any

from otel_deadline import register_cause
from otel_deadline.adapters._extras import extra
from otel_deadline.integration import Options, watch_async_stream, watch_stream

with extra("langgraph"):
    from langchain_core.globals import get_llm_cache
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import base as tools
    from langgraph.errors import GraphBubbleUp, GraphRecursionError, ParentCommand
    from langgraph.pregel import Pregel
    from langgraph.pregel._loop import PregelLoop

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

    from ._call import GraphCall, current_call
    from ._checkpoints import afind_pause, find_pause, save_pause_on_exit
    from ._handler import HANDLER, tries
    from ._retries import limit_retries

__all__ = ["LangGraphInstrumentor"]

_TAKE_A_TIMEOUT = ("openai-chat", "azure-openai-chat", "anthropic-chat")

# An interrupt ends a run that the application opened inside a node. That run is over: it is the graph's that waits.
register_cause(GraphBubbleUp, "cancelled")
register_cause(ParentCommand, "natural_finish")
register_cause(GraphRecursionError, "step_limit")


def _watching() -> bool:
    return current_call.get() is not None


def _prepare(options: Options, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphCall:
    limit_retries(_watching)
    kwargs |= zip(("input", "config"), args, strict=False)
    config = kwargs.get("config") or {}
    call = GraphCall(options, graph, kwargs.get("input"), config)
    callbacks = config.get("callbacks")
    if callbacks is None or isinstance(callbacks, list):
        callbacks = [HANDLER, *(handler for handler in callbacks or () if handler is not HANDLER)]
    else:
        callbacks = callbacks.copy()
        callbacks.add_handler(HANDLER)
    kwargs["config"] = {**config, "callbacks": callbacks}
    return call


def _first_step(options: Options, method: Any, loop: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if call := current_call.get():
        save_pause_on_exit(call, loop)
    return method(*args, **kwargs)


def _stream(options: Options, method: Any, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    call = _prepare(options, graph, args, kwargs)
    find_pause(call)
    yield from watch_stream(call, lambda: method(**kwargs))


async def _aprepare(options: Options, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GraphCall:
    call = _prepare(options, graph, args, kwargs)
    await afind_pause(call)
    return call


def _astream(options: Options, method: Any, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    async def start() -> tuple[GraphCall, AsyncGenerator[Any, Any]]:
        return await _aprepare(options, graph, args, kwargs), method(**kwargs)

    if (call := current_call.get()) and call.graph is graph and call.id is None:  # The stream that `ainvoke` reads.
        return method(*args, **kwargs)
    return watch_async_stream(start)


async def _ainvoke(options: Options, method: Any, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrapping `astream` would be enough, but watching a stream costs a switch of context and a timer for each item."""
    call = await _aprepare(options, graph, args, kwargs)
    token = current_call.set(call)
    try:
        async with call:
            return await method(**kwargs)
    finally:
        with suppress(ValueError):  # A coroutine that was abandoned is closed in some other context.
            current_call.reset(token)


def _keep_result(options: Options, format_output: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep what a tool really returned. Callbacks get only its text, from which no field can be chosen or left out."""
    message = format_output(*args, **kwargs)
    if args and isinstance(message, ToolMessage) and (call := current_call.get()) and call.tools:
        call.returned[message.tool_call_id] = args[0]
    return message


def _admit(options: Options, method: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Refuse a model call that cannot fit. Raising in a callback would leave other handlers' coroutines unawaited."""
    if call := current_call.get():
        call.admit()
    return method(*args, **kwargs)


def _limit_timeout(options: Options, method: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A blocking call cannot be interrupted, so its client is given the time, shared among the client's own tries."""
    call = current_call.get()
    if not (call and call.run.enforce and call.is_open and model._llm_type in _TAKE_A_TIMEOUT):  # noqa: SLF001
        return _admit(options, method, model, args, kwargs)
    call.admit()
    timeout = call.run.available / tries(getattr(model, "max_retries", None))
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
        return ("langgraph >= 1.1.8", "langchain-core >= 1.3")

    def _patches(self) -> Iterable[Patch]:
        return [
            (Pregel, "stream", _stream),
            (Pregel, "astream", _astream),
            (Pregel, "ainvoke", _ainvoke),
            (PregelLoop, "_first", _first_step),
            (BaseChatModel, "generate", _limit_timeout),
            (BaseChatModel, "stream", _limit_timeout),
            (BaseChatModel, "agenerate", _admit),
            (BaseChatModel, "astream", _admit),
            *([(tools, "_format_output", _keep_result)] if hasattr(tools, "_format_output") else []),
        ]
