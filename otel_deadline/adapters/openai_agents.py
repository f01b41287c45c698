"""The OpenAI Agents SDK. Its runner is wrapped, and given hooks that pass every event on to the caller's own."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Collection, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from otel_deadline import Run, register_cause
from otel_deadline.adapters._extras import extra
from otel_deadline.contract.digest import digest
from otel_deadline.integration import (
    AgentCall,
    ModelCall,
    Options,
    Stop,
    ToolCall,
    contain,
    contained,
    own_timeout,
    stop_shown_by,
)

with extra("openai-agents"):
    from agents import RunConfig, RunResultStreaming, RunState, ToolApprovalItem, exceptions, get_current_trace, trace
    from agents.lifecycle import RunHooksBase
    from agents.models import get_default_model
    from agents.result import RunResultBase
    from agents.run import DEFAULT_MAX_TURNS, AgentRunner
    from agents.run_internal.agent_runner_helpers import resolve_trace_settings
    from agents.tool import default_tool_error_function

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["OpenAIAgentsInstrumentor"]

_TRIPWIRES = (
    exceptions.InputGuardrailTripwireTriggered,
    exceptions.OutputGuardrailTripwireTriggered,
    exceptions.ToolInputGuardrailTripwireTriggered,
    exceptions.ToolOutputGuardrailTripwireTriggered,
)
_CUT_OFF = ("finish_reason='length'", "reason='max_output_tokens'")
"""Only these words in its message tell a reply that ran out of tokens from any other `ModelBehaviorError`."""
_TOOL_FAILED = default_tool_error_function(None, Exception())  # type: ignore[arg-type]
_DEFAULTS = RunConfig()

register_cause(exceptions.MaxTurnsExceeded, "step_limit")
for _tripwire in _TRIPWIRES:
    register_cause(_tripwire, "cancelled")


class _Call(AgentCall):
    def __init__(self, options: Options, kwargs: dict[str, Any]) -> None:
        """Takes the runner's arguments, and adds its own hooks to them."""
        self.state = state = kwargs["input"] if isinstance(kwargs["input"], RunState) else None
        super().__init__(kwargs["starting_agent"].name, options)
        self.limit = kwargs.get("max_turns", DEFAULT_MAX_TURNS)
        if state:
            self.go_on_from(state)
        self.config = kwargs.get("run_config") or _DEFAULTS
        self.result: RunResultBase | None = None
        self.cut_off = False
        self.tools_open = 0
        """The tools of this turn that have not returned, refused ones included. No hook tells of one that raises."""
        self.tools_done: list[str] = []
        """The tools that have returned in this turn."""
        theirs = kwargs.get("hooks") or RunHooksBase()
        if isinstance(theirs, RunHooksBase):  # The SDK has its own error for anything else.
            kwargs["hooks"] = _Hooks(self, theirs)
        if handler := (kwargs.get("error_handlers") or {}).get("max_turns"):

            def out_of_turns(details: Any) -> Any:  # With a handler, the run returns as if it had finished.
                self.ending = Stop("step_limit", "max_turns")
                self.stamp_ending()
                return handler(details)

            kwargs["error_handlers"] = {**kwargs["error_handlers"], "max_turns": out_of_turns}

    @contained
    def go_on_from(self, state: RunState[Any]) -> None:
        self.resumes = _pause_for(state.get_interruptions())
        self.steps, self.limit = state._current_turn, state._max_turns

    def trace(self) -> AbstractContextManager[object]:
        """The trace that the SDK would open, grouped by operation.

        We open it ourselves, because the SDK opens none for a resumed run, and would use a `group_id` in its settings
        as the key of the prompt cache too.
        """
        try:
            config = RunConfig(**self.config) if isinstance(self.config, dict) else self.config
            if not (config.tracing_disabled or get_current_trace()):
                name, _, group, metadata, tracing = resolve_trace_settings(run_state=self.state, run_config=config)
                return trace(name, config.trace_id, group or self.run.operation_id, metadata, tracing)
        except Exception as error:
            contain("group a trace", error)
        return nullcontext()

    def is_tool_error(self, error: BaseException) -> bool:
        return self.tools_open > 0 and isinstance(error, exceptions.AgentsException)

    def explain(self, error: BaseException | None) -> Stop | None:
        if isinstance(error, exceptions.UserError) and error.__cause__ and self.tools_open:
            shown = stop_shown_by(error.__cause__)  # The SDK wraps whatever a tool or its hook raises.
            spent = shown.cause == "timeout" and self.out_of_time
            return shown if spent or shown.cause not in ("error", "timeout") else None
        if isinstance(error, exceptions.MaxTurnsExceeded) and not self.tools_open:
            return Stop("step_limit", "max_turns")
        if isinstance(error, exceptions.ModelBehaviorError) and any(words in error.message for words in _CUT_OFF):
            return Stop("token_limit", "max_tokens")
        if isinstance(error, _TRIPWIRES):
            return Stop("cancelled", "guardrail")
        result = self.result
        if isinstance(result, RunResultStreaming) and not isinstance(error, Exception):
            # A stream's loop ends quietly in these cases, and leaves it to `stream_events` to raise.
            if any(checked.output.tripwire_triggered for checked in result.input_guardrail_results):
                return Stop("cancelled", "guardrail")
            if result.max_turns is not None and result.current_turn > result.max_turns:
                return Stop("step_limit", "max_turns")
        if error is not None:
            return None
        if asked := getattr(result, "interruptions", None):
            for item in asked:
                self.pause(item.call_id or str(id(item)), item.name or "tool", item)
            self.pause_key = _pause_for(asked)
            return Stop("approval_required")
        self.output = result and result.final_output
        return self.ending or (Stop("cancelled") if self.output is None else None)

    @contained
    def finish(self, agent: Any, output: object) -> None:
        if self.ending and self.ending.cause == "step_limit":
            return
        self.ending = Stop("token_limit", "max_tokens") if self.cut_off else Stop("natural_finish")
        behavior = agent.tool_use_behavior
        if self.tools_done and behavior != "run_llm_again":
            names = behavior.get("stop_at_tool_names", ()) if isinstance(behavior, dict) else ()
            name = next((done for done in self.tools_done if done in names), self.tools_done[0])
            # The SDK gives a tool's failure to the model as text, and takes that text as the output of a done tool.
            self.ending = Stop(
                "tool_error" if isinstance(output, str) and output == _TOOL_FAILED else "done_tool", name
            )
        self.stamp_ending()


def _pause_for(asked: list[ToolApprovalItem]) -> tuple[str, str] | None:
    calls = {(item.call_id, item.name, item.arguments) for item in asked}
    return ("openai_agents", digest(b"", b"pause", calls)) if calls else None


def _tool_key(context: Any, tool: Any) -> Hashable:
    """What a call's start and end hooks have in common. Calls that share it are alike, so either may be ended."""
    return tool.name, getattr(context, "tool_call_id", None), getattr(context, "tool_arguments", None)


def _model_name(config: Any, agent: Any) -> str | None:
    model = (config.get("model") if isinstance(config, dict) else config.model) or agent.model or get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    return name if isinstance(name, str) else None


class _Hooks(RunHooksBase[Any, Any]):
    def __init__(self, call: _Call, theirs: RunHooksBase[Any, Any]) -> None:
        self._call = call
        self._theirs = theirs
        self._request: ModelCall | None = None
        self._tools: dict[Hashable, list[ToolCall]] = {}

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._call.hand_over(agent.name)
        await self._theirs.on_agent_start(context, agent)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        await self._theirs.on_handoff(context, from_agent, to_agent)
        self._call.hand_over(to_agent.name)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: Any) -> None:
        call = self._call
        call.hand_over(agent.name)
        call.admit()
        await self._theirs.on_llm_start(context, agent, system_prompt, input_items)
        self._discard_unfinished()
        self._request = call.begin_model(_model_name(call.config, agent), admit=False)
        call.tools_open, call.tools_done, call.ending = 0, [], None

    def _discard_unfinished(self) -> None:
        """A new turn has begun, so a call of the last turn that no hook has ended is over."""
        if self._request:
            self._request.discard()
        while self._tools:
            for unfinished in self._tools.popitem()[1]:
                unfinished.discard()

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        if self._request:
            self._request.end(response)
        self._call.cut_off = any(getattr(item, "status", None) == "incomplete" for item in response.output[-1:])
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        call = self._call
        call.hand_over(agent.name)
        call.tools_open += 1
        # Shell, computer and patch tools come with no arguments. The turn's number keeps them from seeming to repeat.
        begun = call.begin_tool(tool.name, getattr(context, "tool_arguments", call.steps))
        self._tools.setdefault(_tool_key(context, tool), []).append(begun)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        call = self._call
        call.tools_open -= 1
        call.tools_done.append(tool.name)
        if begun := self._tools.get(_tool_key(context, tool)):
            begun.pop(0).end(result)
        await self._theirs.on_tool_end(context, agent, tool, result)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        self._call.finish(agent, output)
        await self._theirs.on_agent_end(context, agent, output)


def _named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(("starting_agent", "input"), args, strict=False)), **kwargs}


async def _run(options: Options, method: Any, runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kwargs = _named(args, kwargs)
    call = _Call(options, kwargs)
    opened = None
    try:
        async with call:
            opened = call.trace()
            opened.__enter__()
            call.result = await method(kwargs.pop("starting_agent"), kwargs.pop("input"), **kwargs)
            return call.result
    finally:
        if opened:
            opened.__exit__(None, None, None)  # After the call has ended, and stamped the trace's span.


def _run_streamed(options: Options, method: Any, runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The loop is a task that outlives this function, so the call lives in a context of its own."""
    kwargs = _named(args, kwargs)
    call, context = _Call(options, kwargs), contextvars.copy_context()
    call.in_background = True
    context.run(call.__enter__)
    opened: AbstractContextManager[object] = nullcontext()

    def end(error: BaseException | None) -> None:
        call.end(error)
        opened.__exit__(None, None, None)

    try:
        opened = context.run(call.trace)
        context.run(opened.__enter__)
        call.result = result = context.run(method, kwargs.pop("starting_agent"), kwargs.pop("input"), **kwargs)
    except BaseException as error:
        context.run(end, error)
        raise
    if call.run.enforce:
        loop = result.run_loop_task
        result.run_loop_task = asyncio.create_task(_within_budget(call, loop), context=context.copy())
        result.run_loop_task.add_done_callback(lambda _: loop.cancel())
        events = result.stream_events
        result.stream_events = lambda: _Events(events(), call.run)
    result.run_loop_task.add_done_callback(
        lambda task: end(asyncio.CancelledError() if task.cancelled() else task.exception()), context=context
    )
    return result


async def _within_budget(call: _Call, loop: "asyncio.Task[None]") -> None:
    """Await the SDK's loop inside a step. `stream_events` raises that step's `TimeoutError`, but hides a cancel."""
    spent = call.run.cancelled or not call.run.available  # Then the loop is refused its first model call.
    async with nullcontext() if spent else call.run.step(call.agent):
        await loop


class _Events(AsyncGenerator[Any, None]):
    """`stream_events`, which times out by itself. So its consumer is not cancelled too, and keeps the margin."""

    def __init__(self, events: AsyncGenerator[Any, None], run: Run) -> None:
        self._events = events
        self._run = run

    async def asend(self, value: None) -> Any:
        with own_timeout(self._run):
            return await self._events.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._events.athrow(*error)


class OpenAIAgentsInstrumentor(Instrumentor):
    """`OpenAIAgentsInstrumentor().instrument()` makes each call of `Runner` a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("openai-agents >= 0.30",)

    def _patches(self) -> Iterable[Patch]:
        return [(AgentRunner, "run", _run), (AgentRunner, "run_streamed", _run_streamed)]
