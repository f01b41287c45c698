"""Facts that stand beside any verdict. Each decorated function is a finding, and bears its name."""

from collections.abc import Callable, Collection
from typing import Final

from otel_deadline.contract.vocabulary import LIMITS

from .facts import Facts
from .timers import GRACE
from .verdicts import SUCCESSES, VERDICTS

Test = Callable[[Facts], object]

FINDINGS: Final[dict[str, str]] = {}
"""In the order in which a unit lists them."""

URGENT_FINDINGS: Final[dict[str, str]] = {}
"""The findings that need a person whatever the verdict, each with its next action."""

_TESTS: Final[list[Test]] = []

_LOOP_GUARD: Final = "repeated_tool_calls"
"""The stop condition of a framework's own guard against loops, which may act before the count of repeats does."""

_BY_REASON: Final = {
    "worker_lost": "Find out why its process ended or was cut off; reconcile its effects, then start the work again",
    "no_deadline": "It needs no person. To give it a deadline, pass timeout= to the run, set "
    "OTEL_DEADLINE_TIMEOUT in the agent, or put a timeout in the policy",
    "no_estimate": "It needs no person. To be warned earlier, pass estimate= to the run or put one in the policy",
}
"""The next actions that take the place of the verdict's own."""


def find(unit: Facts) -> tuple[str, ...]:
    """The unit has its verdict already."""
    return tuple([holds.__name__ for holds in _TESTS if holds(unit)])


def needs_person(verdict: str, findings: Collection[str]) -> bool:
    """Return whether this verdict, or one of these findings, calls for a person."""
    return VERDICTS[verdict].needs_person or not URGENT_FINDINGS.keys().isdisjoint(findings)


def next_action(verdict: str, reason: str, findings: Collection[str]) -> str | None:
    """Return what a person should do about a unit with this verdict, reason and findings, or None if nothing."""
    if "looped" in findings:  # The verdict's own advice would be to run it again.
        return URGENT_FINDINGS["looped"]
    if not VERDICTS[verdict].needs_person:
        for name in findings:
            if name in URGENT_FINDINGS:
                return URGENT_FINDINGS[name]
    return _BY_REASON.get(reason, VERDICTS[verdict].next_action)


def finding(meaning: str, next_action: str | None = None) -> Callable[[Test], Test]:
    def add(holds: Test) -> Test:
        FINDINGS[holds.__name__] = meaning
        if next_action:
            URGENT_FINDINGS[holds.__name__] = next_action
        _TESTS.append(holds)
        return holds

    return add


@finding("It is complete, but the stop or the check, its own or an entrusted handoff's, did not beat the deadline")
def late(unit: Facts) -> object:
    if unit.verdict != "complete":
        return False
    if unit.delivered and unit.check:
        return unit.deadline is not None and max(unit.delivered.time, unit.check.time) >= unit.deadline
    return any("late" in handoff.findings for handoff in unit.entrusted)


@finding("It is short of time and has also not moved for its stall limit, so it may be dead rather than slow")
def no_movement(unit: Facts) -> object:
    return unit.reason == "budget_short" and unit.unmoved()


@finding(
    "A limit, a timeout or a cancel stopped it while it was looping, itself or in an inline handoff",
    "A higher limit will not help: find out why it repeats itself, and change the prompt or the tool",
)
def looped(unit: Facts) -> object:
    if unit.cause not in LIMITS or unit.verdict == "complete":
        return False
    ending = unit.current and unit.current.ending
    if ending and ending.facts.get("stop.condition") == _LOOP_GUARD:
        return True
    last = unit.handoffs[-1] if unit.handoffs else None
    # The same limit ends a sub-agent and then its caller, unless the caller went on and did something new.
    return unit.loop or (
        last and last.inline and "looped" in last.findings and unit.advanced_at <= last.receipts[-1].time
    )


@finding("It is complete or unverified, but a current handoff that is not inline is neither")
def incomplete_handoffs(unit: Facts) -> object:
    return (
        unit.current_handoffs
        and unit.verdict in SUCCESSES
        and any(not handoff.inline and handoff.verdict not in SUCCESSES for handoff in unit.current_handoffs)
    )


@finding("It stopped short of complete, yet the latest check passed: the work need not be done again")
def outcome_present(unit: Facts) -> object:
    return unit.stop and unit.verdict != "complete" and unit.check and unit.check.facts["outcome.verified"]


@finding("A restart stated a deadline more than 1 s later than the first, which still stands")
def deadline_reset(unit: Facts) -> object:
    return unit.deadline_reset


@finding("An execution wrote progress or started an effect after a newer one began, or after the handoff was replaced")
def overlapping_executions(unit: Facts) -> object:
    for execution in unit.executions.values():
        for successor in (execution.superseded, unit.replaced):
            if successor and execution.last_work is not None and execution.last_work > successor.time:
                return True
    return False


@finding("It was accepted, and more than 30 s after a cancel request it has neither stopped nor paused")
def cancel_unacknowledged(unit: Facts) -> object:
    return (
        unit.cancel and unit.accepted and not (unit.stop or unit.paused) and unit.timers.after(unit.cancel.time + GRACE)
    )


@finding(
    "It wrote progress or started an effect more than 30 s after the deadline, a cancel request, that execution's own "
    "stop, or its parent's timeout or cancellation"
)
def work_after_stop(unit: Facts) -> object:
    parent = unit.parent
    parent_stop = parent.stop if parent and parent.cause in ("timeout", "cancelled") else None
    for execution in unit.executions.values():
        if execution.last_work is None:
            continue
        cutoff = execution.last_work - GRACE
        if unit.deadline is not None and unit.deadline < cutoff:
            return True
        for signal in (unit.cancel, execution.ended, parent_stop):
            if signal and signal.time < cutoff:
                return True
    return False


@finding(
    "No unit has settled an effect that it started, and it has stopped, been replaced, stalled, passed its deadline or "
    "may be dead",
    "Ask the destination whether it happened, and record the answer with reconcile before any retry",
)
def unreconciled_effect(unit: Facts) -> object:
    return unit.unsettled_effect and (
        unit.stop or unit.replaced or unit.verdict in ("stalled", "deadline_exceeded") or no_movement(unit)
    )


@finding(
    "It started an effect that is not idempotent, when the operation had last seen it started or committed",
    "Look for a duplicate at the destination and undo it; make the retry reconcile first",
)
def unsafe_retry(unit: Facts) -> object:
    return unit.unsafe_retry


@finding("One of its executions skips a sequence number")
def missing_receipts(unit: Facts) -> object:
    return unit.gap


@finding("Some of its receipts failed authentication, and were not used")
def untrusted_receipts(unit: Facts) -> object:
    return unit.untrusted
