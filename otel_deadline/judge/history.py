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
_HAVE_DEFAULTS: Final = frozenset(DEFAULT_TERMS)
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
        unit.from_spans = receipt.facts.get("from_spans", False)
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
    unit.advanced_at = receipt.time
    _budget(unit, receipt)


def _rejected(unit: Facts, receipt: Receipt) -> None:
    unit.rejected = unit.rejected or receipt


def _progress(unit: Facts, receipt: Receipt) -> None:
    execution = _report(unit, receipt)
    execution.last_work = receipt.time
    if receipt.facts["progress.changed"]:
        unit.moved = unit.last_report = receipt
        unit.advanced_at = receipt.time
        unit.note_arrival(receipt)
        unit.changes.append(receipt.time)
        if unit.repeats:
            unit.repeats = []
        if receipt.sequence > execution.last_change:
            execution.last_change = receipt.sequence
    else:
        unit.repeated = receipt
        if "progress.fingerprint" in receipt.facts or "estimate" not in receipt.facts:
            # Plain progress that repeats says nothing of the count, which stands until something is new.
            last = unit.last_report
            counted = unit.repeats and last and last.execution == receipt.execution and "progress.repeats" in last.facts
            if not counted or "progress.repeats" in receipt.facts:
                unit.last_report = receipt
            unit.repeats.append(receipt.time)
    if "estimate" in receipt.facts:
        _estimate(unit, receipt)


def _waiting(unit: Facts, receipt: Receipt) -> None:
    _report(unit, receipt)
    unit.wait_receipts.append(receipt)


def _resumed(unit: Facts, receipt: Receipt) -> None:
    unit.moved = receipt
    unit.note_arrival(receipt)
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


def _call(unit: Facts, receipt: Receipt) -> None:
    unit.call_receipts.append(receipt)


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
    "call": _call,
}


def _complete_terms(unit: Facts, policy: TermsLookup | None) -> None:
    """The receipts come first, then the policy, then the defaults."""
    span_is_missing = unit.from_spans and not any(execution.ended for execution in unit.executions.values())
    if policy and unit.declared and unit.task is not None and not span_is_missing:
        if "estimate" not in unit.terms:
            unit.estimated_at = unit.declared.time
        if given := policy(unit.handoff_id, unit.task):
            unit.terms = {**given, **unit.terms}
            if (timeout := unit.terms.pop("timeout", None)) is not None and unit.deadline is None:
                unit.deadline = unit.declared.time + timeout
    unit.defaulted = _HAVE_DEFAULTS.difference(unit.terms)
    unit.terms = DEFAULT_TERMS | unit.terms


def _follow_executions(unit: Facts) -> None:
    if len(unit.executions) > 1:
        _link_executions(unit)
    if unit.declared is None:
        unit.lacking = unit.first
    for execution in unit.executions.values():
        if execution.reported and not execution.announced:
            unit.lacking = min(unit.lacking or execution.reported, execution.reported)
        if execution.ended and execution.cause in FINISHES and unit.checked(execution):
            unit.delivered = min(unit.delivered, execution.ended) if unit.delivered else execution.ended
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
