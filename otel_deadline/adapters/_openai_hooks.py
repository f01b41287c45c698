"""Run hooks that report the OpenAI Agents SDK's turns, tools and handoffs, and pass each on to the caller's hooks."""

from collections.abc import Hashable
from typing import Any

from agents import exceptions
from agents.lifecycle import RunHooksBase
from agents.models import get_default_model
from agents.tool import default_tool_timeout_error_message

from otel_deadline.adapters._openai_call import Call
from otel_deadline.adapters._replies import time_for_request
from otel_deadline.integration import ToolCall, contained


def _tool_key(context: Any, tool: Any) -> Hashable:
    """What a call's start and end hooks have in common. Calls that share it are alike, so either may be ended."""
    return tool.name, getattr(context, "tool_call_id", None), getattr(context, "tool_arguments", None)


def _timeout_in(tool: Any, result: object) -> Exception | None:
    """The error that `result` stands for, if it is the SDK's text for a tool that ran out of time."""
    if not ((seconds := getattr(tool, "timeout_seconds", None)) and isinstance(result, str)):
        return None
    timed_out = result == default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=seconds)
    return exceptions.ToolTimeoutError(tool.name, seconds) if timed_out else None


def _is_incomplete(item: object) -> bool:
    return getattr(item, "status", None) == "incomplete"


def _model_name(config: Any, agent: Any) -> str | None:
    model = (config.get("model") if isinstance(config, dict) else config.model) or agent.model or get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    return name if isinstance(name, str) else None


class Hooks(RunHooksBase[Any, Any]):
    def __init__(self, call: Call, theirs: RunHooksBase[Any, Any]) -> None:
        self._call = call
        self._theirs = theirs
        self._not_run: dict[str, Any] = {}
        """By ID, the function calls in the last reply that no tool has taken so far."""
        self._tools: dict[Hashable, list[ToolCall]] = {}

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._call.hand_over(agent.name)
        await self._theirs.on_agent_start(context, agent)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._not_run = {}  # The handoff was one of them.
        await self._theirs.on_handoff(context, from_agent, to_agent)
        self._call.hand_over(to_agent.name)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: Any) -> None:
        call = self._call
        call.hand_over(agent.name)
        if self._not_run or call.tools_open or self._tools or (call.request and call.request.is_open):
            self._end_turn(agent)
        call.admit()
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)
        timeout = time_for_request(getattr(agent.model_settings, "timeout", None))
        call.request = call.begin_model(_model_name(call.config, agent), admit=False, timeout=timeout)
        call.tools_done, call.tool_failures, call.ending, call.handled = [], {}, None, None

    @contained
    def _end_turn(self, agent: Any) -> None:
        """A new turn has begun, so a call of the last turn that no hook has ended is over."""
        call = self._call
        call.tools_open = 0
        if call.request:
            call.request.discard()
        while self._not_run:
            _, item = self._not_run.popitem()
            call.invalid_call(item.name, item.arguments, registered=any(item.name == one.name for one in agent.tools))
        while self._tools:
            for unfinished in self._tools.popitem()[1]:
                unfinished.discard()

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self._read_reply(response)
        await self._theirs.on_llm_end(context, agent, response)

    @contained
    def _read_reply(self, response: Any) -> None:
        self._not_run = {item.call_id: item for item in response.output if getattr(item, "type", "") == "function_call"}
        if request := self._call.request:
            if request.finish_reason is None and response.output and _is_incomplete(response.output[-1]):
                request.finish_reason = "length"  # From a model class whose finish reasons are not read.
            request.input_tokens, request.output_tokens = response.usage.input_tokens, response.usage.output_tokens
            request.end(response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        call = self._call
        call.hand_over(agent.name)
        call.tools_open += 1
        # Shell, computer and patch tools come with no arguments. The turn's number keeps them from seeming to repeat.
        arguments = getattr(context, "tool_arguments", call.steps)
        self._not_run.pop(getattr(context, "tool_call_id", ""), None)
        begun = call.begin_tool(tool.name, arguments, timeout=getattr(tool, "timeout_seconds", None))
        self._tools.setdefault(_tool_key(context, tool), []).append(begun)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        call = self._call
        call.tools_open -= 1
        call.tools_done.append(tool.name)
        failure = call.swallowed.pop(getattr(context, "tool_call_id", ""), None) or _timeout_in(tool, result)
        if failure:
            call.tool_failures[tool.name] = type(failure).__name__
        if begun := self._tools.pop(key := _tool_key(context, tool), None):
            if begun[1:]:
                self._tools[key] = begun[1:]
            begun[0].end(result, error=failure)
        await self._theirs.on_tool_end(context, agent, tool, result)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        self._call.finish(agent)
        await self._theirs.on_agent_end(context, agent, output)
