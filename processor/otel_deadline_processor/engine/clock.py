"""The stage's own clock, which a step of the system clock does not move."""

import logging
import time
from collections.abc import Callable

from otel_deadline.contract.vocabulary import SECOND

_log = logging.getLogger(__name__)

_DRIFT = 2 * SECOND


class StageClock:
    """Starts at the time `wall`, and runs on the monotonic clock. All times are nanoseconds.

    It follows the wall clock's drift at once, and a step only once that has lasted for `patience`.
    """

    def __init__(self, wall: int, patience: int, monotonic: Callable[[], int] = time.monotonic_ns) -> None:
        self.monotonic = monotonic
        self.step = 0
        """How far the wall clock is ahead of this one."""
        self._offset = wall - monotonic()
        self._patience = patience
        self._stepped_at: int | None = None

    def now(self) -> int:
        return self.monotonic() + self._offset

    def arrival(self) -> int:
        """A receipt's arrival time: the later of this clock and the wall clock, so a step causes no `clock_skew`."""
        return self.now() + max(self.step, 0)

    def compare(self, read_wall: Callable[[], int]) -> None:
        """Read the wall clock with `read_wall`, and follow it or note its step."""
        before = self.now()
        wall = read_wall()
        self.step = wall - min(max(wall, before), self.now())  # Time spent reading the clock is not a step.
        if abs(self.step) > _DRIFT:
            if self._stepped_at is None:
                self._stepped_at = self.monotonic()
                _log.warning("the system clock stepped by %+.0f s; timers will follow if it stays", self.step / SECOND)
            if self.monotonic() - self._stepped_at < self._patience:
                return
        self._offset += self.step
        self.step, self._stepped_at = 0, None
