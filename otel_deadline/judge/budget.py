"""Work left, and the instant from which it no longer fits."""

from collections.abc import Iterator
from math import inf

from .facts import Facts


def _idle_spells(unit: Facts) -> Iterator[tuple[float, int]]:
    """Yield the end of each spell in which no work gets done, with the work left during it.

    The first spell lasts until the estimate is stated and the unit accepted. The others are its waits.
    """
    left = unit.terms.get("estimate", 0)
    if unit.accepted is None:
        yield inf, left
        return
    working_since = max(unit.estimated_at, unit.accepted.time)
    yield working_since, left
    for wait in unit.waits:
        left = max(0, left - max(0, wait.opened_at - working_since))
        if wait.closed_at is None:
            yield inf, left
            return
        working_since = max(working_since, wait.closed_at)
        yield working_since, left


def work_left(unit: Facts) -> int | None:
    """As of now, or of its stop."""
    if "estimate" not in unit.terms:
        return None
    at = min(unit.timers.now, unit.stop.time) if unit.stop else unit.timers.now
    left = 0  # What would be left, had it worked ever since the last spell ended.
    for end, during in _idle_spells(unit):
        if at <= end:
            return max(during, left)
        left = max(0, during - (at - int(end)))
    return left


def fits_until(unit: Facts, deadline: int) -> int:
    """The last instant at which the time left covers the work left and the margin.

    Work uses up both at the same rate, so the slack shrinks only in an idle spell, or once the estimate is spent.
    """
    due: int = deadline - unit.terms["margin"]
    for end, left in _idle_spells(unit):
        if due - left < end:
            return due - left
    return due
