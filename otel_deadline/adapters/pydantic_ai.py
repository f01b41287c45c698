"""Pydantic AI. Every way to run an agent goes through `Agent.iter`, where a capability is added to the run."""

import re
import sys
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from math import inf
from typing import Any

from otel_deadline._runtime.alarm import giving_way
from otel_deadline._runtime.causes import Stop, register_cause
from otel_deadline.adapters._call import Call
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._options import Options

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
register_cause(exceptions.ApprovalRequired, "cancelled")  # It unwinds a run inside a tool; the agent is what waits.
register_cause(exceptions.CallDeferred, "cancelled")


class _Call(Call):
    result: AgentRunResult[Any] | None = None
    context: RunContext[Any] | None = None
    output_tools: Collection[Any] = ()
    failures: tuple[BaseException, ...] = ()

    def is_a_tools(self, error: BaseException) -> bool:
        return error in self.failures or isinstance(error, exceptions.ToolRetriesExceeded)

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
            return Stop("timeout", "timeout")  # Inside the run, its timeout is still a bare cancel.
        return None

    def _finish(self, result: AgentRunResult[Any]) -> Stop | None:
        self.output = output = result.output
        if isinstance(output, DeferredToolRequests):
            self.approvals = {call.tool_call_id: (call.tool_name, call) for call in output.approvals + output.calls}
            self.paused_as = _pause_in(result.all_messages())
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
            call.foresee(error)
            raise
        call.foresee(None)
        return result  # type: ignore[no-any-return]

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        self.call.admit()
        self.call.steps += 1
        self.call.output_tools = request_context.model_request_parameters.output_tools
        return request_context

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self.call.admit(tool_def.name)
        try:
            result = await handler(args)
        except (exceptions.ApprovalRequired, exceptions.CallDeferred):
            raise
        except Exception as error:
            self.call.failures = (*self.call.failures[-7:], error)
            self.call.report(tool_def.name, call.args, error)
            raise
        content = result
        if isinstance(result, ToolReturn):
            content = (result.return_value, result.content) if result.content else result.return_value
        self.call.report(tool_def.name, call.args, content)
        return result


def _iter(options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if agent.name is None and kwargs.get("infer_name", True):
        with suppress(Exception):
            agent._infer_name(sys._getframe(1))  # From the caller's variables: left to itself it would read ours.
    return _watched(options, method, agent, args, {**kwargs, "infer_name": False})


@asynccontextmanager
async def _watched(
    options: Options, method: Any, agent: Agent[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AsyncIterator[AgentRun[Any, Any]]:
    history = kwargs.get("message_history") or getattr(kwargs.get("conversation"), "messages", None)
    call = _Call(options, agent.name or "agent", _pause_in(history) if kwargs.get("deferred_tool_results") else None)
    kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), Deadline(call)]
    with call:
        fed = call.run.enforce and call.run.available < inf
        if fed:  # Its own timeout keeps the messages so far, which a cancel from outside would lose.
            call.admit()
            asked = kwargs.get("timeout")
            asked = asked.total_seconds() if isinstance(asked, timedelta) else asked
            kwargs["timeout"] = min(inf if asked is None else asked, max(call.run.available, 1e-6))
        with giving_way(call.run._cutoff if fed else None):
            async with method(*args, **kwargs) as agent_run:
                yield agent_run
        call.result = agent_run.result


class PydanticAIInstrumentor(Instrumentor):
    """`PydanticAIInstrumentor().instrument()` makes each call of any agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("pydantic-ai-slim >= 2.85",)

    def _patches(self) -> Iterable[Patch]:
        return [(Agent, "iter", _iter)]
