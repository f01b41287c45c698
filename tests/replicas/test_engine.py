"""What only PostgreSQL can get wrong, with stages in this process and a clock that the test moves."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from time import sleep

import psycopg
import pytest

from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store import inbox, meta, operations, outbox
from otel_deadline_processor.store import postgres as engine
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.records import pack
from otel_deadline_processor.store.schema import INBOX, OUTBOX
from tests.judge.cases import at, hex_id
from tests.servers import until
from tests.servers.postgres import waiting_for_locks
from tests.stage.rig import Rig, Time
from tests.stage.scenarios import RUNNING

pytestmark = pytest.mark.integration


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def rig(url, monkeypatch):
    with closing(Rig(Time(monkeypatch), db=url)) as rig:
        yield rig


@pytest.fixture
def other(url):
    """A connection that plays another replica, or the administrator."""
    with psycopg.connect(url, autocommit=True, options="-c search_path=otel_deadline") as connection:
        yield connection


def disconnect_the_rest(connection):
    rest = "datname = current_database() AND pid <> pg_backend_pid()"
    connection.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {rest}")


@pytest.mark.parametrize("queue", ["inbox", "outbox"])
def test_a_backlog_is_not_read_whole_when_the_statistics_call_its_queue_empty(rig, other, queue):
    db = rig.stage.db

    def fill():
        db.insert(INBOX, [("a", 0, pack({"a": []}))] * 5000)
        db.insert(OUTBOX, [("a", 0, b"")] * 5000)

    def work():
        if queue == "inbox":
            inbox.take(db, 10, 10)
        else:
            outbox.remove(db, [number for number, _ in outbox.lease(db, 10, now=1, until=2)])
            outbox.trim(db, 4980)

    fill()
    other.execute(f"DELETE FROM {queue}")
    other.execute(f"VACUUM ANALYZE {queue}")
    fill()
    rows_read = f"SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = '{queue}'"
    with db.transaction():
        [(before,)] = db.query(rows_read)
        work()
        assert 10 <= db.query(rows_read)[0][0] - before < 1000


def test_a_connection_that_ended_while_idle_is_replaced_unnoticed(rig, other):
    rig.send(RUNNING)
    assert rig.verdict() == "working/on_track"
    disconnect_the_rest(other)
    assert rig.verdict() == "working/on_track"


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_transaction_whose_connection_ends_fails_whole(rig, other, goes_on):
    db = rig.stage.db
    with pytest.raises(Unavailable), db.transaction():
        meta.write(db, {"first": 1})
        disconnect_the_rest(other)
        with pytest.raises(Unavailable):
            db.query("SELECT 1")
        if goes_on:
            meta.write(db, {"second": 1})
    assert not {"first", "second"} & meta.read(db).keys()


def test_a_slow_judge_is_not_taken_for_a_frozen_replica(rig):
    with rig.stage.db.transaction():
        meta.write(rig.stage.db, {"first": 1})
        sleep(engine.SILENCE + 1)
    assert meta.read(rig.stage.db)["first"] == 1


def test_an_operation_that_expires_while_a_replica_waits_for_it_is_still_claimed(rig, other, url):
    rig.send(RUNNING)
    db, operation = rig.stage.db, hex_id("job", 32)
    with ThreadPoolExecutor() as threads, db.transaction():
        with other.transaction():
            other.execute("SELECT FROM operations FOR UPDATE")
            claimed = threads.submit(operations.claim, db, [operation], 0)
            until(lambda: waiting_for_locks(url))
            other.execute("DELETE FROM operations")
        assert [row.state for row in claimed.result()] == [b""]
        other.execute("SET lock_timeout = 1")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            other.execute("INSERT INTO operations (operation) VALUES (%s)", [operation])


def test_a_replica_that_was_kept_waiting_does_not_set_the_horizon_back(rig, other, url):
    with ThreadPoolExecutor() as threads:
        with other.transaction():
            other.execute("SELECT FROM meta FOR UPDATE")
            swept = threads.submit(rig.stage.sweep)
            until(lambda: waiting_for_locks(url))
            rig.time.now = 20
            other.execute("UPDATE meta SET value = %s WHERE name IN ('horizon', 'ticked')", [at(19)])
        swept.result()
    assert (rig.stage.watermark.instant, rig.stage.watermark.holding) == (at(20), False)


def test_a_database_that_cannot_hold_every_label_is_refused(postgres):
    latin = postgres.new_database("TEMPLATE template0 ENCODING 'LATIN1'")
    with closing(connect(latin)) as db, pytest.raises(SetupError, match="UTF8"):
        db.prepare()


def test_a_user_who_only_owns_the_schema_can_create_the_tables(url, other):
    other.execute("CREATE ROLE tenant LOGIN")
    with closing(connect(url.replace("test@", "tenant@"))) as db:
        with pytest.raises(Unavailable, match="permission denied"):
            db.prepare()
        other.execute(f"CREATE SCHEMA {engine.SCHEMA} AUTHORIZATION tenant")
        assert [db.prepare(), db.prepare()] == [False, True]
