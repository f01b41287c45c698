"""A stage on PostgreSQL through a failover, behind a pooler, with its tables dropped, and during an upgrade."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from otel_deadline_processor.errors import Unavailable
from tests.servers import until
from tests.servers.postgres import PgBouncer, Postgres, waiting_for_locks
from tests.stage.rig import Rig, Time
from tests.stage.scenarios import RUNNING
from tests.stage.test_migrations import prepared
from tests.stage.test_store import FORMATS, copied

pytestmark = pytest.mark.integration


@pytest.fixture
def time(monkeypatch):
    return Time(monkeypatch)


def execute(url, sql):
    with psycopg.connect(url, autocommit=True, application_name="another program") as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def test_it_finds_the_server_that_takes_writes_and_follows_a_promotion(time, tmp_path):
    with Postgres(fsync="off") as primary, Postgres(standby_of=primary, fsync="off") as standby:
        both = f"postgresql://test@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        with closing(Rig(time, db=both)) as rig:
            rig.send(RUNNING, "before")
            assert rig.verdict("before")
            primary.stop()  # It waits until the standby has everything.
            with pytest.raises(Unavailable, match="connection"):
                rig.take(RUNNING, "refused")
            [(written,)] = execute(standby.url(), "SELECT pg_last_wal_receive_lsn()")
            until(lambda: execute(standby.url(), f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])
            assert copied(standby.url(), tmp_path / "backup.db") == 1

            execute(standby.url(), "SELECT pg_promote()")
            rig.send(RUNNING, "after")
            assert [rig.verdict(name) for name in ("before", "refused", "after")] == [
                "working/on_track",
                None,
                "working/on_track",
            ]


@pytest.mark.parametrize("size", [1, 3])
def test_behind_a_pooler_in_transaction_mode_it_neither_leaves_settings_nor_needs_them(postgres, time, tmp_path, size):
    with PgBouncer(postgres, size) as pooler:
        url = pooler.url(postgres.new_database())
        settings = "SELECT name, setting FROM pg_settings"
        before = execute(url, settings)
        with closing(Rig(time, db=url)) as rig:
            rig.send(RUNNING)
            assert [execute(url, settings) for _ in range(size)] == [before] * size
            with ThreadPoolExecutor() as threads:  # Together, so that the pool grows to its size.
                list(threads.map(execute, [url] * size, ["SELECT pg_sleep(0.1); SET search_path = theirs"] * size))
            rig.run_to(100)
            assert rig.history() == ["working", "stalled"]
            assert copied(url, tmp_path / "backup.db") == 1


def test_dropped_tables_are_refused_once_and_then_created_again(postgres, time, caplog):
    with closing(Rig(time, db=(url := postgres.new_database()))) as rig:
        rig.send(RUNNING, "before")
        execute(url, "DROP SCHEMA otel_deadline CASCADE")
        with pytest.raises(Unavailable):
            rig.take(RUNNING)
        rig.send(RUNNING)
        assert (rig.verdict(), caplog.text.count("were dropped")) == ("working/on_track", 1)


def test_an_upgrade_waits_for_a_stage_of_format_1_which_can_then_store_nothing(postgres):
    url = postgres.new_database()
    execute(url, (FORMATS / "unsplit.sql").read_text(encoding="utf-8"))
    acknowledge = "INSERT INTO inbox (shard, arrived, body) VALUES ('0', 0, '\\x80')"
    with psycopg.connect(url, options="-c search_path=otel_deadline") as old, ThreadPoolExecutor() as threads:
        old.execute("SET deadlock_timeout = '1min'")  # So the upgrade is the one that must give way.
        old.execute(acknowledge)
        upgrade = threads.submit(prepared, url)
        until(lambda: waiting_for_locks(url))
        old.execute("SELECT FROM meta")
        old.commit()
        upgrade.result()
        assert old.execute("SELECT count(*) FROM inbox").fetchall() == [(1,)]
        with pytest.raises(psycopg.errors.UndefinedColumn):
            old.execute(acknowledge)
