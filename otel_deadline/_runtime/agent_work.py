"""What an agent does between its beginning and its end: model calls, tool calls and other steps."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from otel_deadline._guard import contain
from otel_deadline._runtime import values
from otel_deadline._runtime.blocks import BudgetStep, Step, open_step
from otel_deadline._runtime.calls import CallTracker, ModelCall, StepCall, ToolCall
from otel_deadline._runtime.causes import BudgetExhausted, RunCancelled
from otel_deadline._runtime.context import RunProxy
from otel_deadline._runtime.long_calls import OpenCall
from otel_deadline._runtime.options import Options
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.tool_calls import ANY_TOOL
from otel_deadline.contract.digest import digest

_Hook = TypeVar("_Hook", bound=Callable[..., None])
_Part = TypeVar("_Part", bound=StepCall)
LOOP = "loop"
"""The stop condition of a run that `stop_loops` has ended."""


def contained(hook: _Hook) -> _Hook:
    """Decorate `hook`, a plain function that returns nothing, so that its exceptions are logged and not raised.

    `BudgetExhausted` is still raised, because a refusal is meant to reach the agent.
    """

    @functools.wraps(hook)
    def guarded(*args: object, **kwargs: object) -> None:
        try:
            hook(*args, **kwargs)
        except BudgetExhausted:
            raise
        except Exception as error:
            contain(f"follow an agent ({hook.__name__})", error)

    return cast(_Hook, guarded)


def _begin_call(run: Run, kind: str, name: object, timeout: Any) -> OpenCall:
    allowed = None
    if timeout is not None:
        with suppress(TypeError, ValueError):
            allowed = values.duration("timeout", timeout) or None
    label = values.label("name", name) if isinstance(name, str) else None
    return run._calls.begin(kind, label, allowed, run._clock.now(), is_work=kind != "step")


class AgentWork(RunProxy):
    """The part of `AgentCall` that an adapter uses while the agent works."""

    run: Run
    """The run that it opened or joined, once it has begun."""
    steps = 0
    """The model calls so far."""
    ended = False
    _stopped_loop = False
    _invalid_at_step = 0

    def __init__(self, agent: str, options: Options | None) -> None:
        self.agent = agent
        self.options = options or Options()
        self._calls = CallTracker()

    @property
    def is_open(self) -> bool:
        """Whether the call has begun, and neither it nor its run has ended."""
        return not (self.ended or self._fallback is None or self.run._closed)

    @property
    def out_of_time(self) -> bool:
        """Whether its run's budget has ended, so that a timeout now is the budget's and not a tool's own."""
        return self.run._clock.reached(self.run._cutoff)

    @property
    def may_refuse(self) -> bool:
        """Whether `admit` can raise: the run is enforced, or loops are to be stopped."""
        return self.run.enforce or self.options.stop_loops

    @property
    def _active_run(self) -> Run:
        """The call's run or, after `hand_over`, the handoff of the agent that is at work."""
        return self._fallback  # type: ignore[return-value]

    def begin_model(self, name: str | None = None, *, admit: bool = True, timeout: object = None) -> ModelCall:
        """Begin a model call, and count it as a step.

        Args:
            name: The model's name.
            admit: False if this is no place to raise, or if you have called `admit` already.
            timeout: The timeout that the user gave this call, and never the run's budget. Within it the run is not
                stalled. Anything but a positive duration is ignored.

        Raises:
            BudgetExhausted: As for `admit`.
        """
        if admit:
            self.admit()
        self.steps += 1
        run = self._active_run
        return self._track(ModelCall(self._calls, run, _begin_call(run, "model", name, timeout)))

    def begin_tool(
        self, name: str, arguments: object = None, *, admit: bool = True, timeout: object = None
    ) -> ToolCall:
        """Begin a tool call.

        Args:
            name: The name under which the tool is registered, and never one that the model made up.
            arguments: Its arguments, as values or as JSON text.
            admit, timeout: As for `begin_model`. The timeout of the user's `Tool` comes first.

        Raises:
            BudgetExhausted: As for `admit`.
        """
        if admit:
            self.admit(name)
        tool = self.options.tools.get(name, ANY_TOOL)
        run = self._active_run
        call = _begin_call(run, "tool", name, tool.timeout or timeout)
        return self._track(ToolCall(self._calls, run, call, name, arguments, tool))

    def begin_step(self, name: str, *, timeout: object = None) -> StepCall:
        """Begin other work, such as a graph's node, so that it is named if it hangs. It is not progress.

        Time in it that no model call or tool call takes may be a pause, as when a node sleeps between two checks.

        Args:
            name: What does the work.
            timeout: As for `begin_tool`.
        """
        timeout = self.options.tools.get(name, ANY_TOOL).timeout or timeout
        run = self._active_run
        return self._track(StepCall(self._calls, run, _begin_call(run, "step", name, timeout)))

    def _track(self, call: _Part) -> _Part:
        if self.ended:  # A thread or task that the agent left behind.
            call.discard()
        return call

    @contained
    def invalid_call(self, name: object, arguments: object = None, *, registered: bool = False) -> None:
        """Report a call that no tool takes. It brings nothing, however the model varies it. It never raises.

        Several in one reply count once, since the model has had no chance to learn from the first.

        Args:
            name: The name that the model gave.
            arguments: The arguments that it gave, which make no difference.
            registered: True if a tool has that name, and the arguments are invalid. Only then does the name leave the
                process.
        """
        if self.is_open and not (self.steps and self.steps == self._invalid_at_step):
            self._invalid_at_step = self.steps
            run, label = self._active_run, values.label("name", name) if registered else None
            run._progress.report_call(digest(run._key, b"invalid", label), label)

    def progress(self, name: str, arguments: object, result: object, *, counted: bool = True) -> None:
        """Report work that is no tool call, such as a graph's node. It never raises.

        A repeat adds to the count of a loop once the same name has repeated before, with nothing new in between. So a
        graph may have many nodes that never change, if one of them does.

        Args:
            name: What did the work. The user's `Tool` of that name applies, if there is one.
            arguments: What it was given.
            result: What it returned.
            counted: False if honest work may give the same result many times in a row. Only time then shows a loop.
        """
        if self.is_open:
            tool = self.options.tools.get(name, ANY_TOOL)
            self._calls.record(self._active_run, name, tool, arguments, result, counted=counted)

    def admit(self, tool: str | None = None) -> None:
        """Let a call of `tool` go ahead or, with none named, a call of the model.

        Raises:
            BudgetExhausted: The run is enforced, and has no time for it.
            RunCancelled: The run was cancelled, or it loops and `stop_loops` is on.
        """
        run = self.run
        if self.options.stop_loops and self.is_open and (self._stopped_loop or run.looping):
            self._stopped_loop = True
            refusal = RunCancelled(f"{tool or 'the model'} was refused: its run is looping")
            refusal.step = LOOP
            raise refusal
        if run._enforce:
            needs = self.options.model_needs if tool is None else self.options.tools.get(tool, ANY_TOOL).needs
            ends = step._ends if (step := open_step(run)) else run._cutoff
            if (needs or run._cancelled or (ends is not None and run._clock.now() >= ends)) and self.is_open:
                with BudgetStep(run, values.label("tool", tool) or "model", values.duration("needs", needs) or 0):
                    pass

    def within_budget(self) -> Step:
        """An `async with` block that is interrupted when the budget of an enforced run ends, and is never reported."""
        return BudgetStep(self.run, values.label("agent", self.agent))
