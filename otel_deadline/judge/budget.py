"""Work left, and the instant from which it no longer fits."""

from collections.abc import Iterator
from math import inf
from typing import Final

from .facts import Facts

LEARNED: Final = "learned"
"""The `estimate.version` of an estimate that the stage took from earlier units."""
RISK_AFTER: Final = "risk_after"
"""A learned term: most earlier units that ran for this long went on to miss a deadline like this unit's."""


def relies_on_history(unit: Facts) -> bool:
    """Whether all that is known of its work is learned: neither its receipts nor a policy file give an estimate."""
    learned = unit.terms.get("estimate.version") == LEARNED if "estimate" in unit.terms else RISK_AFTER in unit.terms
    return learned and not any("estimate" in receipt.facts for receipt in unit.receipts)


def risky_from(unit: Facts) -> int | None:
    """When it has run for `risk_after`, if it has that term."""
    return unit.declared.time + unit.terms[RISK_AFTER] if unit.declared and RISK_AFTER in unit.terms else None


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

    A learned estimate is too rough to warn by, since most units need less. `risk_after` warns in its place.
    """
    due: int = deadline - unit.terms["margin"]
    if relies_on_history(unit):
        risky = risky_from(unit)
        return due if risky is None else min(due, risky)
    for end, left in _idle_spells(unit):
        if due - left < end:
            return due - left
    return due
