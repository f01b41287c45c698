"""One thread that looks at the open runs of the process, so that it works while an event loop is blocked.

Each run says when it next needs a look. The thread sleeps until the earliest such time, goes through all the runs, and
then rests for long enough to keep its share of a CPU near `_CPU_SHARE`. It ends when no run is open. Waking costs
more than looking, so runs with nothing to follow up are looked at early, and then fall due together.

If it finds that the whole process has not run for over a minute, it tells the runs, lest that look like a hang.
"""

import math
import queue
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from otel_deadline._export import lifecycle
from otel_deadline._guard import contain
from otel_deadline._runtime.stacks import Stacks
from otel_deadline.contract.vocabulary import SECOND

_CPU_SHARE = 0.01
_LONGEST_REST = 2.0
_LONGEST_SLEEP = 10 * SECOND
_EARLY = 8 * SECOND
_SUSPENDED_AFTER = 60 * SECOND
_USUAL_AFTER = 20
_MOST_TOOLS = 1000


class Watched(Protocol):
    def time_until_due(self) -> float: ...
    def is_quiet(self) -> bool: ...
    def look(self, stacks: Stacks) -> None: ...
    def preview(self, until: int, stacks: Stacks, backend: object) -> None: ...
    def forget(self) -> None: ...
    def was_suspended(self, length: int) -> None: ...


class Watcher:
    """The open runs on one kind of clock. This base class has no thread: a fake clock calls `look` as it moves."""

    sees_real_time = False

    def __init__(self) -> None:
        self._runs: set[weakref.ref[Watched]] = set()
        self._tools: dict[str, tuple[int, int]] = {}
        """By a tool's name, how many of its calls have ended, and the longest."""

    def add(self, run: Watched) -> None:
        self._runs.add(weakref.ref(run, self._runs.discard))

    def remove(self, run: Watched) -> None:
        self._runs.discard(weakref.ref(run))

    def runs(self) -> Iterator[Watched]:
        return filter(None, [ref() for ref in self._runs.copy()])

    def wake_within(self, delay: int) -> None:
        """See that there is a look after this many nanoseconds."""

    def look(self) -> float:
        """Let each run that is due report, and return the nanoseconds until the next is."""
        stacks, soonest = Stacks(), math.inf
        for run in self.runs():
            if (delay := run.time_until_due()) <= 0 or (delay < _EARLY and run.is_quiet()):
                try:
                    run.look(stacks)
                except Exception as error:
                    contain("report a long call", error)
                delay = run.time_until_due()
            if delay < soonest:
                soonest = delay
        return soonest

    def note_tool(self, name: str, took: int) -> None:
        calls, longest = self._tools.get(name, (0, 0))
        if calls or len(self._tools) < _MOST_TOOLS:
            self._tools[name] = calls + 1, max(longest, took)

    def longest_call(self, name: str) -> int | None:
        """The longest call of that tool so far, once there have been enough to go by."""
        calls, longest = self._tools.get(name, (0, 0))
        return longest if calls >= _USUAL_AFTER else None


class _Times(NamedTuple):
    monotonic: int
    wall: int
    cpu: int

    @classmethod
    def now(cls) -> "_Times":
        return cls(time.monotonic_ns(), time.time_ns(), time.process_time_ns())

    def suspended_since(self, before: "_Times") -> int | None:
        """For how long the process did not run since `before`, by the runs' clocks. None if it kept running."""
        passed = self.monotonic - before.monotonic
        # A stopped process uses no CPU, unlike one in which a thread has kept the interpreter's lock.
        if passed > _LONGEST_SLEEP + _SUSPENDED_AFTER and self.cpu - before.cpu < passed // 4:
            return passed
        # While a machine sleeps, only its wall clock goes on.
        return 0 if self.wall - before.wall - passed > _SUSPENDED_AFTER else None


class ThreadWatcher(Watcher):
    sees_real_time = True

    def __init__(self) -> None:
        super().__init__()
        self._reset()
        lifecycle.after_fork.append(self._after_fork)
        lifecycle.after_sleep.append(self._after_sleep)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._nudges: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._wakes_at: float = math.inf
        self._is_running = False

    def _after_fork(self) -> None:
        """The parent goes on reporting its own calls. The child reports only those that it begins."""
        self._reset()
        for run in self.runs():
            run.forget()

    def _after_sleep(self) -> None:
        if self._is_running:
            self.wake_within(0)

    def wake_within(self, delay: int) -> None:
        if (at := time.monotonic_ns() + delay) >= self._wakes_at:
            return
        with self._lock:
            self._wakes_at = min(at, self._wakes_at)
            if self._is_running:
                self._nudges.put(None)
                return
            self._is_running = True
        try:
            threading.Thread(target=self._watch, name="otel-deadline-watcher", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            self._is_running, self._wakes_at = False, math.inf

    def _watch(self) -> None:
        before, rests_until = _Times.now(), 0.0
        while True:
            while (left := max(self._wakes_at, rests_until) - time.monotonic_ns()) > 0:
                with suppress(queue.Empty):
                    self._nudges.get(timeout=left / SECOND)
            with self._lock:
                self._wakes_at = math.inf  # Before the test, so that a run which is added after it starts a thread.
                if not self._runs:
                    self._is_running = False
                    return
            now = _Times.now()
            if (length := now.suspended_since(before)) is not None:
                for run in self.runs():
                    run.was_suspended(length)
            before, began = now, time.thread_time()
            due = min(self.look(), _LONGEST_SLEEP) + time.monotonic_ns()
            with self._lock:
                self._wakes_at = min(due, self._wakes_at)
            rest = min((time.thread_time() - began) / _CPU_SHARE, _LONGEST_REST)
            rests_until = time.monotonic_ns() + rest * SECOND
