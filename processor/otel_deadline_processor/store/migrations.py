"""Bringing a store of an older format up to date, and reading one without changing it.

`schema` describes only the present format. An upgrade gets there in three moves, all in one transaction:

1. The tables and columns that `STEPS` rename get their new names, and the indexes that they change are dropped.
2. Every table, column and index of `schema` that the store lacks is created. A new column is NULL in the old rows.
3. The steps' `fills` run, for changes to the rows themselves.

So a new table, index or last column needs only its line in `schema`, and a fill if NULL will not do. A new store is
made by move 2 alone. `Database.preparing` supplies the transaction and keeps other stages out.
"""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Final, NamedTuple

from otel_deadline_processor.store.schema import FORMAT, TABLES, Table

if TYPE_CHECKING:
    from otel_deadline_processor.store.database import Database

_log = logging.getLogger(__name__)


class Step(NamedTuple):
    """What changed from one format to the next, apart from additions."""

    tables: tuple[tuple[str, str], ...] = ()
    """Renamed tables: the old name and the new."""
    columns: tuple[tuple[str, str, str], ...] = ()
    """Renamed columns: the table's new name, then the column's old name and its new."""
    indexes: tuple[str, ...] = ()
    """The indexes whose columns changed, which are built again."""
    fills: "tuple[str | Callable[[Database], None], ...]" = ()
    """SQL or functions, written for the present schema. They must leave alone the rows that are up to date already,
    because `copy` runs them on a target that may hold rows of several formats."""


def _complete_format_1(db: "Database") -> None:
    from otel_deadline_processor.store.format_1 import complete_operations  # Which imports this module.

    complete_operations(db)


STEPS: Final = {
    2: Step(
        tables=(("tallies", "gauges"), ("pulses", "probes")),
        columns=(("inbox", "shard", "digit"),),
        fills=(
            "DELETE FROM meta WHERE name IN ('shard_first', 'shard_last')",
            _complete_format_1,
        ),
        indexes=("units_0", "units_1"),
    ),
}
"""By the format that each step leads to."""


def upgrade(db: "Database", found: int) -> None:
    """Change a store of format `found` to the present one. Call it in a transaction that has the store to itself."""
    _log.info("upgrading %s from format %d to %d", db.name, found, FORMAT)
    for step in _steps_after(found):
        for old, new in step.tables:
            if db.columns(old):
                db.rename_table(old, new)
        for table, old, new in step.columns:
            if old in db.columns(table):
                db.query(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
        for index in step.indexes:
            db.query(f"DROP INDEX IF EXISTS {index}")
    create_missing(db)
    fill(db, found)


def create_missing(db: "Database") -> None:
    """Create each table, column and index of the present format that the store lacks."""
    for table in TABLES:
        if not db.columns(table.name):
            db.query(f"CREATE TABLE {table.name} {db.definition(table)}")
        present = db.columns(table.name)
        for column, kind in table.columns.items():
            if column not in present:
                db.query(f"ALTER TABLE {table.name} ADD COLUMN {column} {db.COLUMN_TYPES[kind]}")
        for number, index in enumerate(table.indexes):
            db.query(f"CREATE INDEX IF NOT EXISTS {table.name}_{number} ON {table.name} {index}")


def fill(db: "Database", found: int) -> None:
    """Bring rows that were written in format `found` up to date, and mark the store with the present format."""
    for step in _steps_after(found):
        for change in step.fills:
            db.query(change) if isinstance(change, str) else change(db)
    db.query("DELETE FROM meta WHERE name = 'format'")
    db.query("INSERT INTO meta (name, value) VALUES ('format', ?)", FORMAT)


def readable(db: "Database", table: Table) -> str:
    """What to write after FROM to read a table by its present names, whatever format `Database.check` found.

    A column that the older format lacks reads as NULL, and a table that it lacks is empty.
    """
    if db.format == FORMAT:
        return table.name
    name = table.name
    stored_as = {column: column for column in (*(["number"] if table.queue else []), *table.columns)}
    for step in reversed(_steps_after(db.format)):
        old_names = {new: old for owner, old, new in step.columns if owner == name}
        stored_as = {column: old_names.get(stored, stored) for column, stored in stored_as.items()}
        name = next((old for old, new in step.tables if new == name), name)
    present = db.columns(name)
    values = ", ".join(f"{old if old in present else 'NULL'} AS {column}" for column, old in stored_as.items())
    return f"(SELECT {values} {f'FROM {name}' if present else 'WHERE FALSE'}) AS {table.name}"


def _steps_after(found: int) -> list[Step]:
    return [STEPS[number] for number in range(found + 1, FORMAT + 1)]
