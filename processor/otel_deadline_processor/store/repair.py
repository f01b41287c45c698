"""Repairing the damage in a store that would otherwise fail every sweep.

The first release could set an operation aside with only part of its rows written. Such an operation has transitions
that its saved state does not know of, and the next one that it writes collides with them. Its state was never half
written, so its transitions, its units and the gauges are put back to what that says.
"""

import logging
from collections.abc import Collection

import msgspec

from otel_deadline_processor.store import gauges, operations, units
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import State, unpack_state
from otel_deadline_processor.store.schema import GAUGES, TRANSITIONS, UNITS

_log = logging.getLogger(__name__)


def undo_partial_writes(db: Database, suspects: Collection[str], now: int) -> set[str]:
    """Repair those of the operations in `suspects` that need it, and return their IDs. Raises `Unavailable`."""
    repaired = set()
    with db.transaction():
        for row in operations.lock(db, suspects):
            if (state := _read(row.state)) is None:
                continue
            if extra := [each.number for each in units.history(db, row) if each.number >= state.transitions]:
                db.delete(TRANSITIONS, [(row.born, row.operation, number) for number in extra])
                db.query(f"DELETE FROM {UNITS.name} WHERE operation = ?", row.operation)
                db.insert(UNITS, [published.row for published in state.published_units.values()])
                repaired.add(row.operation)
        if repaired:
            _recount_gauges(db, now)
    for operation in repaired:
        _log.warning("operation %s was left half written, and has been repaired", operation)
    return repaired


def _recount_gauges(db: Database, now: int) -> None:
    # While these rows are locked, no other replica can commit a change to the gauges.
    key = ", ".join(GAUGES.key)
    totals = db.query(f"SELECT {key}, total FROM {GAUGES.name} ORDER BY {key} {db.LOCK}")
    corrections = operations.Writes()
    for service, task, unit, name, total in totals:
        corrections.gauges[(service, task, unit), name] -= total
    for rows in db.stream("SELECT state FROM operations WHERE due IS NOT NULL OR settled IS NULL"):
        for (packed,) in rows:
            for published in (_read(packed) or State()).published_units.values():
                if published.labels:
                    corrections.tally(published.labels, published.row, 1)
    gauges.add(db, corrections.gauges, now)


def _read(packed: bytes) -> State | None:
    try:
        return unpack_state(packed) if packed else State()
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
