"""Pydantic AI. Every way to run an agent goes through `Agent.iter`, where a capability is added to the run.

The capability comes last, so it sees an error before the application's own capabilities can turn it into an answer.
"""

import inspect
import sys
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from math import inf
from typing import Any

from otel_deadline import register_cause
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._replies import PREAMBLE, Tap, time_for_request
from otel_deadline.contract.endings import ending_of_reason
from otel_deadline.integration import AgentCall, ModelCall, Options, Stop, contained, own_timeout, stop_shown_by

with extra("pydantic-ai"):
    from pydantic_ai import Agent, AgentRun, AgentRunResult, DeferredToolRequests, RunContext, UsageLimits, exceptions
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart
    from pydantic_ai.models import StreamedResponse
    from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

    from otel_deadline.adapters import _pydantic_endings as endings
    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["PydanticAIInstrumentor"]

_HAS_TIMEOUT = "timeout" in inspect.signature(Agent.iter).parameters
"""Whether this release can time a run out by itself."""
_REFERENCE = "otel_deadline_pause"
"""Where a pause reference is kept in a reply's `metadata`, which is never sent to a model."""
_current: ContextVar["_Call | None"] = ContextVar("otel_deadline.pydantic_ai", default=None)

register_cause(exceptions.UsageLimitExceeded, lambda error: endings.limit_in(error).cause)
if hasattr(exceptions, "RunCancelled"):  # `RunTimedOut` is a subclass of it.
    register_cause(exceptions.RunCancelled, lambda error: "timeout" if isinstance(error, TimeoutError) else "cancelled")
# These two end a run that the application opened inside a tool. That run is over: it is the agent's run that waits.
register_cause(exceptions.ApprovalRequired, "cancelled")
register_cause(exceptions.CallDeferred, "cancelled")


class _Call(AgentCall):
    remembers_pause = False
    result: AgentRunResult[Any] | None = None
    context: RunContext[Any] | None = None
    request: ModelCall | None = None
    """The last request to the model."""
    parameters: Any = None
    """The tools and the kind of output that it offered."""
    reply: ModelResponse | None = None
    """Its reply."""
    request_error: Exception | None = None
    """What it raised. If the agent returns all the same, a handler has replied in the model's place."""
    failed_attempt: int | None = None
    run_error: BaseException | None = None
    """What the agent's loop raised. If the agent returns all the same, a handler has made up its result."""
    drops: object = None
    """The reference of a pause that the call's prompt drops, if Pydantic AI accepts that prompt."""

    def __init__(self, agent: str, options: Options, resumes: tuple[str, str] | None) -> None:
        super().__init__(agent, options, resumes=resumes)
        self.not_run: dict[str, ToolCallPart] = {}
        """By ID, the tool calls in the last reply that no tool has taken so far."""

    @contained
    def read_reply(self, request: ModelCall, reply: ModelResponse, attempt: int | None) -> None:
        self.reply = reply
        self.not_run = {part.tool_call_id: part for part in reply.tool_calls}
        request.finish_reason = reply.finish_reason
        request.input_tokens, request.output_tokens = reply.usage.input_tokens, reply.usage.output_tokens
        if attempt != self.failed_attempt:  # A retry or a fallback model has replied.
            self.request_error = None

    @contained
    def mark_paused(self, reply: ModelResponse | None) -> None:
        if reply and (reference := self.reference):
            reply.metadata = {**(reply.metadata or {}), _REFERENCE: reference}

    @contained
    def read_event(self, request: ModelCall, reply: StreamedResponse, event: Any) -> None:
        """`run_stream` gives out its messages before the call ends, so a pause is marked as soon as it shows."""
        request.streamed()
        if event.event_kind != "part_start" or not isinstance(event.part, ToolCallPart):
            return
        if (tool := self.parameters.tool_defs.get(event.part.tool_name)) and tool.defer and "get" not in vars(reply):
            get = reply.get  # It builds a new message at each call.

            def marked() -> ModelResponse:
                self.mark_paused(message := get())
                return message

            reply.get = marked  # type: ignore[method-assign]

    @contained
    def report_calls_not_run(self, messages: Any) -> None:
        """Report the last reply's calls that reached no tool. One that the application answered is still work."""
        answers = {
            part.tool_call_id: part.content
            for part in messages[-1].parts
            if isinstance(part, ToolReturnPart) and part.outcome == "success"
        }
        known = {tool.name for tool in (*self.parameters.function_tools, *self.parameters.output_tools)}
        not_run, self.not_run = self.not_run, {}
        for key, part in not_run.items():
            if key in answers and part.tool_name in known:
                self.progress(part.tool_name, part.args, answers[key])
            else:
                self.invalid_call(part.tool_name, part.args, registered=part.tool_name in known)

    def is_tool_error(self, error: BaseException) -> bool:
        return super().is_tool_error(error) or endings.used_up_tool_retries(error)

    def explain(self, error: BaseException | None) -> Stop | None:
        if error is not None:
            return self._explain_error(error)
        if self.result is None:
            return Stop("cancelled")
        if handled := self._handled_error(self.result):
            stop = self._explain_error(handled) or stop_shown_by(handled)
            if stop.cause == "error" and self.is_tool_error(handled):
                stop = Stop("tool_error")
            return stop._replace(error=type(handled).__name__)
        return self._finish(self.result)

    def _explain_error(self, error: BaseException) -> Stop | None:
        if isinstance(error, exceptions.UsageLimitExceeded):
            stop = endings.limit_in(error)
            if stop.cause == "step_limit" and self.context:
                usage = self.context.usage
                return stop._replace(steps=usage.requests if stop.condition == "request_limit" else usage.tool_calls)
            return stop
        if self._timed_out(error):
            return Stop("timeout", "timeout")
        return None if super().is_tool_error(error) else endings.fault_in_error(error, self.reply)

    def _timed_out(self, error: BaseException) -> bool:
        """Whether the time for the whole call has run out. In `wrap_run`, that is still a plain cancel."""
        if not _HAS_TIMEOUT:
            interrupted = isinstance(error, TimeoutError) or not isinstance(error, Exception)
            return interrupted and self.run.enforce and self.out_of_time
        if isinstance(error, Exception):
            return isinstance(error, exceptions.RunCancelled) and isinstance(error, TimeoutError)
        return self.context is not None and self.context.remaining_time() == 0

    def _handled_error(self, result: AgentRunResult[Any]) -> BaseException | None:
        """The error that a handler turned into `result`, unless the handler had another model or agent do the work."""
        if self.run_error is None and self.request_error is None:
            return None
        last = _last_response(result.all_messages())
        if self.run_error is None:
            return None if last and endings.is_from_a_model(last) else self.request_error
        other_agent = last and self.context and self.context.run_id != last.run_id == result.run_id
        return None if other_agent else self.run_error

    def _finish(self, result: AgentRunResult[Any]) -> Stop | None:
        self.output = output = result.output
        if isinstance(output, DeferredToolRequests):
            for call in output.approvals + output.calls:
                self.pause(call.tool_call_id, call.tool_name, call)
            self.pause_key = _pause_in(result.all_messages())
            self.mark_paused(_last_response(result.all_messages()))
            return Stop("approval_required")
        reply = _last_response(result.all_messages())
        if reply is None or self.parameters is None or self.run_error:
            return None
        called = {call.tool_name for call in reply.tool_calls}
        ends_on_text = self.parameters.allow_text_output and isinstance(output, str) and output == reply.text
        for tool in () if ends_on_text else self.parameters.output_tools:
            if tool.name in called:
                return Stop("done_tool", tool.name)
        if stop := endings.fault_in_reply(reply):
            return stop
        if reply.state == "interrupted":
            return Stop("cancelled")
        if called and self.parameters.output_mode not in ("native", "prompted"):
            return PREAMBLE  # A stream takes the text before a tool call for the answer.
        return PREAMBLE if ends_on_text and ending_of_reason(reply.finish_reason).asks_for_tools else None


def _last_response(messages: Any) -> ModelResponse | None:
    return next((message for message in reversed(messages or ()) if isinstance(message, ModelResponse)), None)


def _pause_in(messages: Any) -> tuple[str, str] | None:
    response = _last_response(messages)
    return ("pydantic_ai", response.run_id) if response and response.run_id else None


def _tool_timeout(ctx: RunContext[Any], tool_def: Any) -> object:
    """The tool's own timeout, or else that of its toolset, which is where an agent's `tool_timeout` goes."""
    if tool_def.timeout is not None:
        return tool_def.timeout
    tool: Any = ctx.tool_manager and (ctx.tool_manager.tools or {}).get(tool_def.name)
    while source := getattr(tool, "source_tool", None):
        tool = source
    toolset = getattr(tool, "toolset", None)
    while isinstance(toolset, WrapperToolset):
        toolset = toolset.wrapped
    return toolset.timeout if isinstance(toolset, FunctionToolset) else None


@dataclass
class Deadline(AbstractCapability[Any]):
    call: _Call

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        call = self.call
        call.context = ctx
        if limits := getattr(ctx, "usage_limits", None):  # Newer releases add the agent's own limits to the call's.
            call.limit = limits.request_limit
        try:
            call.result = result = await handler()
        except BaseException as error:
            call.run_error = error
            call.stamp_ending(error)
            raise
        call.stamp_ending()
        return result  # type: ignore[no-any-return]

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> AgentRunResult[Any]:
        self.call.run_error = error
        raise error

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        call = self.call
        if call.drops:
            call.drop_pause(call.drops)
            call.drops = None
        if call.not_run:
            call.report_calls_not_run(request_context.messages)
        call.parameters = request_context.model_request_parameters
        call.reply = call.request_error = call.run_error = None
        timeout = time_for_request((request_context.model_settings or {}).get("timeout"))
        try:
            with call.begin_model(request_context.model.model_name, timeout=timeout) as request:
                call.request = request
                request.result = reply = await handler(request_context)
                call.read_reply(request, reply, getattr(request_context, "attempt", None))
        except Exception as error:
            call.request_error = error
            raise
        return reply

    async def on_model_request_error(self, ctx: RunContext[Any], *, request_context: Any, error: Exception) -> Any:
        self.call.request_error, self.call.failed_attempt = error, getattr(request_context, "attempt", None)
        raise error

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self.call.not_run.pop(call.tool_call_id, None)
        with self.call.begin_tool(tool_def.name, call.args, timeout=_tool_timeout(ctx, tool_def)) as tool:
            try:
                tool.result = result = await handler(args)
            except (exceptions.ApprovalRequired, exceptions.CallDeferred):
                tool.discard()
                self.call.mark_paused(_last_response(ctx.messages))
                raise
            if isinstance(result, ToolReturn):
                tool.result = (result.return_value, result.content) if result.content else result.return_value
        return result


def _iter(options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if agent.name is None and kwargs.get("infer_name", True):
        with suppress(Exception):
            # Pydantic AI names an agent after its caller's variable. Left to itself, it would search our frame.
            agent._infer_name(sys._getframe(1))  # noqa: SLF001
    return _watched(options, method, agent, args, {**kwargs, "infer_name": False})


@asynccontextmanager
async def _watched(
    options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AsyncIterator[AgentRun[Any, Any]]:
    history = kwargs.get("message_history") or getattr(kwargs.get("conversation"), "messages", None)
    prompt, paused = args[0] if args else kwargs.get("user_prompt"), _last_response(history)
    reference = (paused.metadata or {}).get(_REFERENCE) if paused else None
    resuming = kwargs.get("deferred_tool_results") or (reference and prompt is None)
    call = _Call(agent.name or "agent", options, _pause_in(history) if resuming else None)
    call.input = prompt
    call.arguments = {**kwargs, "user_prompt": prompt}
    call.conversation_id = _conversation_id(kwargs, history)
    if resuming:
        call.continues = reference
    elif reference:
        call.drops, call.pause_key = reference, _pause_in(history)
    call.limit = (kwargs.get("usage_limits") or UsageLimits()).request_limit
    kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), Deadline(call)]
    async with AsyncExitStack() as stack:
        stack.callback(_current.set, _current.get())  # Not `reset`, because a stream may be closed in another context.
        _current.set(call)
        if _HAS_TIMEOUT:
            stack.enter_context(call)
            _give_budget(call, kwargs)
            stack.enter_context(own_timeout(call.run))
        else:
            await stack.enter_async_context(call)
        async with method(*args, **kwargs) as agent_run:
            yield agent_run
        call.result = agent_run.result


def _conversation_id(kwargs: dict[str, Any], history: Any) -> str | None:
    """The ID that the run's spans will export, unless Pydantic AI is about to make up a new one."""
    stated = kwargs.get("conversation_id") or getattr(kwargs.get("conversation"), "conversation_id", None)
    earlier = (getattr(message, "conversation_id", None) for message in reversed(history or ()))
    found = stated or next(filter(None, earlier), None)
    return found if isinstance(found, str) and found != "new" else None


def _give_budget(call: _Call, kwargs: dict[str, Any]) -> None:
    """Use Pydantic AI's own timeout. It keeps the messages so far, which a cancel from outside would lose."""
    if call.run.enforce and call.run.available < inf:
        call.admit()
        asked = kwargs.get("timeout")
        asked = asked.total_seconds() if isinstance(asked, timedelta) else asked
        kwargs["timeout"] = min(inf if asked is None else asked, max(call.run.available, 1e-6))


def _stream(options: Options, method: Any, response: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Count a streamed reply's events. A capability that listened to them would make every request a streamed one."""
    events, call = method(*args, **kwargs), _current.get()
    return Tap(events, partial(call.read_event, call.request, response)) if call and call.request else events


class PydanticAIInstrumentor(Instrumentor):
    """`PydanticAIInstrumentor().instrument()` makes each call of any agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("pydantic-ai-slim >= 1.107",)

    def _patches(self) -> Iterable[Patch]:
        return [(Agent, "iter", _iter), (StreamedResponse, "__aiter__", _stream)]
