"""The three kinds of evidence that a unit goes round in circles. None needs a timer, so they hold after a stop too.

By count: the writer says how many calls in a row brought nothing new.
By time: its progress has only repeated for longer than its window.
By depth: it is the end of a chain of handoffs that only delegate the same tasks again.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Final, NamedTuple

from otel_deadline.contract.vocabulary import FEWEST_REPEATS, LOOP_REPEATS, default_repeat_window, goes_only_deeper

from .facts import Facts

_LONGEST_CHAIN: Final = 64


class Loop(NamedTuple):
    evidence: str
    """`count`, `time` or `depth`."""
    size: int
    """The repeats in a row, the nanoseconds spent repeating, or the length of the chain."""


def find_loop(unit: Facts) -> Loop | None:
    """The unit's waits have been followed, and its handoffs judged."""
    if (last := unit.last_report) and unit.current and last.time >= unit.current.began.time:
        if (repeats := last.facts.get("progress.repeats", 0)) >= LOOP_REPEATS:
            return Loop("count", repeats)
        if len(unit.repeats) >= FEWEST_REPEATS and (loop := _by_time(unit, "progress.repeats" in last.facts)):
            return loop
    if unit.idle_chain and goes_only_deeper(unit.idle_chain):
        return Loop("depth", len(unit.idle_chain))
    return None


def window(unit: Facts, since: int) -> int:
    """How long it may only repeat itself after something new at `since`."""
    stall_after: int = unit.terms["stall_after"]
    if "stall_after" not in unit.defaulted or unit.deadline is None or unit.declared is None:
        return stall_after
    return default_repeat_window(unit.declared.time, unit.deadline, since)


def _by_time(unit: Facts, counted: bool) -> Loop | None:
    """A writer that counts repeats has looked into its inline handoffs, so their comings and goings clear nothing."""
    since = unit.advanced_at
    for handoff in unit.current_handoffs:
        if not (counted and handoff.inline):
            since = max(since, *(moment.time for moment in handoff.movements() if moment))
    waits = list(_waiting_spells(unit))
    starts = [opened for opened, _ in waits]

    def while_waiting(time: int) -> bool:
        before = bisect_right(starts, time - 1)
        return bool(before) and time < waits[before - 1][1]

    repeats = [time for time in unit.repeats if time > since and not while_waiting(time)]
    if len(repeats) < FEWEST_REPEATS:
        return None
    waited = sum(max(min(closed, repeats[-1]) - max(opened, since), 0) for opened, closed in waits)
    spent = int(repeats[-1] - since - waited)
    return Loop("time", spent) if spent > window(unit, since) else None


def _waiting_spells(unit: Facts) -> Iterator[tuple[int, int]]:
    """The stretches in which any wait was open, in order and without overlap."""
    spell: tuple[int, int] | None = None
    for wait in unit.waits:
        # A dependency that will run out is counted to its end already, so that the answer does not change with time.
        runs_out = wait.until if wait.kind == "dependency" else None
        closed = wait.closed_at if wait.closed_at is not None else runs_out if runs_out is not None else 2**63
        if spell and wait.opened_at <= spell[1]:
            spell = spell[0], max(spell[1], closed)
            continue
        if spell:
            yield spell
        spell = wait.opened_at, max(closed, wait.opened_at)
    if spell:
        yield spell


def follow_idle_chain(unit: Facts) -> None:
    """Note the tasks of the unit and of its nearest ancestors that are open and have reported nothing new."""
    if unit.task and unit.accepted and not unit.changes and not unit.finished:
        above = unit.parent.idle_chain if unit.parent else ()
        unit.idle_chain = (*above[-_LONGEST_CHAIN:], unit.task)
