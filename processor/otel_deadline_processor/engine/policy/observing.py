"""What a settled unit teaches about its task."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import sub

from otel_deadline.contract.vocabulary import FINISHES
from otel_deadline.judge import SUCCESSES, Unit


def observe(unit: Unit) -> Iterator[tuple[str, int, bool]]:
    """Yield a term, its value, and whether the unit was cut off, so that the true value is at least that."""
    if unit.accepted_at is None or unit.reason in ("clock_skew", "missing_receipts"):
        return
    if unit.handoff_id and unit.task and not unit.inline:
        yield "accept_within", max(unit.accepted_at - unit.began_at, 0), False

    end = max(unit.last_movement if unit.stopped_at is None else unit.stopped_at, unit.accepted_at)
    marks = [
        unit.accepted_at,
        *unit.changes[bisect_left(unit.changes, unit.accepted_at) : bisect_right(unit.changes, end)],
        end,
    ]
    if unit.waits:
        marks = _without_waits(marks, unit)
    if unit.verdict != "false_complete":  # Giving up early and saying "done" tells nothing of how long the work takes.
        yield "estimate", marks[-1] - marks[0], unit.stop_cause not in FINISHES
    # Silence before a crash is not healthy, though a restart may have gone on to succeed.
    if unit.verdict in SUCCESSES and unit.executions <= 1 + len(unit.waits):
        yield "stall_after", max(map(sub, marks[1:], marks)), False


def _without_waits(marks: list[int], unit: Unit) -> list[int]:
    """The marks, as read on a clock that stands still while any wait is open."""
    moments = [(mark, 0) for mark in marks]
    for wait in unit.waits:
        moments += [(wait.opened_at, 1), (marks[-1] if wait.closed_at is None else wait.closed_at, -1)]
    moments.sort()
    readings, worked, open_waits, before = [], 0, 0, moments[0][0]
    for instant, change in moments:
        worked += 0 if open_waits else instant - before
        open_waits, before = open_waits + change, instant
        if not change:
            readings.append(worked)
    return readings
