"""Microsoft Agent Framework. `Agent.run` is wrapped, and given one middleware for the model and one for tools."""

from collections.abc import AsyncGenerator, Collection, Iterable
from functools import partial
from typing import Any

from otel_deadline import BudgetExhausted
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._followed import FollowedCall, read_usage
from otel_deadline.integration import ModelCall, Options, Stop, contained, watch_async_stream

with extra("agent-framework"):
    from agent_framework import (
        Agent,
        AgentResponse,
        ChatMiddleware,
        ChatMiddlewareLayer,
        FunctionMiddleware,
        MiddlewareTermination,
        ResponseStream,
        normalize_messages,
    )

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["AgentFrameworkInstrumentor"]

_REFERENCE = "otel_deadline.pause"
"""The key of the paused run's reference in the properties of an approval's request, which its response copies."""


class _Call(FollowedCall):
    tools_allowed = False
    """Whether the last request let the model call tools."""
    tools_called = 0
    unanswered = False
    """Whether the last reply asked for tools, and none has been called since."""
    failing = False
    """Whether a tool has failed since the last reply."""

    def __init__(self, agent: Any, options: Options) -> None:
        super().__init__(agent.name or type(agent).__name__, options)
        self.limits = getattr(agent.client, "function_invocation_configuration", {})
        self.limit = self.limits.get("max_iterations")

    @contained
    def read_input(self, given: Any) -> None:
        if isinstance(given, str | list | tuple) or hasattr(given, "contents"):  # Reading an iterator would use it up.
            messages = normalize_messages(given)
            self.input = messages[-1].text if messages else None
            contents = (content for message in messages[-1:] for content in message.contents)
            answers = [one for one in contents if one.type == "function_approval_response"]
            self.resumes = _pause_for(answers)
            self.continues = (answers[0].additional_properties or {}).get(_REFERENCE) if answers else None

    @contained
    def read_request(self, options: Any) -> None:
        """At a limit, the framework forbids tools, asks once more, and returns that answer as if it had finished."""
        allowed = (options or {}).get("tool_choice") != "none"
        if self.unanswered:
            self.invalid_call(None)
        if allowed:
            self.ending = None
        elif self.tools_allowed:
            self.ending = self._limit_reached()
        self.tools_allowed, self.unanswered, self.failing = allowed, False, False

    def _limit_reached(self) -> Stop | None:
        if self.limit and self.steps >= self.limit:
            return Stop("step_limit", "max_iterations", steps=self.limit)
        if (most := self.limits.get("max_function_calls")) and self.tools_called >= most:
            return Stop("step_limit", "max_function_calls", steps=most, limit=most)
        if self.failing or self.unanswered:
            return Stop("tool_error", "max_consecutive_errors_per_request")
        return Stop("timeout", "max_duration_seconds") if self.limits.get("max_duration_seconds") else None

    @contained
    def read_reply(self, request: ModelCall, reply: Any) -> None:
        request.finish_reason = reply.finish_reason
        read_usage(request, reply.usage_details)
        request.end()
        self.unanswered = any(one.type == "function_call" for message in reply.messages for one in message.contents)

    @contained
    def read_response(self, response: Any) -> None:
        self.output = response.text
        self.pause_key = _pause_for(self.read_approvals(response))

    def read_approvals(self, reply: Any) -> list[Any]:
        """Pause for each approval that a response, or one of its updates, asks for. Returns those requests."""
        asked = [one for one in reply.user_input_requests if one.type == "function_approval_request"]
        for approval in asked:
            self.pause(approval.id, approval.function_call.name, approval)
            if reference := self.reference:
                approval.additional_properties = {**(approval.additional_properties or {}), _REFERENCE: reference}
        return asked

    @contained
    def read_update(self, update: Any) -> None:
        self.read_approvals(update)


def _pause_for(approvals: Iterable[Any]) -> tuple[str, frozenset[str]] | None:
    ids = frozenset(approval.id for approval in approvals)
    return ("agent_framework", ids) if ids else None


class _Requests(ChatMiddleware):
    def __init__(self, call: _Call) -> None:
        self._call = call

    async def process(self, context: Any, call_next: Any) -> None:
        call = self._call
        call.read_request(context.options)
        request = call.ask(getattr(context.client, "model", None))
        try:
            await call_next()
        except BaseException as error:
            request.end(error=error)
            raise
        if isinstance(context.result, ResponseStream):  # A hook that returns None changes nothing.
            context.result.with_transform_hook(lambda update: request.streamed())
            context.result.with_result_hook(partial(call.read_reply, request))
        elif context.result is not None:
            call.read_reply(request, context.result)


class _Tools(FunctionMiddleware):
    def __init__(self, call: _Call) -> None:
        self._call = call

    async def process(self, context: Any, call_next: Any) -> None:
        call = self._call
        call.unanswered = False
        call.tools_called += 1
        try:
            with call.begin_tool(context.function.name, context.arguments) as use:
                await call_next()
                use.result = _content_of(context.result)
        except Exception as error:
            call.failing = not isinstance(error, MiddlewareTermination)
            if isinstance(error, BudgetExhausted):
                call.refusal = error
            raise


def _content_of(result: Any) -> Any:
    """The framework turns what a tool returns into a list of items, which is usually one text."""
    return getattr(result[0], "text", None) or result if isinstance(result, list) and len(result) == 1 else result


def _with_middleware(call: _Call, kwargs: dict[str, Any]) -> dict[str, Any]:
    ours = [_Requests(call), _Tools(call)]
    for_client = kwargs.get("client_kwargs") or {}
    if for_client.get("middleware"):  # Any `middleware` of the run's would replace it.
        return kwargs | {"client_kwargs": {**for_client, "middleware": [*for_client["middleware"], *ours]}}
    theirs = kwargs.get("middleware") or []
    return kwargs | {"middleware": [*(theirs if isinstance(theirs, Iterable) else [theirs]), *ours]}


def _run(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = _Call(agent, options)
    call.read_input(args[0] if args else kwargs.get("messages"))
    if isinstance(agent.client, ChatMiddlewareLayer):
        kwargs = _with_middleware(call, kwargs)
    start = partial(method, *args, **kwargs)
    return _streamed(call, start) if kwargs.get("stream") else _awaited(call, start)


async def _awaited(call: _Call, start: Any) -> Any:
    async with call:
        response = await start()
        call.read_response(response)
        return response


def _streamed(call: _Call, start: Any) -> Any:
    stream: Any = None

    async def updates() -> AsyncGenerator[Any, None]:
        nonlocal stream
        stream = start()
        try:
            async for update in stream:
                call.read_update(update)
                yield update
        except GeneratorExit:
            if hasattr(stream, "close"):
                await stream.close()
            raise
        call.read_response(await stream.get_final_response())

    async def begin() -> tuple[_Call, AsyncGenerator[Any, None]]:
        return call, updates()

    async def final_response(seen: Any) -> Any:
        return AgentResponse.from_updates(seen) if stream is None else await stream.get_final_response()

    return ResponseStream(watch_async_stream(begin), finalizer=final_response)


class AgentFrameworkInstrumentor(Instrumentor):
    """`AgentFrameworkInstrumentor().instrument()` makes each `Agent.run` a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("agent-framework-core >= 1.16",)

    def _patches(self) -> Iterable[Patch]:
        return [(Agent, "run", _run)]
