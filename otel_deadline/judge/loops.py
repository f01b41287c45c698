"""The three kinds of evidence that a unit goes round in circles. None needs a timer, so they hold after a stop too.

By count: the writer says how many calls in a row brought nothing new.
By time: its progress, or the work of its remote handoffs, has only repeated for longer than its window.
By depth: it is the end of a chain of handoffs that only delegate the same tasks again.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Final, NamedTuple

from otel_deadline.contract.names import shortest_turn
from otel_deadline.contract.vocabulary import (
    FEWEST_REPEATS,
    LOOP_REPEATS,
    SECOND,
    default_repeat_window,
    goes_only_deeper,
)

from .facts import Facts

_LONGEST_CHAIN: Final = 64


class Loop(NamedTuple):
    evidence: str
    """`count`, `time` or `depth`."""
    size: int
    """The repeats in a row, the nanoseconds spent repeating, or the length of the chain."""


def find_loop(unit: Facts) -> Loop | None:
    """The unit's waits have been followed, and its handoffs judged."""
    times: list[int] = []
    counted = False
    if (last := unit.last_report) and unit.current and last.time >= unit.current.began.time:
        if (repeats := last.facts.get("progress.repeats", 0)) >= LOOP_REPEATS:
            return Loop("count", repeats)
        times, counted = unit.repeats, "progress.repeats" in last.facts
    if repeated := _repeated_handoffs(unit):
        times = sorted([*times, *(handoff.stop.time for handoff in repeated if handoff.stop)])
    if len(times) >= FEWEST_REPEATS and (loop := _by_time(unit, times, repeated, counted)):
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


def _repeated_handoffs(unit: Facts) -> set[Facts]:
    """The remote handoffs that were delegated once the one before had ended, and brought nothing new.

    One that has stopped did exactly the work of an earlier one of its task. One that is open has not yet reported a
    state that the earlier ones did not.
    """
    repeated: set[Facts] = set()
    works: set[tuple[str | None, str]] = set()
    states: set[str | None] = set()
    previous_stop = None
    for handoff in unit.handoffs:
        if handoff.inline or not handoff.declared:
            continue
        # A worker may send its answer just before it stops.
        follows = previous_stop is not None and handoff.declared.time >= previous_stop.time - SECOND
        previous_stop = handoff.stop
        ending = handoff.current.ending if handoff.stop and handoff.current else None
        work = ending.facts.get("progress.fingerprint") if ending and len(handoff.executions) == 1 else None
        if handoff.check and handoff.check.facts["outcome.verified"]:
            continue
        if work is not None:
            if follows and (handoff.task, work) in works:
                repeated.add(handoff)
            works.add((handoff.task, work))
            states.update(_states(handoff))
        elif repeated and follows and not (handoff.stop or handoff.handoffs) and states.issuperset(_states(handoff)):
            repeated.add(handoff)
    return repeated


def _states(unit: Facts) -> Iterator[str | None]:
    return (each.facts.get("progress.fingerprint") for each in unit.receipts if each.event == "progress")


def _by_time(unit: Facts, times: list[int], repeated: set[Facts], counted: bool) -> Loop | None:
    """A writer that counts repeats has looked into its inline handoffs, so their comings and goings clear nothing."""
    since = unit.advanced_at
    for handoff in unit.current_handoffs:
        if not (counted and handoff.inline) and handoff not in repeated:
            since = max(since, *(moment.time for moment in handoff.movements() if moment))
    for wait in unit.waits:
        shortest = shortest_turn(wait.kind, wait.name, bool(wait.owner))
        if wait.closed_at is not None and shortest is not None and wait.closed_at - wait.opened_at >= shortest:
            since = max(since, wait.closed_at)
    waits = list(_waiting_spells(unit))
    starts = [opened for opened, _ in waits]

    def while_waiting(time: int) -> bool:
        before = bisect_right(starts, time - 1)
        return bool(before) and time < waits[before - 1][1]

    repeats = [time for time in times if time > since and not while_waiting(time)]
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
