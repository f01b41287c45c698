"""When each wait opened and closed."""

from math import inf
from operator import attrgetter
from typing import Any, Final, NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import PAUSES

from .facts import Execution, Facts

Moment = tuple[Any, ...]
"""A receipt, an instant alone, or `NEVER`, which sorts after every receipt."""

NEVER: Final[Moment] = (inf,)


class Wait(NamedTuple):
    kind: str
    name: str | None
    owner: str | None
    until: int | None
    opened_at: int
    closed_at: int | None
    """None while it is open."""
    routed: bool
    """It has an owner, an `until` and a resume reference."""


class Approval(NamedTuple):
    opened_at: int
    closed: Moment


def follow_waits(unit: Facts) -> None:
    """Its handoffs' waits have been followed already."""
    answers = {r.facts["wait.id"]: r for r in reversed(unit.wait_receipts) if r.event == "resumed"}
    waits, approvals, pauses = [], [], []
    for receipt in unit.wait_receipts:
        if receipt.event == "waiting":
            closed = min(answers.get(receipt.facts["wait.id"], NEVER), _end(unit, unit.executions[receipt.execution]))
            waits.append(_declared(unit, receipt, closed))
            if receipt.facts["wait.kind"] == "approval":
                approvals.append(Approval(receipt.time, closed))
        elif receipt.event == "stopped" and unit.executions[receipt.execution].ending is receipt:
            pauses.append(receipt)
    if pauses:
        _explain_pauses(unit, pauses, waits, approvals)
    unit.waits, unit.approvals = waits, approvals
    unit.open_waits = [wait for wait in waits if wait.closed_at is None]


def held_for_approval(unit: Facts) -> bool:
    """An approval is open: its own, or a handoff's for which it paused."""
    return any(approval.closed is NEVER for approval in unit.approvals)


def _end(unit: Facts, execution: Execution) -> Moment:
    """What closes all of an execution's waits: its stop, a newer execution, or the unit's being withdrawn or lost."""
    stop = None if execution.cause in PAUSES else execution.ended
    lost = NEVER if unit.lost_since is None else (max(unit.lost_since, unit.receipts[-1].time),)
    return min(stop or NEVER, execution.superseded or NEVER, unit.withdrawn() or NEVER, lost)


def _closed_at(opened: Receipt, closed: Moment) -> int | None:
    return None if closed is NEVER else max(opened.time, int(closed[0]))


def _declared(unit: Facts, receipt: Receipt, closed: Moment) -> Wait:
    facts = receipt.facts
    kind, owner, until = facts["wait.kind"], facts.get("wait.owner"), facts.get("wait.until")
    closed_at = _closed_at(receipt, closed)
    runs_out = kind == "dependency" and until is not None and until < closed[0]
    if until is not None and runs_out and (closed_at is not None or unit.timers.after(until)):
        closed_at = max(receipt.time, until)
    elif closed is unit.stop and receipt < closed:
        unit.stopped_waiting = True
    routed = bool(owner and until is not None and facts.get("wait.resume_ref"))
    return Wait(kind, facts.get("wait.name"), owner, until, receipt.time, closed_at, routed)


def _explain_pauses(unit: Facts, pauses: list[Receipt], waits: list[Wait], approvals: list[Approval]) -> None:
    """Open an unrouted approval for each pause that finds none open, its own or a direct handoff's."""
    known = [*approvals, *(approval for handoff in unit.handoffs for approval in handoff.approvals)]
    known.sort(key=attrgetter("opened_at"), reverse=True)
    open_until: Moment = ()
    for pause in pauses:
        while known and known[-1].opened_at <= pause.time:
            open_until = max(open_until, known.pop().closed)
        closed = _end(unit, unit.executions[pause.execution])
        if open_until > pause:
            # The approval is now this unit's too, so its own parent may pause for it.
            approvals.append(Approval(pause.time, min(open_until, closed)))
        elif closed > pause:
            approvals.append(Approval(pause.time, closed))
            waits.append(Wait("approval", None, None, None, pause.time, _closed_at(pause, closed), routed=False))
    waits.sort(key=attrgetter("opened_at"))
