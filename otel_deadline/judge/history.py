"""What a unit's own receipts say, read once from first to last."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Final

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, FINISHES, PAUSES, SECOND, STOP_CAUSES, TERMS

from .facts import Execution, Facts

TermsLookup = Callable[[str | None, str], Mapping[str, Any]]
"""Given a unit's handoff ID and task, the terms to use where its receipts state none.

In place of a `deadline` it gives a `timeout`, counted from the unit's first `started` or `delegated`, which may be the
last to arrive.
"""

_WEAKNESS: Final = {cause: rank for rank, cause in enumerate((*STOP_CAUSES, None))}
_FIRST_STANDS: Final = frozenset((*TERMS, "accept_within")) - {"deadline", "estimate"}
_BEGAN: Final = attrgetter("began")


def read_history(unit: Facts, policy: TermsLookup | None) -> None:
    for receipt in unit.receipts:
        if reader := _READERS.get(receipt.event):
            reader(unit, receipt)
    _complete_terms(unit, policy)
    _follow_executions(unit)


def _execution(unit: Facts, receipt: Receipt) -> Execution:
    execution = unit.executions.get(receipt.execution)
    if execution is None:
        execution = unit.executions[receipt.execution] = Execution(receipt)
    return execution


def _report(unit: Facts, receipt: Receipt) -> Execution:
    execution = unit.executions.get(receipt.execution) or _execution(unit, receipt)
    if execution.reported is None:
        execution.reported = receipt
    return execution


def _estimate(unit: Facts, receipt: Receipt) -> None:
    unit.terms["estimate"] = receipt.facts["estimate"]
    unit.estimated_at = receipt.time


def _budget(unit: Facts, receipt: Receipt) -> None:
    deadline = receipt.facts.get("deadline")
    if deadline is not None and (unit.deadline is None or deadline < unit.deadline):
        unit.deadline = deadline
    if "estimate" in receipt.facts:
        _estimate(unit, receipt)


def _declare(unit: Facts, receipt: Receipt) -> None:
    if unit.declared is None:
        unit.declared = receipt
        unit.task = receipt.facts.get("task")
    terms = unit.terms
    for name, value in receipt.facts.items():
        if name in _FIRST_STANDS and name not in terms:
            terms[name] = value


def _started(unit: Facts, receipt: Receipt) -> None:
    _declare(unit, receipt)
    _accepted(unit, receipt)
    if (deadline := receipt.facts.get("deadline")) is not None:
        if unit.first_deadline is None:
            unit.first_deadline = deadline
        elif deadline - unit.first_deadline > SECOND:
            unit.deadline_reset = True


def _delegated(unit: Facts, receipt: Receipt) -> None:
    _declare(unit, receipt)
    _budget(unit, receipt)


def _accepted(unit: Facts, receipt: Receipt) -> None:
    execution = unit.current = _execution(unit, receipt)
    execution.began = receipt
    execution.announced = True
    if unit.accepted is None:
        unit.accepted = unit.moved = receipt
    _budget(unit, receipt)


def _rejected(unit: Facts, receipt: Receipt) -> None:
    unit.rejected = unit.rejected or receipt


def _progress(unit: Facts, receipt: Receipt) -> None:
    execution = _report(unit, receipt)
    execution.last_work = receipt.time
    if receipt.facts["progress.changed"]:
        unit.moved = receipt
        unit.changes.append(receipt.time)
        if receipt.sequence > execution.last_change:
            execution.last_change = receipt.sequence
    else:
        unit.repeated = receipt
    if "estimate" in receipt.facts:
        _estimate(unit, receipt)


def _waiting(unit: Facts, receipt: Receipt) -> None:
    _report(unit, receipt)
    unit.wait_receipts.append(receipt)


def _resumed(unit: Facts, receipt: Receipt) -> None:
    unit.moved = receipt
    unit.wait_receipts.append(receipt)


def _stopped(unit: Facts, receipt: Receipt) -> None:
    execution = _report(unit, receipt)
    cause = receipt.facts.get("stop.cause")
    if execution.ended is None or _WEAKNESS[cause] < _WEAKNESS[execution.cause]:
        execution.ended = execution.ended or receipt
        execution.ending = receipt
        execution.cause = cause
    if cause == "approval_required":
        unit.wait_receipts.append(receipt)


def _outcome_checked(unit: Facts, receipt: Receipt) -> None:
    unit.check = receipt


def _cancel_requested(unit: Facts, receipt: Receipt) -> None:
    unit.cancel = unit.cancel or receipt


def _effect(unit: Facts, receipt: Receipt) -> None:
    if receipt.facts["effect.state"] == "started":
        _execution(unit, receipt).last_work = receipt.time


_READERS: Final = {
    "started": _started,
    "delegated": _delegated,
    "accepted": _accepted,
    "rejected": _rejected,
    "progress": _progress,
    "waiting": _waiting,
    "resumed": _resumed,
    "stopped": _stopped,
    "outcome_checked": _outcome_checked,
    "cancel_requested": _cancel_requested,
    "effect": _effect,
}


def _complete_terms(unit: Facts, policy: TermsLookup | None) -> None:
    """The receipts come first, then the policy, then the defaults."""
    if policy is None or unit.declared is None or unit.task is None:
        unit.terms = {**DEFAULT_TERMS, **unit.terms}
        return
    supplied = policy(unit.handoff_id, unit.task)
    if "estimate" not in unit.terms:
        unit.estimated_at = unit.declared.time
    unit.terms = {**DEFAULT_TERMS, **supplied, **unit.terms}
    if (timeout := unit.terms.pop("timeout", None)) is not None and unit.deadline is None:
        unit.deadline = unit.declared.time + timeout


def _follow_executions(unit: Facts) -> None:
    if len(unit.executions) > 1:
        _link_executions(unit)
    if unit.declared is None:
        unit.lacking = unit.first
    for execution in unit.executions.values():
        if execution.reported and not execution.announced:
            unit.lacking = min(unit.lacking or execution.reported, execution.reported)
        if execution.ended and execution.cause in FINISHES and unit.checked(execution):
            unit.delivered = min(unit.delivered or execution.ended, execution.ended)
    current = unit.current
    if current is None or current.ended is None:
        return
    if current.cause in PAUSES:
        unit.paused = current.cause
    else:
        unit.stop, unit.cause, unit.finished = current.ended, current.cause, current.cause in FINISHES


def _link_executions(unit: Facts) -> None:
    """Tell each execution when a newer one began. That is movement, unless it follows a crash or a `retrying`."""
    newer = None
    for execution in sorted(unit.executions.values(), key=_BEGAN, reverse=True):
        execution.superseded = newer
        if newer and execution.ended and execution.ended.time <= newer.time and execution.cause != "retrying":
            unit.move(newer)
        if execution.announced:
            newer = execution.began
