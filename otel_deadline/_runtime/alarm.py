"""Interrupts an `async with` block whose budget has ended."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from otel_deadline._runtime.causes import RunCancelled
from otel_deadline._runtime.clock import Cancel, Clock
from otel_deadline._runtime.host import Host, awaits_no_generator, running_task
from otel_deadline.contract.vocabulary import SECOND

innermost: ContextVar["Alarm | None"] = ContextVar("otel_deadline.alarm", default=None)


class Alarm:
    """Cancels the task at `cutoff`, and again at `deadline` if its cleanup is still going.

    Unlike `asyncio.timeout` it can move between tasks, as a generator does, and it gives way to an alarm inside it
    that rings at the same moment: that block raises `TimeoutError`, and the code around it gets the margin.
    """

    def __init__(self, what: str, clock: Clock, cutoff: int | None, deadline: int | None, host: Host | None) -> None:
        self._what = what
        self._clock = clock
        self._cutoff = cutoff
        self._host = host
        self._due = [] if cutoff is None else [cutoff, deadline] if deadline and deadline > cutoff else [cutoff]
        self._task: asyncio.Task[Any] | None = None
        self._timer: Cancel | None = None
        self._requests = self._requests_before = 0
        self._rang = self._early = self._closed = False
        self.outer = outer = next(open_alarms(innermost.get()), None)
        self._token = innermost.set(self)
        self.arm()
        self._inner = 0
        """How many alarms inside this one, in the same task, ring no sooner."""
        self._covers = None
        if outer and outer._task is self._task and cutoff and outer._cutoff and cutoff >= outer._cutoff:
            self._covers = outer
            outer._inner += 1

    def arm(self) -> None:
        """Watch the task that is running. Under another async library there is none, and nothing is interrupted."""
        self._task = running_task()
        if self._task is not None:
            self._requests_before = self._task.cancelling()
            self._schedule()

    def disarm(self) -> bool:
        """Let go of the task, and return whether we alone were cancelling it."""
        self._unschedule()
        task, requests = self._task, self._requests
        self._task, self._requests = None, 0
        return bool(task and requests and min(task.uncancel() for _ in range(requests)) <= self._requests_before)

    def close(self, error: BaseException | None) -> Exception | None:
        """Return what the block must raise in place of `error`, if that comes from this alarm."""
        self._closed, self._host = True, None
        if self._covers and not self._rang:
            self._covers._inner -= 1
        if innermost.get() is self:
            with suppress(ValueError):  # Closed from another context, where `open_alarms` passes over it.
                innermost.reset(self._token)
        ours = self.disarm() and isinstance(error, asyncio.CancelledError)
        if isinstance(error, ExceptionGroup) and self._clock.reached(self._cutoff):
            # The tasks of a group share the budget, and it is chance whether their alarms ring before this one.
            ours = error.split(TimeoutError)[1] is None
        if not ours:
            return None
        if self._early:
            return RunCancelled(f"{self._what} was cancelled")
        return TimeoutError(f"{self._what} outlived its budget")

    def interrupt(self) -> None:
        """Ring now, unless it has rung. Any thread may call it."""
        if task := self._task:
            with suppress(RuntimeError):  # Its loop is closed.
                task.get_loop().call_soon_threadsafe(self._bring_forward)
        else:
            self._bring_forward()

    def _bring_forward(self) -> None:
        if not (self._rang or self._early):
            self._early = True
            self._unschedule()
            self._due = [self._clock.now(), *self._due[1:]]
            if self._task:
                self._fall_due()

    def _schedule(self, at: int | None = None) -> None:
        if self._due and self._task:
            self._timer = self._clock.call_in_loop(at or self._due[0], self._fall_due, self._task.get_loop())

    def _unschedule(self) -> None:
        if self._timer:
            self._timer()
            self._timer = None

    def _fall_due(self) -> None:
        if self._task is None or self._task.done():
            return
        if self._host and awaits_no_generator(self._task):
            # Nothing tells us when the generator goes on. Look again, less and less often in case it never does.
            now = self._clock.now()
            self._schedule(now + min(max((now - self._due[0]) // 10, SECOND // 1000), SECOND))
            return
        del self._due[0]
        if self._early or not (self._due and self._inner):
            self._rang = True
            self._requests += 1
            self._task.cancel()
            self._due = [at for at in self._due if at > self._clock.now()]
        self._schedule()


@contextmanager
def giving_way(cutoff: int | None) -> Iterator[None]:
    """For a block that a timer of its own ends at `cutoff`: this task's alarm gives way to that, as to an inner one."""
    alarm = next(open_alarms(innermost.get()), None)
    if not (alarm and cutoff and alarm._cutoff and cutoff <= alarm._cutoff and alarm._task is running_task()):
        yield
        return
    alarm._inner += 1
    try:
        yield
    finally:
        if not alarm._clock.reached(alarm._cutoff):
            alarm._inner -= 1


def open_alarms(alarm: Alarm | None) -> Iterator[Alarm]:
    """From this one outwards."""
    while alarm is not None:
        if not alarm._closed:
            yield alarm
        alarm = alarm.outer
