"""Work left, from the rate observed so far."""

import math

_ENOUGH = 0.1
"""The share of the job that a lone report must cover to be taken as a rate."""
_CAUTION = 1.0
"""Standard errors taken off the pace, so that a slow patch in a bursty job is not called a miss."""


class Pace:
    """Mean working time for an item, with its uncertainty. Times are nanoseconds of work since the run began."""

    def __init__(self, fresh: bool) -> None:
        self._fresh = fresh
        self._last: tuple[int, float] | None = None
        self._forget()

    def _forget(self) -> None:
        self._reports = 0
        self._time = self._items = self._time_squared = self._product = self._items_squared = 0.0

    def work_left(self, worked: int, done: float, total: float | None) -> float | None:
        last = self._last
        if last is None or done < last[1]:
            # The time before the first report may have gone on planning, and its items to an earlier execution.
            self._last = worked, done
            self._forget()
            if last is None and self._fresh and total and done >= total * _ENOUGH:
                return max(total - done, 0) * worked / done
        elif done > last[1]:
            time, items = worked - last[0], done - last[1]
            self._last = worked, done
            self._reports += 1
            self._time += time
            self._items += items
            self._time_squared += time * time
            self._product += time * items
            self._items_squared += items * items
        if total is None:
            return None
        if done >= total:
            return 0
        if not self._reports or (self._reports < 3 and self._items < total * _ENOUGH):
            return None
        pace = self._time / self._items
        scatter = max(self._time_squared - 2 * pace * self._product + pace * pace * self._items_squared, 0)
        error = math.sqrt(scatter * self._reports / max(self._reports - 1, 1)) / self._items
        return (total - done) * max(pace - _CAUTION * error, 0)
