"""Adding to the report's totals the runs that were stored in format 1, which had no versions, tokens or tools."""

from otel_deadline.judge import judge
from otel_deadline_processor.store import operations, totals
from otel_deadline_processor.store.database import Database, replace
from otel_deadline_processor.store.records import OperationRow, pack, unpack_parts, unpack_state
from otel_deadline_processor.store.schema import OPERATIONS

_NEXT = f"SELECT {', '.join(OPERATIONS.columns)} FROM operations WHERE operation > ? ORDER BY operation LIMIT 1000"


def summarize_stored_runs(db: Database) -> None:
    """Give a summary to each run that has none, within the caller's transaction."""
    changes: totals.Changes = {}
    after = ""
    while rows := list(map(OperationRow._make, db.query(_NEXT, after))):
        parts, changed = operations.stored_parts(db, rows), []
        for row in rows:
            try:
                state = unpack_state(row.state)
                published = state.published_units.get("")
                if state.summary or not published or published.row.task is None:
                    continue
                run = judge(unpack_parts(parts[row.operation]), state.judged_at).units[None]
            except Exception:  # It is not yet judged, or the sweep has set it aside. Neither may stop an upgrade.
                continue
            state.summary = totals.summary_of(published.row, run.stopped_at, run.stop_cause)
            totals.count(changes, state.summary, 1)
            changed.append(row._replace(state=pack(state)))
        db.insert(OPERATIONS, changed, replace(OPERATIONS))
        after = rows[-1].operation
    totals.add(db, changes)
