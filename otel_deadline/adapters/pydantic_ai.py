"""Pydantic AI. Every way to run an agent goes through `Agent.iter`, where a capability is added to the run."""

import re
import sys
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from typing import Any

from otel_deadline import register_cause
from otel_deadline.adapters._extras import extra
from otel_deadline.integration import AgentCall, Options, Stop, own_timeout

with extra("pydantic-ai"):
    from pydantic_ai import Agent, AgentRun, AgentRunResult, DeferredToolRequests, RunContext, exceptions
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ModelResponse, ToolReturn

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["PydanticAIInstrumentor"]

_LIMIT = re.compile(r"the `?(\w+_limit)`? of (\d+)?")
"""Every usage limit raises the same exception, and only its message tells which."""
_STEP_LIMITS = ("request_limit", "tool_calls_limit")


def _limit_in(error: exceptions.UsageLimitExceeded) -> Stop:
    name, limit = found.groups() if (found := _LIMIT.search(error.message)) else (None, None)
    return Stop("step_limit", name, limit=int(limit)) if name in _STEP_LIMITS and limit else Stop("token_limit", name)


register_cause(exceptions.UsageLimitExceeded, lambda error: _limit_in(error).cause)
register_cause(exceptions.RunCancelled, "cancelled")
register_cause(exceptions.RunTimedOut, "timeout")
# These two end a run that the application opened inside a tool. That run is over: it is the agent's run that waits.
register_cause(exceptions.ApprovalRequired, "cancelled")
register_cause(exceptions.CallDeferred, "cancelled")


class _Call(AgentCall):
    result: AgentRunResult[Any] | None = None
    context: RunContext[Any] | None = None
    output_tools: Collection[Any] = ()

    def is_tool_error(self, error: BaseException) -> bool:
        return super().is_tool_error(error) or isinstance(error, exceptions.ToolRetriesExceeded)

    def explain(self, error: BaseException | None) -> Stop | None:
        if isinstance(error, exceptions.RunTimedOut):
            return Stop("timeout", "timeout")
        if isinstance(error, exceptions.OutputTokenLimitExceeded):
            return Stop("token_limit", "max_tokens")
        if isinstance(error, exceptions.UsageLimitExceeded):
            stop = _limit_in(error)
            if stop.cause == "step_limit" and self.context:
                usage = self.context.usage
                return stop._replace(steps=usage.requests if stop.condition == "request_limit" else usage.tool_calls)
            return stop
        if error is None:
            return self._finish(self.result) if self.result else Stop("cancelled")
        if not isinstance(error, Exception) and self.context and self.context.remaining_time() == 0:
            return Stop("timeout", "timeout")  # In `wrap_run`, the framework's timeout is still a plain cancel.
        return None

    def _finish(self, result: AgentRunResult[Any]) -> Stop | None:
        self.output = output = result.output
        if isinstance(output, DeferredToolRequests):
            for call in output.approvals + output.calls:
                self.pause(call.tool_call_id, call.tool_name, call)
            self.pause_key = _pause_in(result.all_messages())
            return Stop("approval_required")
        if response := _last_response(result.all_messages()):
            called = {call.tool_name for call in response.tool_calls}
            for tool in self.output_tools:
                if tool.name in called:
                    return Stop("done_tool", tool.name)
            if response.finish_reason == "length":
                return Stop("token_limit", "max_tokens")
        return None


def _last_response(messages: Any) -> ModelResponse | None:
    return next((message for message in reversed(messages or ()) if isinstance(message, ModelResponse)), None)


def _pause_in(messages: Any) -> tuple[str, str] | None:
    response = _last_response(messages)
    return ("pydantic_ai", response.run_id) if response and response.run_id else None


@dataclass
class Deadline(AbstractCapability[Any]):
    call: _Call

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        call = self.call
        call.context = ctx
        call.limit = ctx.usage_limits.request_limit if ctx.usage_limits else None
        try:
            call.result = result = await handler()
        except BaseException as error:
            call.stamp_ending(error)
            raise
        call.stamp_ending()
        return result  # type: ignore[no-any-return]

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        self.call.output_tools = request_context.model_request_parameters.output_tools
        with self.call.begin_model(request_context.model.model_name) as request:
            request.result = await handler(request_context)
        return request.result

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        with self.call.begin_tool(tool_def.name, call.args) as tool:
            try:
                tool.result = result = await handler(args)
            except (exceptions.ApprovalRequired, exceptions.CallDeferred):
                tool.discard()
                raise
            if isinstance(result, ToolReturn):
                tool.result = (result.return_value, result.content) if result.content else result.return_value
        return result


def _iter(options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if agent.name is None and kwargs.get("infer_name", True):
        with suppress(Exception):
            # Pydantic AI names an agent after its caller's variable. Left to itself, it would search our frame.
            agent._infer_name(sys._getframe(1))
    return _watched(options, method, agent, args, {**kwargs, "infer_name": False})


@asynccontextmanager
async def _watched(
    options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AsyncIterator[AgentRun[Any, Any]]:
    history = kwargs.get("message_history") or getattr(kwargs.get("conversation"), "messages", None)
    resumes = _pause_in(history) if kwargs.get("deferred_tool_results") else None
    call = _Call(agent.name or "agent", options, resumes=resumes)
    kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), Deadline(call)]
    with call:
        if call.run.enforce and call.run.available < inf:
            # Use Pydantic AI's own timeout. It keeps the messages so far, which a cancel from outside would lose.
            call.admit()
            asked = kwargs.get("timeout")
            asked = asked.total_seconds() if isinstance(asked, timedelta) else asked
            kwargs["timeout"] = min(inf if asked is None else asked, max(call.run.available, 1e-6))
        with own_timeout(call.run):
            async with method(*args, **kwargs) as agent_run:
                yield agent_run
        call.result = agent_run.result


class PydanticAIInstrumentor(Instrumentor):
    """`PydanticAIInstrumentor().instrument()` makes each call of any agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("pydantic-ai-slim >= 2.85",)

    def _patches(self) -> Iterable[Patch]:
        return [(Agent, "iter", _iter)]
