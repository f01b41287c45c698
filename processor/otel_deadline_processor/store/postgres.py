"""PostgreSQL, for replicas. Many rows travel as one array a column, so a sweep is a handful of statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store.database import Database, Rows
from otel_deadline_processor.store.schema import Table

SCHEMA = "otel_deadline"

_TYPES = {"integer": "bigint", "text": "text", "bytes": "bytea"}
_DEFAULTS = {
    "application_name": "otel-deadline",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
# A frozen replica must give up its locks. The queues change size faster than their statistics, so the planner is told
# to keep to the indexes.
_SETTINGS = f"""
    SET search_path = {SCHEMA};
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '20s';
    SET lock_timeout = '25s';
    SET enable_seqscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
# A queue's rows live for a moment, so it is vacuumed by count, and without the exclusive lock that shrinking takes.
_QUEUE_STORAGE = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false"


class PostgreSQL(Database):
    shared = True
    LOCK = "FOR UPDATE"
    SKIP_LOCKED = "FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            self._parameters = {}
        # libpq's own errors would quote the URL, or the part of a password that it took for the host.
        if not self._parameters or any("@" in str(self._parameters.get(part)) for part in ("host", "port", "dbname")):
            raise SetupError("the PostgreSQL URL cannot be read: percent-encode any special character in its password")
        self.name = f"the PostgreSQL database {self._parameters.get('dbname', '')}".strip()
        self._open: psycopg.Connection[Any] | None = None

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            if self._open is None or self._open.closed:
                opened = psycopg.connect(autocommit=True, **self._parameters)
                opened.execute(_SETTINGS)
                self._open = opened
            yield self._open
        except psycopg.Error as error:
            cause = " ".join(str(error).partition("\n")[0].split())
            raise Unavailable(f"the database cannot be used: {cause}") from error

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        with self._connection() as connection, connection.transaction():
            if read_only:
                connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        with self._connection() as connection:
            cursor = connection.execute(sql.replace("?", "%b"), parameters, binary=True)
            return cursor.fetchall() if cursor.description else []

    def stream(self, sql: str) -> Iterator[list[Any]]:
        with self._connection() as connection, connection.cursor("stream", binary=True) as cursor:
            cursor.execute(sql)
            yield from iter(lambda: cursor.fetchmany(1000), [])

    def now(self) -> int:
        return int(self.query("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")[0][0]) * 1000

    def size(self) -> int:
        ours = f"relkind = 'r' AND relnamespace = '{SCHEMA}'::regnamespace"
        return int(self.query(f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE {ours}")[0][0])

    def close(self) -> None:
        if self._open is not None:
            self._open.close()

    def _values(self, table: Table) -> str:
        return self._arrays(table, list(table.columns))

    def _matches(self, table: Table, columns: Sequence[str]) -> str:
        return f"({', '.join(columns)}) IN ({self._arrays(table, columns)})"

    def _arrays(self, table: Table, columns: Sequence[str]) -> str:
        arrays = (f"?::{_TYPES[table.columns.get(column, 'integer')]}[]" for column in columns)
        return f"SELECT * FROM unnest({', '.join(arrays)})"

    def _bulk(self, sql: str, rows: Rows, *, fetch: bool) -> list[Any]:
        return self.query(sql, *map(list, zip(*rows, strict=True)))

    def _definition(self, table: Table) -> str:
        types = _TYPES | {"text": 'text COLLATE "C"'}
        columns = ", ".join(f"{name} {types[kind]}" for name, kind in table.columns.items())
        body = f"{columns}, PRIMARY KEY ({', '.join(table.key)})"
        if table.queue:
            return f"(number bigint GENERATED ALWAYS AS IDENTITY, {body}) WITH ({_QUEUE_STORAGE})"
        return f"({body})"

    def _lock_schema(self) -> None:
        self.query(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
        if not self.query(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'"):
            self.query(f"CREATE SCHEMA {SCHEMA}")

    def _tables(self) -> list[str]:
        return [name for (name,) in self.query(f"SELECT tablename::text FROM pg_tables WHERE schemaname = '{SCHEMA}'")]
