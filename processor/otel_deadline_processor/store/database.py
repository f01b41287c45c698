"""The little that an engine must supply. SQL elsewhere is common to both engines, with `?` for parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store.schema import FORMAT, META, OPERATIONS, TABLES, Table

Rows = Sequence[Sequence[Any]]

KEEP = "DO NOTHING"


def replace(table: Table) -> str:
    """The conflict action that overwrites a row."""
    changed = (f"{column} = excluded.{column}" for column in table.columns if column not in table.key)
    return f"DO UPDATE SET {', '.join(changed)}"


class Database(ABC):
    """One connection, for one thread. It connects on demand, and a passing fault raises `Unavailable`."""

    shared: ClassVar[bool]
    """Whether replicas write at the same time, so that rows must be locked."""
    LOCK: ClassVar[str]
    SKIP_LOCKED: ClassVar[str]
    name: str
    """For messages: it holds no password."""

    @abstractmethod
    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[None]:
        """Durable once it exits. A read-only one sees a single snapshot."""

    @abstractmethod
    def query(self, sql: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    def stream(self, sql: str) -> Iterator[list[Any]]:
        """A large result in pieces, inside a transaction."""

    @abstractmethod
    def now(self) -> int:
        """The wall clock that every user of this database shares."""

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _values(self, table: Table) -> str:
        """SQL that stands for the rows given to `_bulk`."""

    @abstractmethod
    def _matches(self, table: Table, columns: Sequence[str]) -> str:
        """A condition: the columns equal one of the rows given to `_bulk`."""

    @abstractmethod
    def _bulk(self, sql: str, rows: Rows, *, fetch: bool) -> list[Any]: ...

    @abstractmethod
    def _definition(self, table: Table) -> str:
        """What follows the name in CREATE TABLE."""

    @abstractmethod
    def _lock_schema(self) -> None:
        """Make room for the tables, and keep other stages from creating them until this transaction ends."""

    @abstractmethod
    def _tables(self) -> list[str]: ...

    def among(self, select: str) -> str:
        """The right side of a condition: the value is one of those selected, each to be found by the index."""
        return f"IN ({select})"

    def insert(self, table: Table, rows: Rows, on_conflict: str | None = None) -> None:
        if rows:
            action = f" ON CONFLICT ({', '.join(table.key)}) {on_conflict}" if on_conflict else ""
            columns = ", ".join(table.columns)
            self._bulk(f"INSERT INTO {table.name} ({columns}) {self._values(table)}{action}", rows, fetch=False)

    def select(self, table: Table, columns: str, keys: Rows, *, lock: bool = False) -> list[Any]:
        """The rows whose key begins with one of `keys`. Locks are taken in key order, so replicas cannot deadlock."""
        if not keys:
            return []
        locking = f" ORDER BY {', '.join(table.key)} {self.LOCK}" if lock else ""
        return self._bulk(f"SELECT {columns} {self._found_by(table, keys)}{locking}", keys, fetch=True)

    def delete(self, table: Table, keys: Rows) -> None:
        if keys:
            self._bulk(f"DELETE {self._found_by(table, keys)}", keys, fetch=False)

    def _found_by(self, table: Table, keys: Rows) -> str:
        return f"FROM {table.name} WHERE {self._matches(table, table.key[: len(keys[0])])}"

    def prepare(self) -> bool:
        """Create the tables, or check their format. Return whether they were there already."""
        with self.transaction():
            self._lock_schema()
            existed = bool(self._tables())
            if not existed:
                self._create_tables()
        self.check()
        return existed

    def check(self) -> None:
        ours = {META.name, OPERATIONS.name} <= set(self._tables())
        found = self.query("SELECT value FROM meta WHERE name = 'format'") if ours else []
        if not found:
            raise SetupError(f"{self.name} is not an otel-deadline database")
        if found[0][0] > FORMAT:
            raise SetupError(
                f"{self.name} has format {found[0][0]}, and this release reads up to {FORMAT}: upgrade otel-deadline"
            )

    def _create_tables(self) -> None:
        for table in TABLES:
            self.query(f"CREATE TABLE {table.name} {self._definition(table)}")
            for number, index in enumerate(table.indexes):
                self.query(f"CREATE INDEX {table.name}_{number} ON {table.name} {index}")
        self.insert(META, [("format", FORMAT)])


def connect(location: str) -> Database:
    """A file's path, or a `postgresql://` URL."""
    scheme, separator, _ = location.partition("://")
    if not separator:
        from otel_deadline_processor.store.sqlite import SQLite

        return SQLite(location)
    if scheme not in ("postgresql", "postgres"):
        raise SetupError("the database must be a file's path or a postgresql:// URL")
    try:
        from otel_deadline_processor.store.postgres import PostgreSQL
    except ModuleNotFoundError:
        raise SetupError("PostgreSQL needs the `postgres` extra: pip install 'otel-deadline[postgres]'") from None
    return PostgreSQL(location)
