"""Interrupts an `async with` block whose budget has ended."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from otel_deadline._clock import Cancel, Clock

innermost: ContextVar["Alarm | None"] = ContextVar("otel_deadline.alarm", default=None)


class Alarm:
    """Cancels the task at `cutoff`, and at `deadline` again if its cleanup is still going.

    Unlike `asyncio.timeout` it can move between tasks, as a generator does, and it gives way to an alarm inside it
    that rings at the same moment: that block raises `TimeoutError`, and the code around it gets the margin.
    """

    def __init__(self, clock: Clock, cutoff: int | None, deadline: int | None = None) -> None:
        self.rang = False
        self._clock = clock
        self._cutoff = cutoff
        self._deadline = deadline if cutoff is not None and deadline is not None and deadline > cutoff else None
        self._due = [at for at in (cutoff, self._deadline) if at is not None]
        self._task: asyncio.Task[Any] | None = None
        self._timer: Cancel | None = None
        self._requests = self._requests_before = self._covered = 0
        self._interrupted = self._early = self._closed = False
        self.outer = outer = next(open_alarms(innermost.get()), None)
        self._token = innermost.set(self)
        self.arm()
        self._covers = None
        if outer and outer._task is self._task and cutoff and outer._cutoff and cutoff >= outer._cutoff:
            self._covers = outer
            outer._covered += 1

    def arm(self) -> None:
        """Watch the task that is running."""
        with suppress(RuntimeError):  # Under another async library the budget is observed, not enforced.
            self._task = asyncio.current_task()
        if self._task is not None:
            self._requests_before = self._task.cancelling()
            self._schedule()
            if self._interrupted:
                self.interrupt()

    def disarm(self) -> bool:
        """Let go of the task, and return whether we alone were cancelling it."""
        task, requests = self._task, self._requests
        self._task, self._requests = None, 0
        if self._timer:
            self._timer()
            self._timer = None
        if task is None or not requests:
            return False
        return min(task.uncancel() for _ in range(requests)) <= self._requests_before

    def close(self, error: BaseException | None) -> bool:
        """Return whether `error` is our own cancellation, which must not travel beyond the block."""
        self._closed = True
        if self._covers and not self.rang:
            self._covers._covered -= 1
        if innermost.get() is self:
            with suppress(ValueError):  # Closed from another context, where `open_alarms` passes over it.
                innermost.reset(self._token)
        return self.disarm() and isinstance(error, asyncio.CancelledError)

    def interrupt(self) -> None:
        """Ring early, from any thread."""
        self._interrupted = True
        if task := self._task:
            with suppress(RuntimeError):  # Its loop is closed.
                task.get_loop().call_soon_threadsafe(self._ring_early)

    def expired(self) -> bool:
        """Whether a cancellation that passes through this block comes from the end of a budget."""
        return any(alarm.rang and not alarm._early for alarm in (self, *open_alarms(self.outer)))

    def _ring_early(self) -> None:
        if self._task and not self.rang:
            self._early = True
            self._ring()

    def _schedule(self) -> None:
        if self._due and self._task:
            self._timer = self._clock.call_in_loop(self._due[0], self._fall_due, self._task.get_loop())

    def _fall_due(self) -> None:
        self._due.pop(0)
        gives_way = bool(self._due and self._covered)
        while self._due and self._due[0] <= self._clock.now() and not gives_way:
            self._due.pop(0)
        if not gives_way:
            self._ring()
        self._schedule()

    def _ring(self) -> None:
        if self._task is not None:
            self.rang = True
            self._requests += 1
            self._task.cancel()


def open_alarms(alarm: Alarm | None) -> Iterator[Alarm]:
    """From this one outwards."""
    while alarm is not None:
        if not alarm._closed:
            yield alarm
        alarm = alarm.outer
