"""Estimates the work that is left from reports of `done` out of `total`.

Each report gives a pace: the time per item since the report before. The estimate is the items left times the mean pace
or, if items are clearly getting slower or faster, the pace that a fitted line predicts. Some standard errors are taken
off, so that a slow patch in a bursty job raises no false warning. benchmarks/risk.py measures the result.
"""

import math

_ENOUGH = 0.1
"""The share of the job that fewer than `_FEW` reports must cover to be taken as a rate."""
_FEW = 3
_CAUTION = 2.0
"""Standard errors taken off the pace."""
_TREND_AFTER = 10
"""How many reports it takes before a trend is considered."""
_TREND_ERRORS = 6.0
"""Standard errors by which a slope must differ from zero. Many, since a cluster of slow items looks like a trend."""


class _Fit:
    """A running least-squares line through the time that an item takes, against the items done."""

    def __init__(self) -> None:
        self.reports = 0
        self.items = 0.0
        self._mean_place = self._mean_pace = self._places = self._paces = self._both = 0.0

    def add(self, place: float, items: float, pace: float) -> None:
        self.reports += 1
        self.items += items
        off_place, off_pace = place - self._mean_place, pace - self._mean_pace
        self._mean_place += off_place * items / self.items
        self._mean_pace += off_pace * items / self.items
        self._places += items * off_place * (place - self._mean_place)
        self._paces += items * off_pace * (pace - self._mean_pace)
        self._both += items * off_place * (pace - self._mean_pace)

    def pace(self, done: float, total: float) -> float:
        """A cautious time for each of the items that are left."""
        variance = max(self._paces, 0) / max(self.reports - 1, 1)
        pace = self._mean_pace - self._allowance(variance / self.items)
        if self.reports >= _TREND_AFTER and self._places > 0:
            slope = self._both / self._places
            variance = max(self._paces - slope * self._both, 0) / (self.reports - 2)
            if slope * slope * self._places > _TREND_ERRORS**2 * variance:
                # A trend is trusted for no further ahead than it has been watched.
                reach = done + min(total - done, self.items) / 2 - self._mean_place
                allowance = self._allowance(variance * (1 / self.items + reach * reach / self._places))
                pace = self._mean_pace + slope * reach - allowance
        return max(pace, 0)

    def _allowance(self, variance: float) -> float:
        return _CAUTION * (1 + _FEW / self.reports) * math.sqrt(variance)


class Pace:
    """Times are nanoseconds of work since the execution began."""

    _fit: _Fit
    """Set by the first report with a count."""

    def __init__(self, fresh: bool) -> None:
        self._fresh = fresh
        self.begins_after = 0
        """When progress without a count was last reported, such as a plan. Work on the items is timed from then."""
        self._last: tuple[int, float] | None = None

    def work_left(self, worked: int, done: float, total: float | None) -> float | None:
        last = self._last
        if last is None or done < last[1]:
            # The time before a first report may have gone on planning, and its items to an earlier execution.
            self._last, self._fit = (worked, done), _Fit()
            if last is None and self._fresh and total and done >= total * _ENOUGH:
                return max(total - done, 0) * (worked - self.begins_after) / done
        elif items := done - last[1]:
            self._last = worked, done
            self._fit.add(done - items / 2, items, (worked - last[0]) / items)
        if total is None:
            return None
        if done >= total:
            return 0
        if not self._fit.reports or (self._fit.reports < _FEW and self._fit.items < total * _ENOUGH):
            return None
        left = (total - done) * self._fit.pace(done, total)
        return left if math.isfinite(left) else None
