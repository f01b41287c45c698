"""A unit as JSON. `replay` and the API give the same object."""

from datetime import UTC, datetime, timedelta
from typing import Any

from otel_deadline.judge import Unit, next_action
from otel_deadline_processor.store.records import UnitRow

_EPOCH = datetime.fromtimestamp(0, UTC)


def instant(nanoseconds: int | None) -> str | None:
    """Unix `nanoseconds` as RFC 3339 in UTC."""
    if nanoseconds is None:
        return None
    return (_EPOCH + timedelta(microseconds=nanoseconds // 1000)).isoformat().replace("+00:00", "Z")


def describe_row(row: UnitRow) -> dict[str, Any]:
    """The API's object for a stored unit."""
    return {
        "operation_id": row.operation,
        "handoff_id": row.handoff or None,
        "parent_id": row.parent,
        "service": row.service,
        "worker_service": row.worker_service,
        "version": row.version or None,
        "environment": row.environment or None,
        "instance": row.instance or None,
        "task": row.task,
        "ref": row.ref,
        "verdict": row.verdict,
        "reason": row.reason,
        "findings": row.findings.split(),
        "next_action": next_action(row.verdict, row.reason, row.findings.split()),
        "began_at": instant(row.began),
        "deadline": instant(row.deadline),
        "resolved_at": instant(row.resolved_at),
    }


def describe(operation_id: str, unit: Unit) -> dict[str, Any]:
    """The API's object for a `unit` of that operation that has just been judged."""
    return describe_row(UnitRow.of(operation_id, unit))
