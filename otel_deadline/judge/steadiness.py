"""Which receipts need no new judgement, so that a long run is not read again for each step that it takes.

While a unit and its ancestors are on their way and no timer has fired, plain progress can only put their timers off.
The last judgement then holds until the `next_change` that it gave.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from otel_deadline.contract.receipt import Receipt

from .evidence import Evidence
from .facts import Facts
from .timers import GRACE

_ON_ITS_WAY = ("on_track", "no_deadline", "no_estimate")


class Steady(NamedTuple):
    """The progress that an execution may write next."""

    handoff: str | None
    sequence: int
    since: int
    until: int


def steady_executions(parents_first: list[Facts], evidence: Evidence) -> dict[str, Steady]:
    found = {}
    for unit in parents_first:
        unit.steady = unit.reason in _ON_ITS_WAY and not unit.cancel and (unit.parent is None or unit.parent.steady)
        if unit.steady and (current := unit.current) and not current.ended and unit.timers.pending:
            name = current.began.execution
            if sequence := evidence.next_sequence(name, max(current.began.sequence, current.last_change)):
                found[name] = Steady(unit.handoff_id, sequence, current.began.time, unit.timers.pending)
    return found


def still_steady(executions: Mapping[str, Steady], new: Iterable[Receipt]) -> dict[str, Steady] | None:
    """The executions after these receipts, or None if one of the receipts could change a verdict or a finding."""
    after = dict(executions)
    for time, execution, sequence, event, handoff, facts, _, _, arrived, trusted in new:
        steady = after.get(execution)
        if steady is None or event != "progress" or "estimate" in facts or not trusted:
            return None
        if (handoff, sequence) != steady[:2] or not steady.since <= time < steady.until:
            return None
        if arrived is not None and time - arrived > GRACE:
            return None
        after[execution] = Steady(handoff, sequence + 1, steady.since, steady.until)
    return after
