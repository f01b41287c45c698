"""What the stage needs from a database engine. SQL elsewhere is common to both engines, with `?` for parameters.

A stage calls `prepare`, which creates or upgrades the tables. A command that only reads calls `check`, which changes
nothing. From then on every transaction first confirms that the store still has the same format, so a stage that is
left running while a later release upgrades the store fails with `Unavailable` and writes nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store import migrations
from otel_deadline_processor.store.schema import FORMAT, Table

Rows = Sequence[Sequence[Any]]

KEEP = "DO NOTHING"
"""The conflict action that keeps the row that is there."""
READ_FORMAT = "SELECT value FROM meta WHERE name = 'format'"


def replace(table: Table) -> str:
    """The conflict action that overwrites a row."""
    changed = (f"{column} = excluded.{column}" for column in table.columns if column not in table.key)
    return f"DO UPDATE SET {', '.join(changed)}"


def conflict_clause(table: Table, action: str | None) -> str:
    """What ends an INSERT that has this conflict action, or none."""
    return f"ON CONFLICT ({', '.join(table.key)}) {action}" if action else ""


class Database(ABC):
    """One connection, for one thread. It connects on demand, and a passing fault raises `Unavailable`."""

    shared: ClassVar[bool]
    """Whether replicas write at the same time, so that rows must be locked."""
    LOCK: ClassVar[str]
    """With `SKIP_LOCKED`: what ends a SELECT that locks its rows, and waits for or skips those that others hold."""
    SKIP_LOCKED: ClassVar[str]
    COLUMN_TYPES: ClassVar[dict[str, str]]
    name: str
    """For messages: it holds no password."""
    format = FORMAT
    """The format that this connection expects. Only `check` makes it an older one."""

    @abstractmethod
    def _transaction(self, *, read_only: bool, checked: bool) -> AbstractContextManager[None]:
        """If `checked`, it begins by giving the stored format to `_expect_format`."""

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
    def insert(self, table: Table, rows: Rows, on_conflict: str | None = None) -> None:
        """Add `rows`, which have the table's columns. `on_conflict` is the action for a key that is there already."""

    @abstractmethod
    def select(self, table: Table, columns: str, keys: Rows, *, lock: bool = False) -> list[Any]:
        """The rows whose key begins with one of `keys`. Locks are taken in key order, so replicas cannot deadlock."""

    @abstractmethod
    def delete(self, table: Table, keys: Rows) -> None:
        """Remove the rows whose key begins with one of `keys`."""

    @abstractmethod
    def definition(self, table: Table) -> str:
        """What follows the name in CREATE TABLE."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """The names of a stored table's columns, or none if there is no such table."""

    @abstractmethod
    def _tables(self) -> list[str]: ...

    @abstractmethod
    def _lock_schema(self) -> None:
        """Make room for the tables, and keep other stages from creating or upgrading them during this transaction."""

    @abstractmethod
    def _lock_tables(self) -> None:
        """Wait for the running stages' transactions to end, and let none begin during this one."""

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[None]:
        """A transaction that is durable once its block ends. A `read_only` one sees a single snapshot."""
        return self._transaction(read_only=read_only, checked=True)

    def unsynced(self) -> AbstractContextManager[None]:
        """Within this block a commit need not wait for the disk. Until a later one has, a power cut may undo it."""
        return nullcontext()

    def rename_table(self, old: str, new: str) -> None:
        self.query(f"ALTER TABLE {old} RENAME TO {new}")

    def among(self, select: str) -> str:
        """SQL for `IN (select)`, in the form for which this engine looks each value up in an index."""
        return f"IN ({select})"

    def prepare(self) -> bool:
        """Create the tables or upgrade them, and return whether they were there already. Raises as `check` does."""
        with self.preparing() as existed:
            return existed

    @contextmanager
    def preparing(self) -> Iterator[bool]:
        """Like `prepare`, with the block in the same transaction: if it raises, the store stays as it was."""
        with self._transaction(read_only=False, checked=False):
            self._lock_schema()
            existed = bool(self._tables())
            if not existed:
                migrations.create_missing(self)
                migrations.fill(self, FORMAT)
            elif (found := self._stored_format()) < FORMAT:
                self._lock_tables()
                migrations.upgrade(self, found)
            self.format = FORMAT
            yield existed

    def check(self) -> None:
        """Get ready to read the store as it is. Raises `SetupError` if it is not ours, or is of a later release."""
        with self._transaction(read_only=True, checked=False):
            self.format = self._stored_format()

    def _stored_format(self) -> int:
        ours = "operations" in self._tables() and "value" in self.columns("meta")
        found = self.query(READ_FORMAT) if ours else []
        if not found:
            raise SetupError(f"{self.name} is not an otel-deadline database")
        if found[0][0] > FORMAT:
            raise SetupError(self._too_new(found[0][0]))
        return int(found[0][0])

    def _expect_format(self, rows: Rows) -> None:
        """Raise `Unavailable` unless this result of `READ_FORMAT` is the format that the connection expects."""
        found = rows[0][0] if rows else 0
        if found > FORMAT:
            raise Unavailable(self._too_new(found))
        if found != self.format:
            raise Unavailable(f"{self.name} has changed from format {self.format} to {found}: start again")

    def _too_new(self, found: int) -> str:
        return f"{self.name} has format {found}, and this release reads up to {FORMAT}: upgrade otel-deadline"


def connect(location: str) -> Database:
    """The store at a file's path or a `postgresql://` URL. Raises `SetupError` if `location` is neither."""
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
