"""The blocks inside a run: a step, a wait and a side effect. Each works under `with` and `async with`."""

import math
import sys
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.cancel_timer import CancelTimer
from otel_deadline._runtime.causes import BudgetExhausted, RunCancelled
from otel_deadline._runtime.generators import EnclosingGenerator
from otel_deadline._runtime.long_calls import OpenCall
from otel_deadline._runtime.values import Attributes, after, earliest
from otel_deadline.contract.vocabulary import SECOND

_innermost: ContextVar["Step | None"] = ContextVar("otel_deadline.step", default=None)


class Block:
    def __enter__(self) -> Self:
        raise NotImplementedError

    def _leave(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error)


class Step(Block):
    """One call's share of the budget. Made by `Run.step`; its time starts when it is entered."""

    _kind: str | None = "step"
    """How it is reported if it lasts long. None for an adapter's own step, which is not."""
    _call: OpenCall | None = None
    # `Run.step` sets those of these that it is given. Times are nanoseconds.
    _asked: int | None = None
    _margin: int | None = None
    _needs = 0
    _attempts = 1
    _pauses = 0
    """The client's pauses between all its attempts."""

    _open = _cleanup = False
    _ends: int | None = None
    _outer: "Step | None" = None
    _cancel_timer: CancelTimer | None = None

    def __init__(self, run: BaseRun, name: str | None, enforce: bool) -> None:
        self.name = name
        self._run = run
        self._enforce = enforce

    timeout: float | None = None
    """Seconds to give the client for one attempt, fixed on entry. None if nothing limits it."""

    @property
    def remaining(self) -> float:
        """Seconds until the step's time ends; infinite if it has no limit."""
        return math.inf if self._ends is None else max(self._ends - self._run._clock.now(), 0) / SECOND

    def streamed(self) -> None:
        """Say that a token, or another piece of the result, came. A step is not stalled while they keep coming."""
        if call := self._call:
            call.streamed_at = self._run._clock.now()

    def __enter__(self) -> Self:
        if self._open:
            raise RuntimeError(f"step {self.name!r} is already open: call run.step() again for each block")
        run, asked, pauses = self._run, self._asked, self._pauses
        now = run._clock.now()
        ends = self._ends = None if asked is None else after(now, asked)
        if self._enforce:
            limit = self._limit()
            if run._cancelled or (limit is not None and limit - now <= pauses + self._needs):
                self._admit(None if limit is None else limit - now, pauses)
            ends = self._ends = limit if ends is None else earliest(ends, limit)
            self._token = _innermost.set(self)
        self.timeout = None
        if ends is not None:
            length = ends - now
            self.timeout = (length - pauses if length > pauses else length) / self._attempts / SECOND
        self._open = True
        if self._kind:
            self._call = run._calls.begin(self._kind, self.name, asked, now)
        return self

    def _limit(self) -> int | None:
        """The latest that the step may end. One with a margin of its own is cleanup, and may use the run's margin."""
        self._outer = outer = open_step(self._run)
        self._cleanup = self._margin is not None or (outer is not None and outer._cleanup)
        if self._margin is not None and (deadline := self._run._unit.deadline) is not None:
            return earliest(deadline - self._margin, outer._ends if outer else None)
        return outer._ends if outer else self._run._cutoff

    def _admit(self, available: int | None, pauses: int) -> None:
        refusal: BudgetExhausted
        if self._run._cancelled and not self._cleanup:
            refusal = RunCancelled(f"step {self.name!r} was refused: its run is cancelled")
        elif available is not None and (available <= pauses or available < self._needs):
            needed = max(self._needs, pauses)
            needs = f"needs {needed / SECOND:g} s, and " if needed else "was refused: "
            refusal = BudgetExhausted(f"step {self.name!r} {needs}{max(available, 0) / SECOND:g} s are available")
        else:
            return
        refusal.step = self.name
        raise refusal

    def _leave(self, error: BaseException | None) -> None:
        self._open = False
        if _innermost.get() is self:
            try:  # noqa: SIM105  # `suppress` would add a tenth to the cost of a step.
                _innermost.reset(self._token)
            except ValueError:  # Left from another context. `open_step` skips closed steps.
                pass
        if call := self._call:
            self._call = None
            self._end_call(call, error)

    def _end_call(self, call: OpenCall, error: BaseException | None) -> None:
        self._run._calls.end(call, "finished" if error is None else "failed")

    async def __aenter__(self) -> Self:
        self.__enter__()
        if self._enforce:
            self._cancel_timer = CancelTimer(
                f"step {self.name!r}", self._run._clock, self._ends, None, EnclosingGenerator.of(sys._getframe(1))
            )
            if not self._cleanup:
                self._run._when_cancelled(self._cancel_timer.interrupt)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        timer, self._cancel_timer = self._cancel_timer, None
        interruption = None
        if timer:
            self._run._on_cancel.discard(timer.interrupt)
            interruption = timer.close(error)
        self._leave(interruption or error)
        if interruption:
            raise interruption from error


class BudgetStep(Step):
    """Holds an adapter's agent call to the budget. It is no call of the application's, so it is never reported."""

    _kind = None

    def __init__(self, run: BaseRun, name: str | None, needs: int = 0) -> None:
        super().__init__(run, name, run._enforce)
        self._needs = needs


def open_step(run: BaseRun) -> Step | None:
    """The innermost enforced step of this run that the calling code is in."""
    step = _innermost.get()
    while step is not None and not step._open:
        step = step._outer
    return step if step is not None and step._run is run else None


class WaitBlock(Block):
    """Time in which the run is not expected to move. Made by `Run.waiting`."""

    def __init__(self, run: BaseRun, facts: Attributes) -> None:
        self._run = run
        self._facts = facts
        self._ids: list[str] = []

    def __enter__(self) -> Self:
        self._ids.append(self._run._open_wait(self._facts))
        return self

    def _leave(self, error: BaseException | None) -> None:
        self._run._close_wait(self._ids.pop())
        if error is not None:
            self._run._interrupted_wait = self._run._clock.now(), self._facts


class Effect(Block):
    """A side effect that must not happen twice unnoticed. Made by `Run.effect`."""

    def __init__(self, run: BaseRun, key: str, idempotent: bool) -> None:
        self._run = run
        self._facts: Attributes = {"effect.key": key, "effect.idempotent": idempotent}
        self._settled = False

    def __enter__(self) -> Self:
        self._settled = False
        self._write("started")
        return self

    def settle(self, *, committed: bool) -> None:
        """Say what the destination answered, where leaving the block would not show it: a declined card, say.

        Args:
            committed: True if the effect happened, and False if it certainly did not.
        """
        self._settled = True
        self._write("committed" if committed else "absent")

    def _leave(self, error: BaseException | None) -> None:
        if error is None and not self._settled:  # After an exception nobody knows whether it happened.
            self.settle(committed=True)

    def _write(self, state: str) -> None:
        self._run._writer.write("effect", {**self._facts, "effect.state": state})
