"""Copying a store: a backup, a restore, a move between engines, or a split into shards."""

from contextlib import suppress

import msgspec

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store import gauges
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.operations import Writes
from otel_deadline_processor.store.records import unpack_shard, unpack_state
from otel_deadline_processor.store.schema import INBOX, OPERATIONS, TABLES
from otel_deadline_processor.store.shard import Shard


def copy(source: Database, target: Database, shard: Shard | None = None) -> int:
    """Copy one snapshot of the source or of a shard of it, all or nothing, and return the number of operations."""
    source.check()
    has = Shard.read(source)
    if shard and not set(shard.digits) <= set(has.digits):
        raise SetupError(f"{source.name} holds only the shard {has.name}")
    target.prepare()
    with source.transaction(read_only=True), target.transaction():
        if any(target.query(f"SELECT 1 FROM {table.name} LIMIT 1") for table in (OPERATIONS, INBOX)):
            raise SetupError(f"{target.name} already holds receipts: copy into a new database")
        for table in TABLES:
            target.query(f"DELETE FROM {table.name}")
            order = "ORDER BY number" if table.queue else ""
            place = list(table.columns).index(table.split_by) if table.split_by else None
            for rows in source.stream(f"SELECT {', '.join(table.columns)} FROM {table.name} {order}"):
                target.insert(table, [row for row in rows if not shard or place is None or shard.holds(row[place])])
        if shard:
            shard.write(target)
            _recount(target)
            target.query("DELETE FROM pulses")  # They may come back to another store, or to none.
        unjudged = {
            (operation,) for (body,) in target.query("SELECT body FROM inbox") for operation in unpack_shard(body)
        }
        known = target.select(OPERATIONS, "operation", list(unjudged))
        return int(target.query("SELECT count(*) FROM operations")[0][0]) + len(unjudged) - len(known)


def _recount(db: Database) -> None:
    """Make the gauges count this store's operations alone."""
    counted = Writes()
    for rows in db.stream("SELECT state FROM operations"):
        for (state,) in rows:
            with suppress(msgspec.DecodeError):  # It has been set aside, and is kept as it is.
                for published in unpack_state(state).published_units.values():
                    if published.labels:
                        counted.tally(published.labels, published.row, 1)
    db.query("UPDATE tallies SET total = 0")
    gauges.add(db, counted.gauges, db.now())
