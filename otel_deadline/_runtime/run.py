"""A run: one execution of a unit, and everything that the code inside it can say."""

import math
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, TypeVar, Unpack, overload

from otel_deadline._runtime import values
from otel_deadline._runtime.base_run import BaseRun, Handoff
from otel_deadline._runtime.blocks import Effect, Step, WaitBlock, open_step
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.context import Attachment, innermost, still_open
from otel_deadline._runtime.terms import CheckedTerms, TermArguments
from otel_deadline._runtime.tool_calls import ToolStep
from otel_deadline._runtime.values import Duration
from otel_deadline._runtime.verify import AsyncCheck, Check, Pending, run_check
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, Ticket, read
from otel_deadline.contract.vocabulary import SECOND, STOP_CAUSES

_NOTHING: Any = object()
_Step = TypeVar("_Step", bound=Step)


class Run(BaseRun):
    """What `run`, `accept` and `resume` give. Its methods may be called from any thread or task."""

    @property
    def task(self) -> str:
        """The kind of work, as given to `run` or `delegate`."""
        return self._unit.task

    @property
    def operation_id(self) -> str:
        """The ID that a run shares with its handoffs and resumes."""
        return self._unit.operation

    @property
    def handoff_id(self) -> str | None:
        """None for the operation's own work."""
        return self._unit.handoff

    @property
    def ticket(self) -> Ticket:
        """For `resume`, `verify` and the like. Whoever holds it can write for this unit."""
        self._ticket = self._ticket or self._unit.ticket()
        return self._ticket.copy()

    @property
    def deadline(self) -> datetime | None:
        """When the result is due, in UTC, or None."""
        at = self._unit.deadline
        return None if at is None else values.to_datetime(at)

    @property
    def margin(self) -> float:
        """Seconds before the deadline that are kept for cleanup and the check."""
        return self._unit.margin / SECOND

    @property
    def remaining(self) -> float:
        """Seconds until the deadline, margin included: never negative, and infinite if there is none."""
        return self._until(self._unit.deadline)

    @property
    def available(self) -> float:
        """Seconds that the calling code may still spend: until the margin begins, or its step ends."""
        step = open_step(self)
        return self._until(step._ends if step else self._cutoff)

    @property
    def enforce(self) -> bool:
        """False if the run only observes."""
        return self._enforce

    @property
    def cancelled(self) -> bool:
        """Whether this run, or one that it is inline in, was cancelled or timed out. Threads should poll it."""
        return self._cancelled

    @property
    def looping(self) -> bool:
        """Whether the run is going round in circles, by the same rules as the verdict `stalled` / `looping`."""
        return self._progress.is_looping()

    def _until(self, at: int | None) -> float:
        return math.inf if at is None else max(at - self._clock.now(), 0) / SECOND

    def step(
        self,
        name: str,
        *,
        timeout: Duration | None = None,
        needs: Duration | None = None,
        attempts: int = 1,
        backoff: Duration = 0,
        margin: Duration | None = None,
        enforce: bool | None = None,
    ) -> Step:
        """A block that gives one call its share of the budget. Pass `step.timeout` to the client.

        Args:
            name: Names the step in errors, and in the stop if it is refused.
            timeout: The most that it may take. It gets less if less is available. Within it, the run is not stalled.
            needs: Refuse the step if less time than this is available.
            attempts: How many tries the client makes by itself. `step.timeout` is the time for one of them.
            backoff: The client's pause between two tries.
            margin: Makes it a cleanup step, which may run until this long before the deadline, even after a cancel.
            enforce: False to refuse, shorten and interrupt nothing. By default, as the run.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
            BudgetExhausted: On entry, if it cannot fit. It is a `RunCancelled` if the run was cancelled.
            TimeoutError: From `async with`, if its time ran out.
        """
        return self._step(Step, name, timeout, needs, attempts, backoff, margin, enforce)

    def tool(
        self,
        name: str,
        arguments: object = None,
        *,
        timeout: Duration | None = None,
        needs: Duration | None = None,
        attempts: int = 1,
        backoff: Duration = 0,
        margin: Duration | None = None,
        enforce: bool | None = None,
    ) -> ToolStep:
        """A step whose arguments and result are progress, so that a loop shows within a few calls.

        Set `result` on the block. An exception counts as the result, and goes on to the caller.

        Args:
            name: The tool's name. It leaves the process, so never pass one that a model made up.
            arguments: Any value. Only a keyed digest of it and of the result leaves the process.
            timeout, needs, attempts, backoff, margin, enforce: As for `step`.

        Raises:
            TypeError, ValueError, BudgetExhausted, TimeoutError: As for `step`.
        """
        step = self._step(ToolStep, name, timeout, needs, attempts, backoff, margin, enforce)
        step._arguments = arguments
        self._own_tool_calls += 1
        self._own_reports += 1
        self._observed = None
        return step

    def _step(
        self,
        kind: type[_Step],
        name: str,
        timeout: Duration | None,
        needs: Duration | None,
        attempts: int,
        backoff: Duration,
        margin: Duration | None,
        enforce: bool | None,
    ) -> _Step:
        if not (type(attempts) is int and attempts == 1) and not values.count("attempts", attempts):
            raise ValueError("attempts must be at least 1")
        step = kind(self, values.label("name", name), self._enforce if enforce is None else enforce)
        if timeout is not None:
            step._asked = values.duration("timeout", timeout)
        if needs is not None:
            step._needs = values.duration("needs", needs) or 0
        if margin is not None:
            step._margin = values.duration("margin", margin)
        if attempts != 1 or type(backoff) is not int or backoff:
            step._attempts, step._pauses = attempts, (values.duration("backoff", backoff) or 0) * (attempts - 1)
        return step

    def progress(
        self,
        state: object = _NOTHING,
        *,
        done: float | None = None,
        total: float | None = None,
        estimate: Duration | None = None,
    ) -> bool:
        """Report the state that the work has reached, and return whether it is new.

        Args:
            state: Any value that differs when the work has moved on. Only a keyed digest of it leaves the process.
            done: How many items are finished.
            total: How many there are. With `done`, it gives a new estimate from the rate so far.
            estimate: The work that is left, if you know it.

        Raises:
            TypeError: Nothing is given, `total` comes without `done`, or an argument is of the wrong type.
            ValueError: A number is negative.
        """
        done = None if done is None else values.amount("done", done)
        total = None if total is None else values.amount("total", total)
        stated = values.duration("estimate", estimate)
        if done is None and total is not None:
            raise TypeError("total needs done")
        fingerprint = None
        if done is not None:
            fingerprint = digest(self._key, b"done", f"{done}/{total}" if state is _NOTHING else (done, total, state))
        elif state is not _NOTHING:
            fingerprint = digest(self._key, b"progress", state)
        elif stated is None:
            raise TypeError("progress needs a state, done or estimate")
        is_new = self._record_progress(fingerprint, stated, done, total)
        if fingerprint:
            self._own_reports += 1
            self._own_report_repeats, self._observed = not is_new, None
        return is_new

    def delegate(
        self,
        task: str,
        *,
        expect: str | None,
        accept_within: Duration | None = None,
        replaces: Handoff | Carrier | str = None,
        **terms: Unpack[TermArguments],
    ) -> Handoff:
        """Hand part of the work to someone else, who passes `handoff.ticket` to `accept`.

        Args:
            task: The kind of work.
            expect: A label for what must exist at its end, or None if there is nothing to check.
            accept_within: How soon it must be accepted, before it is called an orphan.
            replaces: The handoff that this one retries: itself, its ticket or its ID.
            **terms: As for `run`. The deadline is never later than this run's.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
        """
        checked = CheckedTerms.check(task, expect, terms)
        window = values.seconds(values.duration("accept_within", accept_within))
        replaced = _handoff_id(replaces)
        with self._writer.lock:
            handoff = Handoff(self, self._delegate(checked, {"accept_within": window, "handoff.replaces": replaced}))
            self._handoffs.pop(replaced or "", None)
            self._handoffs[handoff.id] = None
        return handoff

    def waiting(
        self,
        name: str | None = None,
        *,
        until: datetime | Duration | None = None,
        owner: str | None = None,
        resume_ref: object = None,
        approval: bool = False,
    ) -> WaitBlock:
        """A block in which the run is not expected to make progress.

        Args:
            name: What it waits for.
            until: When the answer is due: an instant, or a time from now.
            owner: Who must decide an approval.
            resume_ref: Whatever lets the work go on. Only a digest is sent.
            approval: True if it waits for a person's decision, and stays in the process meanwhile.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
        """
        return WaitBlock(
            self, self._wait_facts("approval" if approval else "dependency", name, until, owner, resume_ref)
        )

    def pause(
        self,
        name: str | None = None,
        *,
        owner: str | None = None,
        until: datetime | Duration | None = None,
        resume_ref: object = None,
    ) -> Ticket:
        """Open an approval, and return the ticket to `resume` with. Call it for each approval, then leave the block.

        Args:
            name: What is to be approved.
            owner: Who must decide.
            until: When the decision is due: an instant, or a time from now.
            resume_ref: Where the paused work is kept. Only a digest is sent.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
        """
        facts = self._wait_facts("approval", name, until, owner, resume_ref)
        self._open_wait(facts)
        self.stop("approval_required")
        return self.ticket

    def effect(self, key: object, *, idempotent: bool = False) -> Effect:
        """A block that commits a side effect. An exception leaves it unsettled, for `reconcile`.

        Args:
            key: The effect's idempotency key. Only a digest is sent.
            idempotent: True if doing it twice is harmless.
        """
        return Effect(self, digest(self._key, b"effect", key), bool(idempotent))

    def stop(
        self,
        cause: str,
        *,
        condition: str | None = None,
        steps: int | None = None,
        limit: int | None = None,
        done_at: int | None = None,
    ) -> None:
        """Say why the loop ended. It is written when the block is left, and of several causes the strongest counts.

        If you state a finish and an exception then leaves the block, the exception decides.

        Args:
            cause: A stop cause, such as "done_tool" or "step_limit".
            condition: The name of the limit, tool or rule that ended the loop.
            steps: The steps that were taken.
            limit: The steps that were allowed.
            done_at: The step that called the done tool.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
        """
        stop = Stop(
            values.choice("cause", cause, STOP_CAUSES),
            values.label("condition", condition),
            values.count("steps", steps),
            values.count("limit", limit),
            values.count("done_at", done_at),
        )
        with self._writer.lock:
            if self._stop is None or stop.rank <= self._stop.rank:
                self._stop = stop

    @overload
    def verify(  # type: ignore[overload-overlap]
        self, check: AsyncCheck, *, source: str | None = None, timeout: Duration | None = None
    ) -> Pending: ...
    @overload
    def verify(self, check: Check, *, source: str | None = None, timeout: Duration | None = None) -> bool | None: ...
    def verify(
        self, check: AsyncCheck | Check, *, source: str | None = None, timeout: Duration | None = None
    ) -> Pending | bool | None:
        """Check the outcome. Return whether it passed, or None if the check raised or timed out.

        Args:
            check: A boolean, an `Outcome`, or a function that returns one. If it is async, await this method.
            source: Who was asked: "destination", "human" or, by default, "validator".
            timeout: How long the check may take.

        Raises:
            TypeError, ValueError: An argument is of the wrong type, or out of range.
        """
        return run_check(check, source, timeout, self._writer, self._key, self._progress.report_passed_check)

    def use(self) -> AbstractContextManager["Run"]:
        """Make the run current for a block, without ending it."""
        return _Use(self)

    def __repr__(self) -> str:
        return f"<Run {self.task!r} operation_id={self.operation_id} handoff_id={self.handoff_id}>"


class _Use:
    def __init__(self, run: Run) -> None:
        self._run = run

    def __enter__(self) -> Run:
        self._attachment = Attachment(self._run, self._run._span.context_for(self._run))
        return self._run

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._attachment.undo()


def current() -> Run | None:
    """The run that the calling code is part of, or None. A run that has ended is never current."""
    run: Run | None = still_open(innermost())
    return run


def _handoff_id(replaces: Handoff | Carrier | str) -> str | None:
    if replaces is None:
        return None
    if isinstance(replaces, Handoff):
        return replaces.id
    if not isinstance(replaces, str):
        unit = read(replaces)
        return unit.handoff if unit else None
    if len(replaces) != 16 or replaces.strip("0123456789abcdef"):
        raise ValueError("replaces must be a handoff, its ticket or its ID")
    return replaces
