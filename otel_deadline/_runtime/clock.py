"""The SDK's source of time and timers. `otel_deadline.testing` replaces it with a fake one."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_deadline._runtime.watcher import ThreadWatcher, Watcher
from otel_deadline.contract.vocabulary import SECOND

if TYPE_CHECKING:
    import asyncio

Cancel = Callable[[], object]


class Clock:
    """Unix nanoseconds that advance monotonically: the wall clock is read once, so a step of it moves no budget."""

    watcher: Watcher = ThreadWatcher()
    is_real = True

    def __init__(self) -> None:
        # A thread switch between the two readings makes the offset too small, so take the larger of two tries.
        self._offset = max(time.time_ns() - time.monotonic_ns(), time.time_ns() - time.monotonic_ns())

    def now(self) -> int:
        return time.monotonic_ns() + self._offset

    def reached(self, at: int | None) -> bool:
        """Whether a timer for that instant may have fired: event loops round to the millisecond."""
        return at is not None and self.now() >= at - SECOND // 500

    def call_in_loop(self, at: int, callback: Callable[[], None], loop: "asyncio.AbstractEventLoop") -> Cancel:
        return loop.call_later((at - self.now()) / SECOND, callback).cancel

    def call_in_thread(self, at: int, callback: Callable[[], None]) -> Cancel:
        timer = threading.Timer(min((at - self.now()) / SECOND, threading.TIMEOUT_MAX), callback)
        timer.name, timer.daemon = "otel-deadline-timer", True
        timer.start()
        return timer.cancel
