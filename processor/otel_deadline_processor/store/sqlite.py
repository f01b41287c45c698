"""SQLite, the default engine: one file and one writer."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store.database import Database, Rows
from otel_deadline_processor.store.schema import OPERATIONS, RECEIPTS, Table

_TYPES = {"integer": "INTEGER", "text": "TEXT", "bytes": "BLOB"}
_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -65536;
    PRAGMA wal_autocheckpoint = 8192;
    PRAGMA journal_size_limit = 67108864;
"""
_BUSY_SECONDS = 1.0


class SQLite(Database):
    shared = False
    LOCK = SKIP_LOCKED = ""

    def __init__(self, path: str) -> None:
        # Absolute, so that ":memory:" and "" are not taken for a store that vanishes.
        self.name = str(Path(path).expanduser().absolute())
        self._open: sqlite3.Connection | None = None

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._open is None:
                opened = sqlite3.connect(self.name, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                opened.executescript(_SETTINGS)
                self._open = opened
            yield self._open
        except sqlite3.Error as error:
            raise Unavailable(f"the database cannot be used: {error}") from error

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        with self._connection() as connection, connection:
            connection.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
            yield

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str) -> Iterator[list[Any]]:
        with self._connection() as connection:
            cursor = connection.execute(sql)
            yield from iter(lambda: cursor.fetchmany(1000), [])

    def check(self) -> None:
        if not Path(self.name).is_file():  # Connecting would create it.
            raise SetupError(f"{self.name}: no such file")
        super().check()

    def now(self) -> int:
        return time.time_ns()

    def size(self) -> int:
        return int(self.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0])

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def _values(self, table: Table) -> str:
        return f"VALUES ({', '.join('?' * len(table.columns))})"

    def _matches(self, table: Table, columns: Sequence[str]) -> str:
        return " AND ".join(f"{column} = ?" for column in columns)

    def _bulk(self, sql: str, rows: Rows, *, fetch: bool) -> list[Any]:
        with self._connection() as connection:
            if fetch:
                execute = connection.cursor().execute
                return [found for row in rows for found in execute(sql, row)]
            connection.executemany(sql, rows)
            return []

    def _definition(self, table: Table) -> str:
        columns = ", ".join(f"{name} {_TYPES[kind]}" for name, kind in table.columns.items())
        if table.queue:
            return f"(number INTEGER PRIMARY KEY, {columns})"
        # Wide rows lie in the order of insertion, and only their narrow keys in key order.
        layout = "" if table in (OPERATIONS, RECEIPTS) else " WITHOUT ROWID"
        return f"({columns}, PRIMARY KEY ({', '.join(table.key)})){layout}"

    def _lock_schema(self) -> None:
        """The transaction already holds the only write lock."""

    def _tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
