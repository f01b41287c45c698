"""Copying a whole store: a backup, a restore, or a move between engines."""

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import unpack_shard
from otel_deadline_processor.store.schema import INBOX, OPERATIONS, TABLES


def copy(source: Database, target: Database) -> int:
    """Copy one snapshot of the source, all or nothing, and return the number of operations."""
    source.check()
    target.prepare()
    with source.transaction(read_only=True), target.transaction():
        if any(target.query(f"SELECT 1 FROM {table.name} LIMIT 1") for table in (OPERATIONS, INBOX)):
            raise SetupError(f"{target.name} already holds receipts: copy into a new database")
        for table in TABLES:
            target.query(f"DELETE FROM {table.name}")
            order = "ORDER BY number" if table.queue else ""
            for rows in source.stream(f"SELECT {', '.join(table.columns)} FROM {table.name} {order}"):
                target.insert(table, rows)
        unjudged = {
            (operation,) for (body,) in target.query("SELECT body FROM inbox") for operation in unpack_shard(body)
        }
        known = target.select(OPERATIONS, "operation", list(unjudged))
        return int(target.query("SELECT count(*) FROM operations")[0][0]) + len(unjudged) - len(known)
