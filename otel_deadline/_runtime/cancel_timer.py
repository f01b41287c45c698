"""Interrupts an `async with` block whose budget has ended.

Each enforced block has a timer. It cancels the block's task at the cutoff, where the margin begins, and again at the
deadline if cleanup is still going. As the block is left, the `CancelledError` becomes a `TimeoutError`, or a
`RunCancelled` if the timer was fired early by a cancel.

It differs from `asyncio.timeout` in three ways:

- It can move between tasks, as a generator does: `disarm` lets go of one, and `arm` takes the next.
- When nested blocks in one task share a cutoff, only the innermost cancels there, and the outer ones wait for the
  deadline. So code that catches a step's `TimeoutError` can use the margin.
- A block in a suspended async generator does not cancel the consumer. It waits until the generator runs again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from otel_deadline._runtime.causes import RunCancelled
from otel_deadline._runtime.clock import Cancel, Clock
from otel_deadline._runtime.generators import EnclosingGenerator, awaits_no_generator
from otel_deadline._runtime.tasks import is_asyncio, running_task
from otel_deadline.contract.vocabulary import SECOND

if TYPE_CHECKING:
    import asyncio

innermost: ContextVar["CancelTimer | None"] = ContextVar("otel_deadline.timer", default=None)


class CancelTimer:
    """Cancels the running task at `cutoff`, and again at `deadline`. `what` names the block in the error."""

    def __init__(
        self, what: str, clock: Clock, cutoff: int | None, deadline: int | None, generator: EnclosingGenerator | None
    ) -> None:
        self._what = what
        self._clock = clock
        self._cutoff = cutoff
        self._generator = generator
        self._due = [] if cutoff is None else [cutoff, deadline] if deadline and deadline > cutoff else [cutoff]
        self._task: asyncio.Task[Any] | None = None
        self._timer: Cancel | None = None
        self._requests = self._requests_before = 0
        self._fired = self._early = self._closed = False
        self.outer = outer = next(open_timers(innermost.get()), None)
        self._token = innermost.set(self)
        self.arm()
        self._inner = 0
        """How many inner blocks will cancel this task at our cutoff. While there are any, we wait for the deadline."""
        self._deferring_outer = None
        if outer and outer._task is self._task and cutoff and outer._cutoff and cutoff >= outer._cutoff:
            self._deferring_outer = outer
            outer._inner += 1

    def arm(self) -> None:
        """Watch the task that is running. Under another async library there is none, and nothing is interrupted."""
        self._task = running_task()
        if self._task is not None:
            self._requests_before = self._task.cancelling()
            self._schedule()

    def disarm(self) -> bool:
        """Let go of the task. Return True if we had cancelled it and nobody else had."""
        self._unschedule()
        task, requests = self._task, self._requests
        self._task, self._requests = None, 0
        return bool(task and requests and min(task.uncancel() for _ in range(requests)) <= self._requests_before)

    def close(self, error: BaseException | None) -> Exception | None:
        """Return what the block must raise in place of `error`, if that comes from this timer."""
        self._closed, self._generator = True, None
        if self._deferring_outer and not self._fired:
            self._deferring_outer._inner -= 1
        if innermost.get() is self:
            with suppress(ValueError):  # Closed from another context, which is harmless: `open_timers` skips it.
                innermost.reset(self._token)
        ours = self.disarm() and is_asyncio("CancelledError", error)
        if isinstance(error, ExceptionGroup) and self._clock.reached(self._cutoff):
            # The tasks of a group share the budget, and it is chance whether their timers fire before this one.
            ours = error.split(TimeoutError)[1] is None
        if not ours:
            return None
        if self._early:
            return RunCancelled(f"{self._what} was cancelled")
        return TimeoutError(f"{self._what} outlived its budget")

    def interrupt(self) -> None:
        """Fire now, unless it has fired. Any thread may call it."""
        if task := self._task:
            with suppress(RuntimeError):  # Its loop is closed.
                task.get_loop().call_soon_threadsafe(self._fire_early)
        else:
            self._fire_early()

    def _fire_early(self) -> None:
        if not (self._fired or self._early):
            self._early = True
            self._unschedule()
            self._due = [self._clock.now(), *self._due[1:]]
            if self._task:
                self._fire()

    def _schedule(self, at: int | None = None) -> None:
        if self._due and self._task:
            self._timer = self._clock.call_in_loop(at or self._due[0], self._fire, self._task.get_loop())

    def _unschedule(self) -> None:
        if self._timer:
            self._timer()
            self._timer = None

    def _fire(self) -> None:
        if self._task is None or self._task.done():
            return
        if self._generator and awaits_no_generator(self._task):
            # Nothing tells us when the generator goes on. Look again, less and less often in case it never does.
            now = self._clock.now()
            self._schedule(now + min(max((now - self._due[0]) // 10, SECOND // 1000), SECOND))
            return
        del self._due[0]
        if self._early or not (self._due and self._inner):
            self._fired = True
            self._requests += 1
            self._task.cancel()
            self._due = [at for at in self._due if at > self._clock.now()]
        self._schedule()


@contextmanager
def deferring_cancel(cutoff: int | None) -> Iterator[None]:
    """For code that times out by itself at `cutoff`: the task's timer waits, as it does for an inner block."""
    timer = next(open_timers(innermost.get()), None)
    if not (timer and cutoff and timer._cutoff and cutoff <= timer._cutoff and timer._task is running_task()):
        yield
        return
    timer._inner += 1
    try:
        yield
    finally:
        if not timer._clock.reached(timer._cutoff):
            timer._inner -= 1


def open_timers(timer: CancelTimer | None) -> Iterator[CancelTimer]:
    """The timers of the blocks that are still open, from this one outwards."""
    while timer is not None:
        if not timer._closed:
            yield timer
        timer = timer.outer
