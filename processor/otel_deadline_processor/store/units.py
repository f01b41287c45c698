"""Listing units and their history."""

from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_deadline.contract.reading import storable
from otel_deadline.judge import URGENT_FINDINGS
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, UnitRow, unpack_state
from otel_deadline_processor.store.schema import ALARMING, OPERATIONS, TRANSITIONS, UNITS

Position = tuple[int, str, str]
"""The key of the last unit on the page before."""

_MOST_NAMES = 10_000
_MOST_SEARCHED = 10_000
_BATCH = 200
_HAS_FINDING = "replace(findings, ?, '') <> findings"


@dataclass(frozen=True, kw_only=True)
class Filter:
    verdict: str | None = None
    tasks: tuple[str, ...] | None = None
    services: tuple[str, ...] | None = None
    """Any of these, as the unit's service or its worker's. As in `tasks`, an empty name stands for having none."""
    finding: str | None = None
    current_at: int | None = None
    """Only the units that the gauges count at this instant."""
    urgent_finding: bool | None = None
    """Only the units that have a finding that needs a person, or only those that have none."""

    def names(self) -> dict[str, tuple[str, ...] | None]:
        return {"service": self.services, "task": self.tasks}


class Transition(NamedTuple):
    number: int
    handoff: str
    at: int
    verdict: str
    reason: str
    findings: str


def _tests(wanted: Filter) -> dict[str, list[Any]]:
    """The conditions of `wanted` in SQL, each with its values."""
    single = {
        "verdict = ?": wanted.verdict,
        f"findings <> '' AND {_HAS_FINDING}": wanted.finding,
        "current_until > ?": wanted.current_at,
    }
    tests: dict[str, list[Any]] = {test: [value] for test, value in single.items() if value is not None}
    if wanted.tasks:
        tests[f"coalesce(task, '') IN ({_marks(wanted.tasks)})"] = list(map(storable, wanted.tasks))
    if wanted.services:
        either = f"(service IN ({_marks(wanted.services)}) OR worker_service IN ({_marks(wanted.services)}))"
        tests[either] = list(map(storable, wanted.services)) * 2
    if wanted.urgent_finding is not None:
        urgent = f"findings <> '' AND ({' OR '.join([_HAS_FINDING] * len(URGENT_FINDINGS))})"
        tests[urgent if wanted.urgent_finding else f"NOT ({urgent})"] = list(URGENT_FINDINGS)
    return tests


def _marks(values: Sized) -> str:
    return ", ".join("?" * len(values))


def matches(row: UnitRow, wanted: Filter) -> bool:
    """Whether the unit has the wanted service, task, verdict and finding."""
    return (
        _has_names(row, wanted)
        and wanted.verdict in (None, row.verdict)
        and wanted.finding in (None, *row.findings.split())
    )


def _has_names(row: UnitRow, wanted: Filter) -> bool:
    of_service = not wanted.services or row.service in wanted.services or row.worker_service in wanted.services
    return of_service and (not wanted.tasks or (row.task or "") in wanted.tasks)


def count_for_others(db: Database, wanted: Filter) -> Counter[str]:
    """By verdict and finding, the wanted handoffs that another service sent. The gauges count them under that one."""
    services = list(map(storable, wanted.services or ()))
    asked = _tests(wanted) | {f"service NOT IN ({_marks(services)})": services}
    sql = f"SELECT verdict, findings, count(*) FROM units WHERE {' AND '.join(asked)} GROUP BY 1, 2"
    counts = Counter[str]()
    for verdict, findings, total in db.query(sql, *(value for values in asked.values() for value in values)):
        counts.update(dict.fromkeys([verdict, *findings.split()], total))
    return counts


def count(db: Database, wanted: Filter) -> int:
    asked = _tests(wanted)
    values = (value for values in asked.values() for value in values)
    return int(db.query(f"SELECT count(*) FROM units WHERE {' AND '.join(asked) or 'TRUE'}", *values)[0][0])


def names(db: Database) -> list[tuple[str, str | None]]:
    """The pairs of a service and a task that have a unit. It reads a whole index, so ask the gauges first."""
    found = db.query("SELECT DISTINCT service, worker_service, task FROM units LIMIT ?", _MOST_NAMES)
    return list({(name, task) for *services, task in found for name in services if name is not None})


def former(db: Database, wanted: Filter, most: int) -> list[tuple[int, UnitRow]]:
    """The units that once had the wanted verdict and finding, and that `newest` no longer gives for them.

    Each comes with the time of its last such transition, the latest first. `wanted` needs a finding, or a verdict that
    is `ALARMING`. Only the latest transitions are searched.
    """
    asked = _tests(Filter(verdict=wanted.verdict, finding=wanted.finding))
    where = " AND ".join(asked if wanted.finding else [*asked, ALARMING])
    sql = f"SELECT operation, handoff, at FROM transitions WHERE {where} ORDER BY at DESC LIMIT ?"
    latest: dict[tuple[str, str], int] = {}
    for operation, handoff, at in db.query(sql, *(value for (value,) in asked.values()), _MOST_SEARCHED):
        latest.setdefault((operation, handoff), at)
    keys, found = list(latest), list[tuple[int, UnitRow]]()
    for start in range(0, len(keys), _BATCH):
        batch = keys[start : start + _BATCH]
        states = db.select(OPERATIONS, "operation, state", list({(operation,) for operation, _ in batch}))
        published = {operation: unpack_state(state).published_units for operation, state in states if state}
        for operation, handoff in batch:
            if (unit := published.get(operation, {}).get(handoff)) and _has_left(unit.row, wanted):
                found.append((latest[operation, handoff], unit.row))
        if len(found) >= most:
            break
    return found[:most]


def _has_left(row: UnitRow, wanted: Filter) -> bool:
    """Whether the unit is of the wanted service and task, and fails the rest of the filter."""
    is_past = wanted.current_at is not None and row.current_until <= wanted.current_at
    return _has_names(row, wanted) and (is_past or not matches(row, wanted))


def newest(db: Database, wanted: Filter, most: int, after: Position | None = None) -> list[UnitRow]:
    asked = _tests(wanted)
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


def oldest_unrouted(db: Database, current_at: int) -> list[tuple[str, str | None, bool, int]]:
    """When the oldest open approval with no route was opened, by service, task and whether the unit is a run."""
    # A row that an earlier release wrote has no `unrouted_since`.
    return db.query(
        "SELECT service, task, handoff = '', min(coalesce(unrouted_since, began)) FROM units "
        "WHERE verdict = 'waiting_unrouted' AND current_until > ? AND reason = 'no_route' GROUP BY 1, 2, 3",
        current_at,
    )


def history(db: Database, row: OperationRow) -> list[Transition]:
    found = db.select(TRANSITIONS, ", ".join(Transition._fields), [(row.born, row.operation)])
    return sorted(map(Transition._make, found))
