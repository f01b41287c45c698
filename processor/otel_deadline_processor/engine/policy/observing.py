"""What a settled unit teaches about its task."""

from collections.abc import Iterator
from typing import Final

from otel_deadline.contract.vocabulary import FINISHES, SECOND
from otel_deadline.judge import Unit

WORKED: Final = "worked"
"""The time from acceptance to the end, less waits. Cut off means that the unit had not finished by then."""
ELAPSED: Final = "elapsed"
"""The time from the start or delegation to the end. Cut off means that the unit missed a deadline that far away."""


def observe(unit: Unit) -> Iterator[tuple[str, int, bool]]:
    """Yield each measure's name, its value in nanoseconds, and whether the unit was cut off."""
    if unit.accepted_at is None or unit.reason in ("clock_skew", "missing_receipts"):
        return
    end = max(unit.last_movement if unit.stopped_at is None else unit.stopped_at, unit.accepted_at)
    if unit.verdict != "false_complete":  # Giving up early and saying "done" tells nothing of how long the work takes.
        yield WORKED, _worked(unit, unit.accepted_at, end), unit.stop_cause not in FINISHES
    if unit.deadline is not None and _missed(unit, unit.deadline):
        yield ELAPSED, unit.deadline - unit.began_at, True
    elif unit.stopped_at is not None:
        yield ELAPSED, unit.stopped_at - unit.began_at, False


def _missed(unit: Unit, deadline: int) -> bool:
    """An enforced budget stops a unit with `timeout` as its margin begins, which is a miss as well."""
    if unit.stopped_at is None:
        return unit.verdict == "deadline_exceeded"
    return unit.stopped_at >= (deadline - unit.margin - SECOND if unit.stop_cause == "timeout" else deadline)


def _worked(unit: Unit, start: int, end: int) -> int:
    """The time from `start` to `end` in which no wait was open."""
    if not unit.waits:
        return end - start
    worked, free_since = 0, start
    for wait in unit.waits:
        worked += max(min(wait.opened_at, end) - free_since, 0)
        free_since = max(free_since, end if wait.closed_at is None else wait.closed_at)
    return worked + max(end - free_since, 0)
