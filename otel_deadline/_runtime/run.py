"""A run: one execution of a unit, and everything that the code inside it can say."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Unpack, overload

from otel_deadline._runtime import values
from otel_deadline._runtime.blocks import Effect, Step, Wait, open_step
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.context import Attachment
from otel_deadline._runtime.execution import Execution, Handoff
from otel_deadline._runtime.span import FINGERPRINT
from otel_deadline._runtime.terms import Stated, Terms
from otel_deadline._runtime.values import Attributes, Duration
from otel_deadline._runtime.verify import AsyncCheck, Check, Pending, run_check
from otel_deadline._runtime.writer import new_id
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, Ticket, read
from otel_deadline.contract.vocabulary import SECOND, STOP_CAUSES

_NOTHING: Any = object()


class Run(Execution):
    """What `run`, `accept` and `resume` give. Its methods may be called from any thread or task."""

    @property
    def task(self) -> str:
        return self._unit.task

    @property
    def operation_id(self) -> str:
        return self._unit.operation

    @property
    def handoff_id(self) -> str | None:
        """None for the operation's own work."""
        return self._unit.handoff

    @property
    def ticket(self) -> Ticket:
        """For `resume`, `verify` and the like. Whoever holds it can write for this unit."""
        return self._unit.ticket()

    @property
    def deadline(self) -> datetime | None:
        at = self._unit.deadline
        return None if at is None else values.to_datetime(at)

    @property
    def margin(self) -> float:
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
        """Give one call at most `timeout`, or refuse it with `BudgetExhausted` if less than `needs` is available.

        For a client that retries by itself, `step.timeout` is the time divided among `attempts`, less a `backoff`
        between each two. A step that states its own `margin` may use the run's, even after a cancel: that is cleanup.
        """
        if not values.count("attempts", attempts):
            raise ValueError("attempts must be at least 1")
        return Step(
            self,
            values.label("name", name),
            timeout=values.duration("timeout", timeout),
            needs=values.duration("needs", needs) or 0,
            margin=values.duration("margin", margin),
            attempts=attempts,
            backoff=values.duration("backoff", backoff) or 0,
            enforce=self._enforce if enforce is None else enforce,
        )

    def progress(
        self,
        state: object = _NOTHING,
        *,
        done: float | None = None,
        total: float | None = None,
        estimate: Duration | None = None,
    ) -> bool:
        """Report the state that the work has reached, and return whether it is new. Only a keyed digest leaves.

        `done` of `total` restates the estimate from the observed rate; `estimate` states the work left outright.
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
        if fingerprint:
            self._span.stamp = {**self._span.stamp, FINGERPRINT: fingerprint}
        return self._progress.report(fingerprint, stated, done, total)

    def delegate(
        self,
        task: str,
        *,
        expect: str | None,
        accept_within: Duration | None = None,
        replaces: Handoff | Carrier | str = None,
        **terms: Unpack[Stated],
    ) -> Handoff:
        """Hand part of the work to someone else, who passes `handoff.ticket` to `accept`.

        A retry names the handoff that it `replaces`: the handoff itself, its ticket or its ID.
        """
        checked = Terms.check(task, expect, terms)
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
    ) -> Wait:
        """A block in which the run waits for a dependency or, staying in the process, for an `approval`."""
        return Wait(self, self._wait("approval" if approval else "dependency", name, until, owner, resume_ref))

    def pause(
        self,
        name: str | None = None,
        *,
        owner: str | None = None,
        until: datetime | Duration | None = None,
        resume_ref: object = None,
    ) -> Ticket:
        """Open an approval, and return the ticket to `resume` with. Call it for each approval, then leave the block."""
        self._writer.write("waiting", {"wait.id": new_id(8), **self._wait("approval", name, until, owner, resume_ref)})
        self.stop("approval_required")
        return self.ticket

    def _wait(
        self, kind: str, name: str | None, until: datetime | Duration | None, owner: str | None, resume_ref: object
    ) -> Attributes:
        return {
            "wait.kind": kind,
            "wait.name": values.label("name", name),
            "wait.owner": values.label("owner", owner),
            "wait.until": values.rfc3339(values.due("until", until, self._clock.now())),
            "wait.resume_ref": None if resume_ref is None else digest(self._key, b"resume", resume_ref),
        }

    def effect(self, key: object, *, idempotent: bool = False) -> Effect:
        """A block that commits a side effect. An exception leaves it unsettled, for `reconcile`."""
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
        """Say why the loop ended. It is written when the block is left; of several causes, the strongest."""
        stop = Stop(
            values.choice("cause", cause, STOP_CAUSES),
            values.label("condition", condition),
            values.count("steps", steps),
            values.count("limit", limit),
            values.count("done_at", done_at),
        )
        with self._writer.lock:
            if self._stop is None or stop.weakness <= self._stop.weakness:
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
        """Return whether the check passed, or None if it raised or timed out. With an async check, await this."""
        return run_check(check, source, timeout, self._writer, self._key)

    @contextmanager
    def use(self) -> Iterator["Run"]:
        """Make the run current for a block, without ending it."""
        attachment = Attachment(self, self._span.context_for(self))
        try:
            yield self
        finally:
            attachment.undo()

    def __repr__(self) -> str:
        return f"<Run {self.task!r} operation_id={self.operation_id} handoff_id={self.handoff_id}>"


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
