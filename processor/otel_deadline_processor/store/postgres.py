"""PostgreSQL, for replicas.

- Many rows travel as one array for each column, so a sweep is a handful of statements.
- Every statement runs in a transaction, and every setting lasts only for that transaction. Nothing is left on the
  server's session, so a pooler in transaction mode can hand it to another client.
- The server ends a transaction that is idle for `SILENCE` seconds, which frees the locks of a frozen replica. A
  replica that is only busy sends empty statements meanwhile.
- Any error closes the connection. The next one goes to whichever of the URL's hosts takes writes.
"""

import logging
import selectors
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store.database import READ_FORMAT, Database, Rows, conflict_clause
from otel_deadline_processor.store.schema import OPERATIONS, Table

_log = logging.getLogger(__name__)

SCHEMA = "otel_deadline"
SILENCE = 3
"""Seconds after which the server takes back the locks of a replica that is frozen or cut off."""

_HEARTBEAT = 0.5
_LONGEST_PAUSE = 60
"""Seconds between two statements of a transaction, after which a replica counts as stuck although it is alive."""
_TYPES = {"integer": "bigint", "text": "text", "bytes": "bytea"}
_DEFAULTS = {
    "application_name": "otel-deadline",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
# The tables change size faster than their statistics do, which misleads the planner. So it is kept to plain index
# scans, which also mark dead rows so that later scans skip them.
_SETTINGS = f"""
    SET LOCAL search_path = {SCHEMA};
    SET LOCAL idle_in_transaction_session_timeout = '{SILENCE}s';
    SET LOCAL tcp_user_timeout = '{SILENCE}s';
    SET LOCAL tcp_keepalives_idle = 1;
    SET LOCAL tcp_keepalives_interval = 1;
    SET LOCAL lock_timeout = '25s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off;
    SET LOCAL jit = off;
"""
_BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_SETTINGS}"
_BEGIN_WRITING = f"""BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
"""
# An upgrade locks `meta` exclusively, so it waits for this transaction, or this transaction sees the new format.
_CHECK_FORMAT = f"LOCK TABLE meta IN ACCESS SHARE MODE; {READ_FORMAT}"
# Stages of format 1 lock their tables in no fixed order, so an upgrade may deadlock with one and have to try again.
_LOCK_TABLES = """DO $$ BEGIN
    LOOP BEGIN
        LOCK TABLE meta, {tables};
        RETURN;
    EXCEPTION WHEN deadlock_detected THEN END; END LOOP;
END $$"""
# A queue's rows live for a moment, so it is vacuumed by count, and without the exclusive lock that shrinking takes.
_QUEUE_STORAGE = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false"
# A timer that moves leaves a dead index entry, which every sweep must skip until a vacuum. So vacuum early.
_TIMER_STORAGE = "autovacuum_vacuum_scale_factor = 0.02"


class _Session:
    """A connection that tells the server, while a long judgement keeps its transaction open, that it is alive."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        self._turn = threading.Lock()
        self._used_at = time.monotonic()
        threading.Thread(target=self._keep_alive, name="database heartbeat", daemon=True).start()

    def execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        with self._turn:
            try:
                cursor = self._connection.execute(sql, parameters, binary=parameters is not None)
                while cursor.nextset():  # Of several statements, the last one's rows are returned.
                    pass
                return cursor.fetchall() if cursor.description else []
            finally:
                self._used_at = time.monotonic()

    def ended(self) -> bool:
        """Whether the server has hung up. Between transactions, that is the only reason for it to send anything."""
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
                if in_transaction and _HEARTBEAT < time.monotonic() - self._used_at < _LONGEST_PAUSE:
                    self._connection.execute("")


class PostgreSQL(Database):
    shared = True
    LOCK = "FOR UPDATE"
    SKIP_LOCKED = "FOR UPDATE SKIP LOCKED"
    COLUMN_TYPES: ClassVar = _TYPES | {"text": 'text COLLATE "C"'}

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:
            self._parameters = {}
        # libpq's own errors would quote the URL, or the part of a password that it took for the host.
        if not self._parameters or any("@" in str(self._parameters.get(part)) for part in ("host", "port", "dbname")):
            raise SetupError("the PostgreSQL URL cannot be read: percent-encode any special character in its password")
        self.name = f"the PostgreSQL database {self._parameters.get('dbname', '')}".strip()
        self._session: _Session | None = None
        self._in_transaction = self._prepared = False
        self._wanted_server = "read-write"

    def check(self) -> None:
        self._wanted_server = "any"  # A command that only reads can use a standby.
        super().check()

    @contextmanager
    def _transaction(self, *, read_only: bool, checked: bool) -> Iterator[None]:
        begin = _BEGIN_READING if read_only else _BEGIN_WRITING
        try:
            found = self._execute(begin + _CHECK_FORMAT if checked else begin)
        except Unavailable as error:
            if self._prepared and isinstance(error.__cause__, psycopg.errors.UndefinedTable):
                self._create_again()
            raise
        self._in_transaction = True
        try:
            if checked:
                self._expect_format(found)
            yield
            self._execute("COMMIT")
        except BaseException:
            with suppress(Unavailable):
                self._execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _create_again(self) -> None:
        with suppress(SetupError):  # Some tables are left, so this is for the operator to mend.
            if not self.prepare():
                _log.error("the tables of %s were dropped while in use, and have been created again, empty", self.name)

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        if self._in_transaction:
            return self._execute(sql.replace("?", "%b"), parameters)
        with self.transaction():
            return self.query(sql, *parameters)

    def _execute(self, sql: str, parameters: Sequence[Any] | None = None) -> list[Any]:
        try:
            # Never reconnect within a transaction: its second half would go on without the first half's locks.
            if self._session is None or (not self._in_transaction and self._session.ended()):
                self.close()
                self._session = _Session({"target_session_attrs": self._wanted_server} | self._parameters)
            return self._session.execute(sql, parameters)
        except psycopg.Error as error:
            self.close()  # After a failover, the next connection may reach another server.
            cause = " ".join(str(error).partition("\n")[0].split())
            raise Unavailable(f"the database cannot be used: {cause}") from error

    def stream(self, sql: str) -> Iterator[list[Any]]:
        self.query(f"DECLARE stream NO SCROLL CURSOR FOR {sql}")
        yield from iter(lambda: self.query("FETCH 1000 FROM stream"), [])
        self.query("CLOSE stream")

    def among(self, select: str) -> str:
        # With IN, the planner would scan the whole of a queue that was empty when it was last analysed.
        return f"= ANY(ARRAY({select}))"

    def now(self) -> int:
        return int(self._execute("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")[0][0]) * 1000

    def size(self) -> int:
        ours = f"relkind = 'r' AND relnamespace = '{SCHEMA}'::regnamespace"
        return int(self.query(f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE {ours}")[0][0])

    def close(self) -> None:
        if self._session is not None:
            self._session.close()

    def insert(self, table: Table, rows: Rows, on_conflict: str | None = None) -> None:
        if rows:
            values, action = self._arrays(table, list(table.columns)), conflict_clause(table, on_conflict)
            self._bulk(f"INSERT INTO {table.name} ({', '.join(table.columns)}) {values} {action}", rows)

    def select(self, table: Table, columns: str, keys: Rows, *, lock: bool = False) -> list[Any]:
        if not keys:
            return []
        locking = f"ORDER BY {', '.join(table.key)} {self.LOCK}" if lock else ""
        return self._bulk(f"SELECT {columns} FROM {table.name} WHERE {self._matches(table, keys)} {locking}", keys)

    def delete(self, table: Table, keys: Rows) -> None:
        if keys:
            self._bulk(f"DELETE FROM {table.name} WHERE {self._matches(table, keys)}", keys)

    def _matches(self, table: Table, keys: Rows) -> str:
        columns = table.key[: len(keys[0])]
        if len(columns) == 1:
            return f"{columns[0]} {self.among(self._arrays(table, columns))}"
        return f"({', '.join(columns)}) IN ({self._arrays(table, columns)})"

    def _arrays(self, table: Table, columns: Sequence[str]) -> str:
        arrays = (f"?::{_TYPES[table.columns.get(column, 'integer')]}[]" for column in columns)
        return f"SELECT * FROM unnest({', '.join(arrays)})"

    def _bulk(self, sql: str, rows: Rows) -> list[Any]:
        return self.query(sql, *map(list, zip(*rows, strict=True)))

    def definition(self, table: Table) -> str:
        columns = ", ".join(f"{name} {self.COLUMN_TYPES[kind]}" for name, kind in table.columns.items())
        body = f"{columns}, PRIMARY KEY ({', '.join(table.key)})"
        if table.queue:
            return f"(number bigint GENERATED ALWAYS AS IDENTITY, {body}) WITH ({_QUEUE_STORAGE})"
        return f"({body}) WITH ({_TIMER_STORAGE})" if table is OPERATIONS else f"({body})"

    def _lock_schema(self) -> None:
        [(encoding,)] = self.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise SetupError(f"{self.name} has the encoding {encoding}, which cannot hold every label: use UTF8")
        # Another replica's upgrade may take longer than the usual wait for a lock.
        self._execute(f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}')); {_SETTINGS}")
        self._prepared = True
        if not self.query(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'"):
            self.query(f"CREATE SCHEMA {SCHEMA}")

    def _lock_tables(self) -> None:
        self._execute(_LOCK_TABLES.format(tables=", ".join(self._tables())))

    def rename_table(self, old: str, new: str) -> None:
        super().rename_table(old, new)
        self.query(f"ALTER INDEX {old}_pkey RENAME TO {new}_pkey")

    def columns(self, table: str) -> list[str]:
        live = f"attrelid = to_regclass('{SCHEMA}.{table}') AND attnum > 0 AND NOT attisdropped"
        return [name for (name,) in self.query(f"SELECT attname::text FROM pg_attribute WHERE {live}")]

    def _tables(self) -> list[str]:
        return [name for (name,) in self.query(f"SELECT tablename::text FROM pg_tables WHERE schemaname = '{SCHEMA}'")]
