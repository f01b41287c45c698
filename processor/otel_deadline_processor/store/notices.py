"""For each destination, the operations that it may have to hear about, and what it was last told of them.

A sweep only marks an operation as due, in the transaction that changes its verdict. The message is made later, from
the operation as it then stands. So however often a verdict changes, one row waits for each destination.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from otel_deadline_processor.store import meta
from otel_deadline_processor.store.database import KEEP, Database
from otel_deadline_processor.store.records import NEVER
from otel_deadline_processor.store.schema import META, NOTICES

FINISHED: Final = 0
"""As a row's `due`, for `save`: the row is no longer needed."""


class Notice(NamedTuple):
    destination: str
    operation: str
    due: int
    """When to look at the operation next."""
    changes: int = 0
    """How often a sweep has marked it, which shows whether one did so while a message was on its way."""
    told: bytes = b""
    """What the destination was last told, packed."""


def mark(db: Database, destinations: Collection[str], operations: Mapping[str, bool], now: int) -> None:
    """Make these operations due. One that maps to False is not news, so it is marked only where it has a row."""
    keys = sorted((destination, operation) for destination in destinations for operation in operations)
    known = set(db.select(NOTICES, "destination, operation", [key for key in keys if not operations[key[1]]]))
    rows = [Notice(*key, now) for key in keys if operations[key[1]] or key in known]
    earlier = "CASE WHEN notices.due < excluded.due THEN notices.due ELSE excluded.due END"
    db.insert(NOTICES, rows, f"DO UPDATE SET due = {earlier}, changes = notices.changes + 1")


def add_unsettled(db: Database, destination: str, verdicts: Iterable[str], now: int) -> None:
    """Add the operations in which a unit has one of these verdicts and has not settled, unless they have a row."""
    sql = "SELECT operation FROM units WHERE verdict = ? AND current_until = ?"
    found = {operation for verdict in verdicts for (operation,) in db.query(sql, verdict, NEVER)}
    db.insert(NOTICES, [Notice(destination, operation, now) for operation in sorted(found)], KEEP)


def due(db: Database, destination: str, now: int, most: int) -> list[Notice]:
    """Up to `most` of the destination's rows that are due, longest waiting first."""
    sql = f"SELECT {', '.join(NOTICES.columns)} FROM notices WHERE destination = ? AND due <= ? ORDER BY due LIMIT ?"
    return list(map(Notice._make, db.query(sql, destination, now, most)))


def save(db: Database, rows: Sequence[Notice]) -> None:
    """Store one destination's rows. Any that a sweep has marked since they were read stay due."""
    unless_marked = "CASE WHEN notices.changes = excluded.changes THEN excluded.due ELSE notices.due END"
    db.insert(NOTICES, sorted(rows), f"DO UPDATE SET told = excluded.told, due = {unless_marked}")
    if any(row.due == FINISHED for row in rows):
        db.query("DELETE FROM notices WHERE destination = ? AND due = ?", rows[0].destination, FINISHED)


def drop_overdue(db: Database, before: int) -> list[str]:
    """Delete every row that has been due since `before`, and return the destination of each."""
    old = db.query(f"SELECT destination, operation FROM notices WHERE due < ? {db.SKIP_LOCKED}", before)
    db.delete(NOTICES, old)
    return [destination for destination, _ in old]


def lease(db: Database, destination: str, *, held: int, now: int, until: int) -> bool:
    """Become the one replica that sends to the destination, and return whether that succeeded.

    `held` is the `until` of the caller's last lease. An `until` of 0 gives the lease up.
    """
    name = f"lease:{destination}"
    db.insert(META, [(name, 0)], KEEP)
    # A lease that ends much later than a new one would was taken before the clock was set back.
    free = "value = ? OR value NOT BETWEEN ? AND ?"
    sql = f"UPDATE meta SET value = ? WHERE name = ? AND ({free}) RETURNING value"
    return bool(db.query(sql, until, name, held, now, 2 * until - now if until else NEVER))


def rested_at(db: Database, destination: str) -> int:
    """When the destination will again accept a full burst of messages."""
    return meta.read(db).get(f"rested:{destination}", 0)


def set_rested_at(db: Database, destination: str, instant: int) -> None:
    meta.write(db, {f"rested:{destination}": instant})
