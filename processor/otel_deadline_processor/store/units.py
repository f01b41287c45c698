"""Listing units and their history."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_deadline.contract.reading import storable
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, UnitRow
from otel_deadline_processor.store.schema import TRANSITIONS, UNITS

Position = tuple[int, str, str]
"""The key of the last unit on the page before."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    verdict: str | None = None
    task: str | None = None
    service: str | None = None
    """Like `task`, empty for the units that have none."""
    finding: str | None = None
    current_at: int | None = None
    """Only the units that the gauges count at this instant."""


class Transition(NamedTuple):
    number: int
    handoff: str
    at: int
    verdict: str
    reason: str
    findings: str


def newest(db: Database, wanted: Filter, most: int, after: Position | None = None) -> list[UnitRow]:
    tests: dict[str, Any] = {
        "verdict = ?": wanted.verdict,
        "coalesce(task, '') = ?": wanted.task and storable(wanted.task),
        "service = ?": wanted.service and storable(wanted.service),
        "findings <> '' AND replace(findings, ?, '') <> findings": wanted.finding,
        "current_until > ?": wanted.current_at,
    }
    asked = {test: [value] for test, value in tests.items() if value is not None}
    if after:
        asked["(began, operation, handoff) < (?, ?, ?)"] = list(after)
    # The keys come from the index alone, so a rare value does not cost a look at every row.
    key, order = ", ".join(UNITS.key), "ORDER BY began DESC, operation DESC, handoff DESC"
    keys = f"SELECT {key} FROM units WHERE {' AND '.join(asked) or 'TRUE'} {order} LIMIT ?"
    found = db.query(
        f"SELECT {', '.join(UNITS.columns)} FROM units WHERE ({key}) IN ({keys}) {order}",
        *(value for values in asked.values() for value in values),
        most,
    )
    return list(map(UnitRow._make, found))


def history(db: Database, row: OperationRow) -> list[Transition]:
    found = db.select(TRANSITIONS, ", ".join(Transition._fields), [(row.born, row.operation)])
    return sorted(map(Transition._make, found))
