"""Whether a person has dealt with what is wrong with a unit. This never changes a verdict.

When a person resolves an operation, the stage writes a `resolved` receipt for each unit that needs one, and for its
ancestors. The receipt says how the unit stood. The unit counts as resolved for as long as all that is wrong with it is
the same trouble: the same verdict of the same execution, or the same standstill, whatever the timers call it by now.
"""

from typing import Any

from .facts import Facts
from .findings import URGENT_FINDINGS, needs_person
from .verdicts import VERDICTS

_STANDING_STILL = ("stalled", "orphaned", "waiting_unrouted")
_FROM_TIMERS = (*_STANDING_STILL, "timeout_risk", "deadline_exceeded")


def standing(unit: Facts) -> dict[str, Any]:
    """The facts of a `resolved` receipt for the unit as it stands."""
    facts = {
        "resolved.verdict": unit.verdict,
        "resolved.executions": len(unit.executions),
        "resolved.last_movement": _last_movement(unit),
    }
    if findings := [name for name in unit.findings if name in URGENT_FINDINGS or name == "no_movement"]:
        facts["resolved.findings"] = " ".join(findings)
    return facts


def follow_resolution(unit: Facts) -> None:
    """Set `resolved_at` if nothing new has gone wrong. The unit has its findings, and its handoffs are done."""
    if unit.resolution is None:
        return
    then = unit.resolution.facts
    known = then.get("resolved.findings", "").split()
    unit.same_standstill = _same_standstill(unit, then, known)
    if unit.same_standstill:
        known.append("looped")  # The loop has run on into a limit.
    if not needs_person(unit.verdict, unit.findings):
        return
    if any(name in URGENT_FINDINGS and name not in known for name in unit.findings):
        return
    if not VERDICTS[unit.verdict].needs_person or _same_trouble(unit, then):
        unit.resolved_at = unit.resolution.time


def _same_trouble(unit: Facts, then: dict[str, Any]) -> bool:
    if unit.reason == "handoff":
        causes = [handoff for handoff in unit.current_handoffs if handoff.verdict == unit.verdict]
        if causes:
            return all(handoff.resolved_at is not None for handoff in causes)
    if unit.same_standstill and unit.verdict in _FROM_TIMERS:
        return True
    same_execution = len(unit.executions) == then["resolved.executions"]
    return same_execution and unit.verdict == then["resolved.verdict"] and unit.verdict not in _STANDING_STILL


def _same_standstill(unit: Facts, then: dict[str, Any], findings: list[str]) -> bool:
    """Whether it stood still when it was resolved, itself or in a handoff, and has not got going since."""
    mark = then["resolved.last_movement"]
    if unit.advanced_at > mark:
        return False
    if any(handoff.same_standstill for handoff in unit.current_handoffs):
        return True
    if then["resolved.verdict"] not in _STANDING_STILL and "no_movement" not in findings:
        return False
    # The end of a call is movement, but a loop's calls keep ending, and a timeout ends a call that hangs.
    return bool(unit.loop or unit.cause == "timeout") or (not unit.stop and _last_movement(unit) <= mark)


def _last_movement(unit: Facts) -> int:
    return max((unit.moved or unit.first).time, unit.advanced_at)
