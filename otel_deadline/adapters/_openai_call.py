"""One call of the OpenAI Agents SDK's runner, and how it ended."""

import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

from agents import RunConfig, RunResultStreaming, RunState, ToolApprovalItem, exceptions, get_current_trace, trace
from agents.result import RunResultBase
from agents.run import DEFAULT_MAX_TURNS
from agents.run_internal.agent_runner_helpers import resolve_trace_settings
from agents.tracing.traces import TraceState

from otel_deadline import register_cause
from otel_deadline.adapters import _openai_pauses as pauses
from otel_deadline.adapters._replies import MALFORMED_OUTPUT, PREAMBLE, broken
from otel_deadline.contract.digest import digest
from otel_deadline.contract.endings import ending_of_error, ending_of_error_type, ending_of_reason
from otel_deadline.integration import AgentCall, ModelCall, Options, Stop, contain, contained, stop_shown_by

_TRIPWIRES = (
    exceptions.InputGuardrailTripwireTriggered,
    exceptions.OutputGuardrailTripwireTriggered,
    exceptions.ToolInputGuardrailTripwireTriggered,
    exceptions.ToolOutputGuardrailTripwireTriggered,
)
_TERMINAL = ("Responses stream ended", "Chat Completions")
_REASON = re.compile(r"reason='(\w+)'|code='?(\w+)")
"""The SDK puts a provider's reason or error code only in the text of errors that begin as in `_TERMINAL`."""
_DEFAULTS = RunConfig()
_REFERENCE = "otel_deadline_pause"
"""Where a pause reference is kept: among the extra fields of a state's trace, which no model or exporter is sent."""

register_cause(exceptions.MaxTurnsExceeded, "step_limit")
for _tripwire in _TRIPWIRES:
    register_cause(_tripwire, "cancelled")


class Call(AgentCall):
    """One call of `Runner`."""

    remembers_pause = False
    _drops: str | None = None
    """The reference of the pause that its input has dropped."""

    def __init__(self, options: Options, kwargs: dict[str, Any]) -> None:
        """Takes the runner's arguments, and wraps the error handlers among them."""
        self.state = state = kwargs["input"] if isinstance(kwargs["input"], RunState) else None
        super().__init__(kwargs["starting_agent"].name, options)
        self.arguments = kwargs
        self.limit = kwargs.get("max_turns", DEFAULT_MAX_TURNS)
        if state:
            self.go_on_from(state)
        else:
            self.read_input(kwargs["input"], kwargs["starting_agent"])
        self.config = kwargs.get("run_config") or _DEFAULTS
        self.result: RunResultBase | None = None
        self.request: ModelCall | None = None
        """The last request to the model."""
        self.handled: Stop | None = None
        """The stop for the error that one of the caller's `error_handlers` was given in this turn."""
        self.tool_failures: dict[str, str] = {}
        """By a tool's name, the class of the exception that the SDK turned into its result in this turn."""
        self.swallowed: dict[str, Exception] = {}
        """By a tool call's ID, the exception that the SDK is turning into its result."""
        self.tools_open = 0
        """The tools of this turn that have not returned, refused ones included. No hook tells of one that raises."""
        self.tools_done: list[str] = []
        """The tools that have returned in this turn."""
        if handlers := kwargs.get("error_handlers"):
            kwargs["error_handlers"] = {kind: one and self._watch(kind, one) for kind, one in handlers.items()}

    def _watch(self, kind: str, handler: Any) -> Any:
        """With a handler, the run returns as if it had finished."""

        def handle(details: Any) -> Any:
            self._note_handled(kind, details.error)
            return handler(details)

        return handle

    @contained
    def _note_handled(self, kind: str, error: Exception) -> None:
        fallback = MALFORMED_OUTPUT if kind == "invalid_final_output" else stop_shown_by(error)
        self.handled = (self.explain(error) or fallback)._replace(error=type(error).__name__)
        if kind == "max_turns":  # The SDK ends the agent's span before it calls `on_agent_end`.
            self.stamp_ending()

    @contained
    def read_input(self, given: Any, agent: Any) -> None:
        """Of a conversation, take the last item's content: the items' IDs differ even when the task is the same."""
        if isinstance(given, str):
            self.input = given
        elif given and isinstance(given, list) and isinstance(given[-1], dict):
            self.input = given[-1].get("content")
            if dropped := pauses.dropped_by(given, may_be_answered=agent.tool_use_behavior == "run_llm_again"):
                self.pause_key, self._drops = dropped

    def __enter__(self) -> Self:
        super().__enter__()
        if self._drops:
            self.drop_pause(self._drops)
        return self

    @contained
    def go_on_from(self, state: RunState[Any]) -> None:
        self.resumes = _pause_for(state.get_interruptions())
        pauses.forget(self.resumes)
        self.steps, self.limit = state._current_turn, state._max_turns  # noqa: SLF001
        if self.resumes and (traced := state._trace_state):  # noqa: SLF001
            self.continues = traced.extra.get(_REFERENCE)

    @contained
    def mark_result(self, result: RunResultBase) -> None:
        """Leave the pause reference on the result, for `keep_reference`."""
        setattr(result, _REFERENCE, self.reference)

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
            return shown if spent or shown.cause not in ("error", "timeout") else Stop("tool_error", error=shown.error)
        if isinstance(error, exceptions.MaxTurnsExceeded) and not self.tools_open:
            return Stop("step_limit", "max_turns")
        if error is not None and not self.tools_open and (stop := self._fault_in_error(error)):
            return stop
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
        if self.handled:
            return self.handled
        if result and (asked := getattr(result, "interruptions", None)):
            for item in asked:
                self.pause(item.call_id or str(id(item)), item.name or "tool", item)
            self.pause_key = _pause_for(asked)
            self._remember_pause(result)
            return Stop("approval_required")
        self.output = result and result.final_output
        if result and _is_rejection(result):
            return Stop("cancelled", "guardrail")
        return self.ending or (Stop("cancelled") if self.output is None else None)

    @contained
    def _remember_pause(self, result: RunResultBase) -> None:
        if reference := self.reference:
            pauses.remember(result.to_input_list(), pauses.Pause(self.pause_key, reference))

    def _fault_in_reply(self) -> Stop | None:
        return broken(ending_of_reason(self.request and self.request.finish_reason))

    def _fault_in_error(self, error: BaseException) -> Stop | None:
        """The stop for an error of the model's, or None for any other."""
        if isinstance(error, exceptions.ModelBehaviorError | exceptions.ModelRefusalError):
            if stop := self._fault_in_reply():
                return stop
            if str(error).startswith("Invalid JSON when parsing"):
                return MALFORMED_OUTPUT
            if str(error).startswith(_TERMINAL) and (found := _REASON.search(str(error))):
                return broken(ending_of_reason(found[1]) if found[1] else ending_of_error_type(found[2]))
        return broken(ending_of_error(error))

    @contained
    def finish(self, agent: Any) -> None:
        self.ending = self._fault_in_reply() or Stop("natural_finish")
        announced = ending_of_reason(self.request and self.request.finish_reason).asks_for_tools
        if announced and not self.tools_done and agent.output_type in (None, str):
            self.ending = PREAMBLE
        behavior = agent.tool_use_behavior
        if self.tools_done and behavior != "run_llm_again":
            names = behavior.get("stop_at_tool_names", ()) if isinstance(behavior, dict) else ()
            name = next((done for done in self.tools_done if done in names), self.tools_done[0])
            # The SDK gives a tool's failure to the model as text, and takes that text as the output of a done tool.
            failure = self.tool_failures.get(name)
            if failure and callable(behavior) and len(self.tool_failures) < len(self.tools_done):
                name, failure = next((done for done in self.tools_done if done not in self.tool_failures), name), None
            self.ending = Stop("tool_error" if failure else "done_tool", name, error=failure)
        self.stamp_ending()


@contained
def keep_reference(result: RunResultBase, state: RunState[Any]) -> None:
    """Put a paused result's reference into the state that was made from it."""
    if result.interruptions and (reference := getattr(result, _REFERENCE, None)):  # type: ignore[attr-defined]
        traced = state._trace_state or TraceState()  # noqa: SLF001
        state._trace_state = replace(traced, extra={**traced.extra, _REFERENCE: reference})  # noqa: SLF001


def _is_rejection(result: RunResultBase) -> bool:
    """Whether the output is the message with which a guardrail rejected a tool's call or result."""
    if result.last_agent.tool_use_behavior == "run_llm_again" or not isinstance(result.final_output, str):
        return False
    checks: list[Any] = [*result.tool_input_guardrail_results, *result.tool_output_guardrail_results]
    return any(checked.output.behavior.get("message") == result.final_output for checked in checks)


def _pause_for(asked: list[ToolApprovalItem]) -> tuple[str, str] | None:
    calls = {(item.call_id, item.name, item.arguments) for item in asked}
    return ("openai_agents", digest(b"", b"pause", calls)) if calls else None
