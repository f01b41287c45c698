"""Which receipts need no new judgement, so that a long run is not read again for each step that it takes.

While a unit and its ancestors are on their way and no timer has fired, plain progress can only put their timers off.
The last judgement then holds until the `next_change` that it gave.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import LOOP_REPEATS

from .evidence import Evidence
from .facts import Facts
from .loops import window
from .timers import GRACE

_ON_ITS_WAY = ("on_track", "no_deadline", "no_estimate")


class Steady(NamedTuple):
    """The progress that an execution may write next."""

    handoff: str | None
    sequence: int
    since: int
    until: int
    repeats_until: int = 0
    """Until then, repeats cannot have gone on for long enough to be a loop."""


def steady_executions(parents_first: list[Facts], evidence: Evidence) -> dict[str, Steady]:
    found = {}
    for unit in parents_first:
        unit.steady = unit.reason in _ON_ITS_WAY and not unit.cancel and (unit.parent is None or unit.parent.steady)
        if unit.steady and (current := unit.current) and not current.ended and unit.timers.pending:
            name = current.began.execution
            if sequence := evidence.next_sequence(name, max(current.began.sequence, current.last_change)):
                repeats_until = unit.advanced_at + window(unit, unit.deadline or 0)  # The shortest that it can be.
                found[name] = Steady(unit.handoff_id, sequence, current.began.time, unit.timers.pending, repeats_until)
    return found


def still_steady(executions: Mapping[str, Steady], new: Iterable[Receipt]) -> dict[str, Steady] | None:
    """The executions after these receipts, or None if one of the receipts could change a verdict or a finding."""
    after = dict(executions)
    for time, execution, sequence, event, handoff, facts, _, _, arrived, trusted, _ in new:
        steady = after.get(execution)
        if steady is None or event != "progress" or "estimate" in facts or not trusted:
            return None
        if (handoff, sequence) != steady[:2] or not steady.since <= time < steady.until:
            return None
        if arrived is not None and time - arrived > GRACE:
            return None
        if facts.get("progress.repeats", 0) >= LOOP_REPEATS:
            return None
        if time > steady.repeats_until and not facts["progress.changed"]:
            return None
        after[execution] = Steady(handoff, sequence + 1, steady.since, steady.until, steady.repeats_until)
    return after
