"""The gauges, kept in step with the units in the same transaction, so that a scrape never counts rows."""

from collections.abc import Mapping

from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import Labels
from otel_deadline_processor.store.schema import GAUGES


def add(db: Database, changes: Mapping[tuple[Labels, str], int], now: int) -> None:
    """Add to the counts, by label set and verdict or finding. Key order keeps replicas from deadlocking."""
    rows = sorted((*labels, name, change, now) for (labels, name), change in changes.items())
    db.insert(GAUGES, rows, "DO UPDATE SET total = gauges.total + excluded.total, touched = excluded.touched")


def read(db: Database) -> dict[Labels, dict[str, int]]:
    totals: dict[Labels, dict[str, int]] = {}
    for service, task, unit, name, total in db.query("SELECT service, task, unit, name, total FROM gauges"):
        totals.setdefault((service, task, unit), {})[name] = total
    return totals


def label_sets(db: Database) -> set[tuple[str, str]]:
    return set(db.query("SELECT DISTINCT service, task FROM gauges"))


def release(db: Database, idle_since: int) -> None:
    """Forget the counts that have stood at zero since then, which makes room for new label sets."""
    idle = f"SELECT service, task, unit, name FROM gauges WHERE total = 0 AND touched < ? {db.SKIP_LOCKED}"
    db.delete(GAUGES, db.query(idle, idle_since))
