"""SQLite, the default engine: one file and one writer.

The connection that prepared the store is its owner. Before and after each transaction, a connection confirms that the
files it has open are still the ones at the store's path. If they are not, the owner writes them again (see
`sqlite_files`) and every connection reopens. So a transaction that ends without an error is one that a restart finds.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store.database import READ_FORMAT, Database, Rows, conflict_clause
from otel_deadline_processor.store.schema import OPERATIONS, RECEIPTS, Table
from otel_deadline_processor.store.sqlite_files import Files

_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = FAST;  -- Some builds would write each page of the inbox once more, as zeros.
    PRAGMA cache_size = -20480;
    PRAGMA wal_autocheckpoint = 8192;
    PRAGMA journal_size_limit = 67108864;
    SELECT count(*) FROM sqlite_master;  -- The first read opens the write-ahead log.
"""
_BUSY_SECONDS = 1.0
_ROWS_A_STATEMENT = 50
"""A statement for each row costs half as much again, and lets other threads take the GIL at each."""

# These change no value. Without an adapter, `sqlite3` searches for one each time that it binds either type.
sqlite3.register_adapter(type(None), {None: None}.get)
sqlite3.register_adapter(bytes, bytes)

_owners: "WeakValueDictionary[str, SQLite]" = WeakValueDictionary()


class SQLite(Database):
    shared = False
    LOCK = SKIP_LOCKED = ""
    COLUMN_TYPES: ClassVar = {"integer": "INTEGER", "text": "TEXT", "bytes": "BLOB"}

    def __init__(self, path: str) -> None:
        # Absolute, so that ":memory:" and "" are not taken for a store that vanishes.
        self.name = str(Path(path).expanduser().absolute())
        self._open: tuple[sqlite3.Connection, Files] | None = None
        self._in_use = threading.RLock()  # Another connection's thread may ask the owner to restore the files.
        self._in_transaction = False

    @contextmanager
    def _connection(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._in_use:
                if self._open and (self._in_transaction or self._open[1].in_place()):
                    yield self._open[0]
                else:
                    yield self._reopen(create=create)
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"the database cannot be used: {error}") from error

    def _reopen(self, *, create: bool) -> sqlite3.Connection:
        owner = _owners.get(self.name)
        if owner and (opened := owner._open) and not opened[1].in_place():
            if owner is self:
                opened[1].restore(opened[0])
            else:
                owner.query("SELECT 1")  # Which makes it restore the files.
        if self._open:
            self._open[0].close()
            self._open = None
        uri = f"{Path(self.name).as_uri()}?mode={'rwc' if create else 'rw'}"
        connection = sqlite3.connect(
            uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, cached_statements=256, uri=True
        )
        connection.executescript(_SETTINGS)
        self._open = connection, Files(self.name)
        return connection

    @contextmanager
    def _transaction(self, *, read_only: bool, checked: bool) -> Iterator[None]:
        with self._connection(create=not read_only and not checked) as connection:
            try:
                with connection:
                    connection.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
                    self._in_transaction = True
                    if checked:
                        self._expect_format(connection.execute(READ_FORMAT).fetchall())
                    yield
            finally:
                self._in_transaction = False
            if not read_only and self._open and not self._open[1].in_place():
                self._reopen(create=False)
                if _owners.get(self.name) is not self:  # The owner may have restored the files before this commit.
                    raise Unavailable(f"{self.name} was deleted, moved or replaced during a write")

    @contextmanager
    def unsynced(self) -> Iterator[None]:
        with self._connection() as connection:
            connection.execute("PRAGMA synchronous = NORMAL")
            try:
                yield
            finally:
                if self._open:  # It may have been reopened.
                    self._open[0].execute("PRAGMA synchronous = FULL")

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str) -> Iterator[list[Any]]:
        with self._connection() as connection:
            cursor = connection.execute(sql)
        while True:
            with self._connection():
                rows = cursor.fetchmany(1000)
            if not rows:
                return
            yield rows

    def check(self) -> None:
        if not Path(self.name).is_file():
            raise SetupError(f"{self.name}: no such file")
        super().check()

    def now(self) -> int:
        return time.time_ns()

    def size(self) -> int:
        return int(self.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0])

    def close(self) -> None:
        with self._in_use:
            if self._open:
                self._open[0].close()
                self._open = None

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM pragma_table_info(?)", table)]

    def insert(self, table: Table, rows: Rows, on_conflict: str | None = None) -> None:
        if rows:
            # OR FAIL spares SQLite a copy of each page for undoing one statement. An error undoes the transaction.
            into = f"INSERT OR FAIL INTO {table.name} ({', '.join(table.columns)})"
            self._bulk(f"{into} VALUES ? {conflict_clause(table, on_conflict)}", rows)

    def select(self, table: Table, columns: str, keys: Rows, *, lock: bool = False) -> list[Any]:
        if not keys:
            return []
        found = (f"{name} = column{number}" for number, name in enumerate(table.key[: len(keys[0])], 1))
        return self._bulk(f"SELECT {columns} FROM (VALUES ?) CROSS JOIN {table.name} ON {' AND '.join(found)}", keys)

    def delete(self, table: Table, keys: Rows) -> None:
        if keys:
            found = " AND ".join(f"{name} = ?" for name in table.key[: len(keys[0])])
            with self._connection() as connection:
                connection.executemany(f"DELETE FROM {table.name} WHERE {found}", keys)

    def _bulk(self, sql: str, rows: Rows) -> list[Any]:
        """Run `sql`, in which `?` stands for `rows`."""
        found: list[Any] = []
        row = f"({', '.join('?' * len(rows[0]))})"
        whole = len(rows) - len(rows) % _ROWS_A_STATEMENT
        with self._connection() as connection:
            # Only two lengths of each statement, so that all stay in the connection's cache.
            for size, starts in ((_ROWS_A_STATEMENT, range(0, whole, _ROWS_A_STATEMENT)), (1, range(whole, len(rows)))):
                statement = sql.replace("?", ", ".join([row] * size)) if starts else ""
                for start in starts:
                    found += connection.execute(statement, [*chain.from_iterable(rows[start : start + size])])
        return found

    def definition(self, table: Table) -> str:
        columns = ", ".join(f"{name} {self.COLUMN_TYPES[kind]}" for name, kind in table.columns.items())
        if table.queue:
            return f"(number INTEGER PRIMARY KEY, {columns})"
        # Large rows are quicker to append in the order of insertion, with a separate index for their keys.
        layout = "" if table in (OPERATIONS, RECEIPTS) else " WITHOUT ROWID"
        return f"({columns}, PRIMARY KEY ({', '.join(table.key)})){layout}"

    def _lock_schema(self) -> None:
        _owners[self.name] = self  # No lock is needed: the transaction holds the only write lock.

    def _lock_tables(self) -> None:
        """The transaction already holds the only write lock."""

    def _tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
