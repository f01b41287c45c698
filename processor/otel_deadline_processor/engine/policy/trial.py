"""What a policy file would have changed, had the stage been using it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Final

from otel_deadline.contract.receipt import Receipt
from otel_deadline.judge import VERDICTS, TermsLookup, Unit, judge
from otel_deadline.judge.budget import LEARNED, RISK_AFTER
from otel_deadline_processor.answers import Answers
from otel_deadline_processor.engine.policy.file import PolicyFile, TermValues
from otel_deadline_processor.engine.policy.pinning import Policy

MOST_RETRACED: Final = 500
"""Receipts in an operation. Retracing judges it again after each one, so its cost grows with their square."""

Pinned = Mapping[str | None, TermValues]


def pinned_lookup(pinned: Pinned) -> TermsLookup | None:
    """Gives the judge the terms that a stage had pinned, if there are any."""
    return (lambda handoff, task: pinned.get(handoff, {})) if pinned else None


def trial(
    file: PolicyFile, receipts: list[Receipt], pinned: Pinned, now: int, answers: Answers
) -> tuple[Mapping[str | None, Unit], dict[str | None, dict[str, Any]]]:
    """Each unit as judged with `file` in place of the policy that pinned `pinned`, and how the two compare."""
    written = Policy(file).pinning({}, receipts)

    def proposed(handoff: str | None, task: str) -> TermValues:
        return (_learned(pinned.get(handoff, {})) if file.learn else {}) | written(handoff, task)

    policies = pinned_lookup(pinned), proposed
    before, after = (judge(receipts, now, terms, answers.as_of(now)).units for terms in policies)
    alarms_before, alarms_after = (_alarms(receipts, now, terms, answers) for terms in policies)
    compared = {}
    for key, unit in after.items():
        was, will_be = _outcome(before[key], alarms_before), _outcome(unit, alarms_after)
        compared[key] = {"alarms": will_be["alarms"], "without_policy": was, "changed": was != will_be}
    return after, compared


def _learned(pinned: TermValues) -> TermValues:
    """The pinned terms that were learned."""
    estimate = ("estimate", "estimate.version") if pinned.get("estimate.version") == LEARNED else ()
    return {name: pinned[name] for name in (*estimate, RISK_AFTER) if name in pinned}


def _outcome(unit: Unit, alarms: Mapping[str | None, set[str]] | None) -> dict[str, Any]:
    urgent = (name for name, verdict in VERDICTS.items() if verdict.needs_person)
    raised = None if alarms is None else [name for name in urgent if name in alarms.get(unit.handoff_id, ())]
    return {"verdict": unit.verdict, "reason": unit.reason, "findings": list(unit.findings), "alarms": raised}


def _alarms(
    receipts: list[Receipt], now: int, terms: TermsLookup | None, answers: Answers
) -> dict[str | None, set[str]] | None:
    """Every verdict that each unit had on the way to `now`: a run that ends well may have paged someone first."""
    if len(receipts) > MOST_RETRACED:
        return None
    receipts = sorted(receipts, key=_known_at)
    instants = [*map(_known_at, receipts), now + 1]
    held, at = defaultdict(set), instants[0]
    while at <= now:
        known = bisect_right(instants, at)
        judgement = judge(receipts[:known], at, terms, answers.as_of(at))
        for key, unit in judgement.units.items():
            held[key].add(unit.verdict)
        losses = (each.lost_at for each in answers.workers.values() if each.lost_at and each.lost_at > at)
        at = min(instants[known], judgement.next_change or instants[known], *losses)
    return held


def _known_at(receipt: Receipt) -> int:
    return min(receipt.time, receipt.arrived or receipt.time)
