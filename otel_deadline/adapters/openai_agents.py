"""The OpenAI Agents SDK. Its runner is wrapped, and given hooks that pass every event on to the caller's own."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from otel_deadline._guard import contain
from otel_deadline._runtime.alarm import giving_way
from otel_deadline._runtime.causes import Stop, register_cause, stop_shown_by
from otel_deadline.adapters._call import Call, contained
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._options import Options
from otel_deadline.contract.digest import digest

with extra("openai-agents"):
    from agents import RunConfig, RunResultStreaming, RunState, ToolApprovalItem, exceptions, get_current_trace, trace
    from agents.lifecycle import RunHooksBase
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
"""How the SDK words a reply that ran out of tokens, in an exception that it raises for much else."""
_TOOL_FAILED = default_tool_error_function(None, Exception())  # type: ignore[arg-type]
_DEFAULTS = RunConfig()

register_cause(exceptions.MaxTurnsExceeded, "step_limit")
for _tripwire in _TRIPWIRES:
    register_cause(_tripwire, "cancelled")


class _Call(Call):
    def __init__(self, options: Options, kwargs: dict[str, Any]) -> None:
        """Takes the runner's arguments, and adds its own hooks to them."""
        self.state = state = kwargs["input"] if isinstance(kwargs["input"], RunState) else None
        super().__init__(options, kwargs["starting_agent"].name)
        self.limit = kwargs.get("max_turns", DEFAULT_MAX_TURNS)
        if state:
            self.go_on_from(state)
        self.config = kwargs.get("run_config") or _DEFAULTS
        self.result: RunResultBase | None = None
        self.ending: Stop | None = None
        """What the hooks saw of it."""
        self.cut_off = False
        self.tools_open = 0
        self.tools_done: list[str] = []
        """Since the model last spoke."""
        theirs = kwargs.get("hooks") or RunHooksBase()
        if isinstance(theirs, RunHooksBase):  # The SDK has its own error for anything else.
            kwargs["hooks"] = _Hooks(self, theirs)
        if handler := (kwargs.get("error_handlers") or {}).get("max_turns"):

            def out_of_turns(details: Any) -> Any:  # With a handler, the run returns as if it had finished.
                self.ending = Stop("step_limit", "max_turns")
                self.foresee(None)
                return handler(details)

            kwargs["error_handlers"] = {**kwargs["error_handlers"], "max_turns": out_of_turns}

    @contained
    def go_on_from(self, state: RunState[Any]) -> None:
        self._resumes = _pause_for(state.get_interruptions())
        self.steps, self.limit = state._current_turn, state._max_turns

    def trace(self) -> AbstractContextManager[object]:
        """The trace that the SDK would open, grouped by operation.

        Left to the SDK, a resumed run has no spans, and a `group_id` in its settings would also key the prompt cache.
        """
        try:
            config = RunConfig(**self.config) if isinstance(self.config, dict) else self.config
            if not (config.tracing_disabled or get_current_trace()):
                name, _, group, metadata, tracing = resolve_trace_settings(run_state=self.state, run_config=config)
                return trace(name, config.trace_id, group or self.run.operation_id, metadata, tracing)
        except Exception as error:
            contain("group a trace", error)
        return nullcontext()

    def is_a_tools(self, error: BaseException) -> bool:
        return self.tools_open > 0 and isinstance(error, exceptions.AgentsException)

    def explain(self, error: BaseException | None) -> Stop | None:
        if isinstance(error, exceptions.UserError) and error.__cause__ and self.tools_open:
            shown = stop_shown_by(error.__cause__)  # The SDK wraps whatever a tool or its hook raises.
            spent = shown.cause == "timeout" and self.run._clock.reached(self.run._cutoff)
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
            self.approvals = {item.call_id or str(id(item)): (item.name or "tool", item) for item in asked}
            self.paused_as = _pause_for(asked)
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
        self.foresee(None)


def _pause_for(asked: list[ToolApprovalItem]) -> tuple[str, str] | None:
    calls = {(item.call_id, item.name, item.arguments) for item in asked}
    return ("openai_agents", digest(b"", b"pause", calls)) if calls else None


class _Hooks(RunHooksBase[Any, Any]):
    def __init__(self, call: _Call, theirs: RunHooksBase[Any, Any]) -> None:
        self._call = call
        self._theirs = theirs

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
        call.steps += 1
        call.tools_open, call.tools_done, call.ending = 0, [], None

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        self._call.cut_off = any(getattr(item, "status", None) == "incomplete" for item in response.output[-1:])
        await self._theirs.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self._call.hand_over(agent.name)
        self._call.tools_open += 1
        self._call.admit(tool.name)
        await self._theirs.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        call = self._call
        call.tools_open -= 1
        call.tools_done.append(tool.name)
        # Shell, computer and patch tools come with no arguments, so their calls cannot be called repeats.
        call.report(tool.name, getattr(context, "tool_arguments", call.steps), result)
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
    call.streams = True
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
        result.stream_events = lambda: _Events(events(), call.run._cutoff)
    result.run_loop_task.add_done_callback(
        lambda task: end(asyncio.CancelledError() if task.cancelled() else task.exception()), context=context
    )
    return result


async def _within_budget(call: _Call, loop: "asyncio.Task[None]") -> None:
    """Takes the loop's place, so that `stream_events` raises `TimeoutError` where a bare cancel would raise nothing."""
    spent = call.run.cancelled or not call.run.available  # Then the loop is refused its first model call.
    async with nullcontext() if spent else call.run.step(call.agent):
        await loop


class _Events(AsyncGenerator[Any, None]):
    """While its consumer waits for an event, the timeout comes from the stream, and the consumer keeps the margin."""

    def __init__(self, events: AsyncGenerator[Any, None], cutoff: int | None) -> None:
        self._events = events
        self._cutoff = cutoff

    async def asend(self, value: None) -> Any:
        with giving_way(self._cutoff):
            return await self._events.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._events.athrow(*error)


class OpenAIAgentsInstrumentor(Instrumentor):
    """`OpenAIAgentsInstrumentor().instrument()` makes each call of `Runner` a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("openai-agents >= 0.30",)

    def _patches(self) -> Iterable[Patch]:
        return [(AgentRunner, "run", _run), (AgentRunner, "run_streamed", _run_streamed)]
