"""A person's decisions, as the receipts that the stage writes for them.

Being receipts, they are stored, judged, exported, replayed and copied like any others.
"""

import secrets
from typing import Any

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import RESOLVED
from otel_deadline.judge import Judgement, Unit, needs_person
from otel_deadline.judge.timers import GRACE


def unresolved(judgement: Judgement) -> list[Unit]:
    """The units that need a person."""
    units = judgement.units.values()
    return [unit for unit in units if unit.resolved_at is None and needs_person(unit.verdict, unit.findings)]


def resolve(judgement: Judgement, now: int, note: str | None) -> list[Receipt]:
    """The receipts that resolve an operation: one for each unit that needs a person, and for each of its ancestors."""
    chosen: dict[str | None, Unit] = {}
    unit: Unit | None
    for unit in unresolved(judgement):
        while unit and unit.handoff_id not in chosen:
            chosen[unit.handoff_id] = unit
            unit = judgement.units.get(unit.parent_id)
    # Replicas' clocks differ, and the latest resolution of a unit is the one that counts.
    time = max([now, *(receipt.time + 1 for receipt in judgement.resolutions)])
    execution, noted = secrets.token_hex(8), {"reason": note} if note else {}
    return [
        Receipt(time, execution, sequence, RESOLVED, handoff, unit.standing() | noted, arrived=now)
        for sequence, (handoff, unit) in enumerate(chosen.items())
    ]


def check(unit: Unit, now: int, note: str | None, *, passed: bool) -> Receipt:
    """The receipt of a person's check. It is dated after the unit's others, even if their writer's clock runs ahead."""
    time = max([now, *(each.time + 1 for each in unit.receipts if each.time < now + GRACE)])
    facts: dict[str, Any] = {"outcome.verified": passed, "outcome.source": "human"} | ({"reason": note} if note else {})
    return Receipt(time, secrets.token_hex(8), 0, "outcome_checked", unit.handoff_id, facts, arrived=now)
