"""Giving the operations of a format 1 store what it lacked: search keys, totals, and the service of each worker."""

from contextlib import suppress

from otel_deadline.judge import judge
from otel_deadline_processor.store import operations, search, totals
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, pack, unpack_parts, unpack_state

# In the order of their age, in which most tables keep their rows, so that each page is written once.
_NEXT = "SELECT DISTINCT born, operation FROM receipts WHERE (born, operation) > (?, ?) ORDER BY 1, 2 LIMIT 1000"


def complete_operations(db: Database) -> None:
    """Add whatever each operation lacks, within the caller's transaction."""
    keys, periods = db.query(_NEXT, -1, ""), search.Periods()
    while keys:
        rows, writes = operations.lock(db, [operation for _, operation in keys]), operations.Writes()
        parts = operations.stored_parts(db, rows)
        for row in sorted(rows, key=lambda row: row.born):
            with suppress(Exception):  # One that the sweep has set aside must not stop the upgrade.
                _complete(row, parts[row.operation], periods.at(row.born), writes)
        periods.keys += len(writes.search_keys)
        writes.apply(db, db.now())
        keys = db.query(_NEXT, *keys[-1])


def _complete(row: OperationRow, parts: list[bytes], period: int, writes: operations.Writes) -> None:
    state, receipts = unpack_state(row.state), unpack_parts(parts)
    units = judge(receipts, state.judged_at).units
    writes.search_keys += search.new_rows(row.operation, period, state, receipts)
    for handoff, published in state.published_units.items():
        if (unit := units.get(handoff or None)) is None:
            continue
        if published.row.worker_service is None and unit.worker_service is not None:
            published.row = published.row._replace(worker_service=unit.worker_service)
            writes.units.append(published.row)
        if not handoff and not state.summary and published.row.task is not None:
            state.summary = totals.summary_of(published.row, unit.stopped_at, unit.stop_cause)
            totals.count(writes.totals, state.summary, 1)
    writes.save(row, [], row.due, row.settled, pack(state))
