"""PostgreSQL, for replicas. Many rows travel as one array a column, so a sweep is a handful of statements."""

import selectors
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store.database import Database, Rows
from otel_deadline_processor.store.schema import OPERATIONS, Table

SCHEMA = "otel_deadline"
SILENCE = 3
"""Seconds after which the server takes back the locks of a replica that is frozen or cut off."""

_HEARTBEAT = 0.5
_LONGEST_THOUGHT = 60
"""Seconds between two statements of a transaction, after which a replica counts as stuck although it is alive."""
_TYPES = {"integer": "bigint", "text": "text", "bytes": "bytea"}
_DEFAULTS = {
    "application_name": "otel-deadline",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
# The tables change size faster than their statistics. So the planner is kept to plain index scans, which also learn
# to skip dead rows, and no plan is kept for later.
_SETTINGS = f"""
    SET search_path = {SCHEMA};
    SET client_encoding = 'UTF8';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '{SILENCE}s';
    SET tcp_user_timeout = '{SILENCE}s';
    SET tcp_keepalives_idle = 1;
    SET tcp_keepalives_interval = 1;
    SET lock_timeout = '25s';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
# A queue's rows live for a moment, so it is vacuumed by count, and without the exclusive lock that shrinking takes.
_QUEUE_STORAGE = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false"
# Every sweep steps over the timers that have been moved since the last vacuum.
_TIMER_STORAGE = "autovacuum_vacuum_scale_factor = 0.02"


class _Session:
    """A connection that tells the server, while a long judgement keeps its transaction open, that it is alive."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        self._turn = threading.Lock()
        try:
            self.execute(_SETTINGS)
        except psycopg.Error:
            self.close()
            raise
        threading.Thread(target=self._keep_alive, name="database heartbeat", daemon=True).start()

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        with self._turn:
            try:
                cursor = self._connection.execute(sql, parameters, binary=parameters is not None)
                return cursor.fetchall() if cursor.description else []
            finally:
                self._used_at = time.monotonic()

    def ended(self) -> bool:
        """Between transactions, a server has nothing to say but goodbye."""
        with self._turn, selectors.DefaultSelector() as selector:
            if self._connection.closed:
                return True
            selector.register(self._connection, selectors.EVENT_READ)
            return bool(selector.select(0))

    def close(self) -> None:
        with self._turn:
            self._connection.close()

    def _keep_alive(self) -> None:
        while not self._connection.closed:
            time.sleep(_HEARTBEAT)
            with self._turn, suppress(psycopg.Error):  # The next statement meets the same fault.
                in_transaction = self._connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS
                if in_transaction and _HEARTBEAT < time.monotonic() - self._used_at < _LONGEST_THOUGHT:
                    self._connection.execute("")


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
        self._session: _Session | None = None
        self._in_transaction = False

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        self.query("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY" if read_only else "BEGIN")
        self._in_transaction = True
        try:
            yield
            self.query("COMMIT")
        except BaseException:
            with suppress(Unavailable):
                self.query("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        try:
            # Never within a transaction, whose other half would go on without its locks.
            if self._session is None or (not self._in_transaction and self._session.ended()):
                self.close()
                self._session = _Session(self._parameters)
            return self._session.execute(sql.replace("?", "%b"), parameters)
        except psycopg.Error as error:
            self.close()  # After a failover, the next connection may reach another server.
            cause = " ".join(str(error).partition("\n")[0].split())
            raise Unavailable(f"the database cannot be used: {cause}") from error

    def stream(self, sql: str) -> Iterator[list[Any]]:
        self.query(f"DECLARE stream NO SCROLL CURSOR FOR {sql}")
        yield from iter(lambda: self.query("FETCH 1000 FROM stream"), [])
        self.query("CLOSE stream")

    def among(self, select: str) -> str:
        return f"= ANY(ARRAY({select}))"  # As a join, it would read all of a queue that was empty when last analysed.

    def now(self) -> int:
        return int(self.query("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")[0][0]) * 1000

    def size(self) -> int:
        ours = f"relkind = 'r' AND relnamespace = '{SCHEMA}'::regnamespace"
        return int(self.query(f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE {ours}")[0][0])

    def close(self) -> None:
        if self._session is not None:
            self._session.close()

    def _values(self, table: Table) -> str:
        return self._arrays(table, list(table.columns))

    def _matches(self, table: Table, columns: Sequence[str]) -> str:
        if len(columns) == 1:
            return f"{columns[0]} {self.among(self._arrays(table, columns))}"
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
        return f"({body}) WITH ({_TIMER_STORAGE})" if table is OPERATIONS else f"({body})"

    def _lock_schema(self) -> None:
        [(encoding,)] = self.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise SetupError(f"{self.name} has the encoding {encoding}, which cannot hold every label: use UTF8")
        self.query(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
        if not self.query(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'"):
            self.query(f"CREATE SCHEMA {SCHEMA}")

    def _tables(self) -> list[str]:
        return [name for (name,) in self.query(f"SELECT tablename::text FROM pg_tables WHERE schemaname = '{SCHEMA}'")]
