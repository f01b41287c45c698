"""What a settled unit teaches about its task."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from otel_deadline._judge import Unit

_FINISHES = ("natural_finish", "done_tool")
_SUCCESSES = ("complete", "unverified")


class Observation(NamedTuple):
    term: str
    value: int
    cut_off: bool = False
    """The true value is at least this."""


def observe(unit: Unit) -> Iterator[Observation]:
    if unit.accepted_at is None or unit.reason in ("clock_skew", "missing_receipts"):
        return
    marks, beginnings, queued = [], 0, False
    for receipt in unit.receipts:
        if receipt.event == "progress":
            if receipt.facts["progress.changed"]:
                marks.append(receipt.time)
        elif receipt.event in ("started", "accepted"):
            beginnings += 1
        elif receipt.event == "delegated":
            queued = not receipt.facts.get("handoff.inline")
    if queued:
        yield Observation("accept_within", max(unit.accepted_at - unit.began_at, 0))

    end = max(unit.last_movement if unit.stopped_at is None else unit.stopped_at, unit.accepted_at)
    marks = [unit.accepted_at, *(mark for mark in marks if unit.accepted_at <= mark <= end), end]
    if unit.waits:
        marks = _without_waits(marks, unit)
    if unit.verdict != "false_complete":  # Giving up early and saying "done" tells nothing of how long the work takes.
        yield Observation("estimate", marks[-1] - marks[0], cut_off=unit.stop_cause not in _FINISHES)
    # Silence before a crash is not healthy, though a restart may have gone on to succeed.
    if unit.verdict in _SUCCESSES and beginnings <= 1 + len(unit.waits):
        yield Observation("stall_after", max([later - earlier for earlier, later in pairwise(marks)]))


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
