"""The processes that send heartbeats, and the operations to judge again when the status of one changes."""

from collections.abc import Collection, Iterable, Mapping

from otel_deadline_processor.answers import WorkerAnswer
from otel_deadline_processor.store.database import KEEP, Database, replace
from otel_deadline_processor.store.records import WorkerRow
from otel_deadline_processor.store.schema import WATCHERS, WORKERS

_COLUMNS = ", ".join(WORKERS.columns)


def find(db: Database, worker_ids: Collection[str]) -> dict[str, WorkerRow]:
    return {row[0]: WorkerRow._make(row) for row in db.select(WORKERS, _COLUMNS, [(each,) for each in worker_ids])}


def answers(db: Database, worker_ids: Collection[str], *, lock: bool = False) -> dict[str, WorkerAnswer]:
    """What the judge is told about those of these workers that are known."""
    rows = db.select(WORKERS, "worker, heard, behind, lost_at", [(each,) for each in worker_ids], lock=lock)
    return {key: WorkerAnswer(None if lost is None else heard, behind, lost) for key, heard, behind, lost in rows}


def claim(db: Database, new: Mapping[str, WorkerRow]) -> dict[str, WorkerRow]:
    """Lock these workers and return their rows. One that is not stored has the row given, which the caller saves."""
    if db.shared:  # Each row is either created or locked unchanged, in key order, so replicas cannot deadlock.
        db.insert(WORKERS, [new[key] for key in sorted(new)], "DO UPDATE SET behind = 0 WHERE FALSE")
    return {**new, **find(db, new)}


def claim_due(db: Database, instant: int, most: int, *, through_collector: bool) -> list[WorkerRow]:
    """Lock up to `most` workers that are due by `instant`, skipping any that a replica holds."""
    due = f"through_collector = ? AND due <= ? ORDER BY due LIMIT ? {db.SKIP_LOCKED}"
    rows = db.query(f"SELECT {_COLUMNS} FROM workers WHERE {due}", int(through_collector), instant, most)
    return list(map(WorkerRow._make, rows))


def any_due(db: Database, instant: int) -> bool:
    """Whether any worker is due by `instant`."""
    return bool(db.query("SELECT 1 FROM workers WHERE through_collector IN (0, 1) AND due <= ? LIMIT 1", instant))


def claim_changed(db: Database, most: int) -> list[WorkerRow]:
    """Lock up to `most` workers whose operations have not all been woken since their status changed."""
    sql = f"SELECT {_COLUMNS} FROM workers WHERE woken_through IS NOT NULL LIMIT ? {db.SKIP_LOCKED}"
    return list(map(WorkerRow._make, db.query(sql, most)))


def save(db: Database, rows: Iterable[WorkerRow]) -> None:
    db.insert(WORKERS, sorted(rows, key=lambda row: row.worker), replace(WORKERS))


def remove(db: Database, worker_ids: Iterable[str]) -> None:
    db.delete(WORKERS, [(each,) for each in worker_ids])


def watch(db: Database, pairs: Collection[tuple[str, str]], *, stop: Collection[tuple[str, str]]) -> None:
    """Add `pairs` of a worker and an operation that it runs, and remove those in `stop`."""
    db.delete(WATCHERS, sorted(stop))
    db.insert(WATCHERS, sorted(pairs), KEEP)


def watchers(db: Database, worker_id: str, after: str, most: int) -> list[str]:
    """The operations that the worker runs, in the order of their IDs, from the first one after `after`."""
    sql = "SELECT operation FROM watchers WHERE worker = ? AND operation > ? ORDER BY operation LIMIT ?"
    return [operation for (operation,) in db.query(sql, worker_id, after, most)]


def watched(db: Database, worker_ids: Collection[str]) -> set[str]:
    """Those of these workers that run any operation."""
    any_watcher = "CASE WHEN EXISTS (SELECT 1 FROM watchers WHERE watchers.worker = workers.worker) THEN worker END"
    return {found for (found,) in db.select(WORKERS, any_watcher, [(each,) for each in worker_ids]) if found}
