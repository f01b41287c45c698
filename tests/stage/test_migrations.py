"""Stores that commit 2aa0703 wrote: upgrading them, reading them as they are, and merging its shards."""

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from typer.testing import CliRunner

from otel_deadline_processor import metrics
from otel_deadline_processor.cli import app
from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.store import meta, migrations, schema
from otel_deadline_processor.store.database import connect
from tests.judge.cases import at
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED
from tests.stage.test_store import FORMATS, contents, copied


@pytest.fixture
def released(request, location, tmp_path):
    """Makes a store, on the same engine as `location`, from a fixture that `formats/write_shards.py` wrote."""

    def released(name):
        if "://" not in location:
            return str(shutil.copy(FORMATS / f"{name}.db", tmp_path))
        with psycopg.connect(url := request.getfixturevalue("postgres").new_database()) as connection:
            connection.execute((FORMATS / f"{name}.sql").read_text(encoding="utf-8"))
        return url

    return released


def prepared(location):
    with closing(connect(location)) as db:
        db.prepare()
    return location


def structure(location):
    """Every table, column, key, index and storage option, as the engine describes them."""
    if "://" in location:
        ours = "relnamespace = 'otel_deadline'::regnamespace"
        queries = [
            f"SELECT relname, relkind, reloptions, pg_get_indexdef(oid) FROM pg_class WHERE {ours}",
            "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'p'",
            "SELECT table_name, column_name, ordinal_position, data_type, collation_name, is_nullable, column_default,"
            " is_identity FROM information_schema.columns WHERE table_schema = 'otel_deadline'",
        ]
    else:
        queries = ["SELECT type, name, replace(sql, '\"', '') FROM sqlite_master WHERE type = 'index'"]
        queries += ["SELECT name, sql LIKE '%WITHOUT ROWID', NULL FROM sqlite_master WHERE type = 'table'"]
        queries += ["SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c"]
    with closing(connect(location)) as db:
        db.check()
        return db.format, [sorted(db.query(sql), key=repr) for sql in queries]


def gauges(rig):
    counts = rig.reader.counts()
    return +Counter({(labels[1], name): total for labels in counts for name, total in counts[labels].items()})


def counted_from_units(rig):
    return Counter((row.task, name) for row in rig.rows() for name in (row.verdict, *row.findings.split()))


def test_an_upgraded_store_has_the_schema_of_a_new_one_and_the_rows_of_a_copy(released, location):
    old = released("shard-0-7")
    assert copied(old, location) == 8
    assert structure(old)[0] == 1
    assert structure(prepared(old)) == structure(location)
    assert contents(old) == contents(location)
    assert not [name for name, _ in contents(old)["meta"] if "shard" in name]


def test_the_operations_of_an_upgraded_store_can_be_searched(released, start):
    rig = start(db=released("unsplit"))
    handoffs = [row for row in rig.rows() if row.handoff]
    assert handoffs
    for row in handoffs:
        assert row in [match.row for match in rig.reader.find(row.handoff)]
    assert any(row.worker_service is not None for row in handoffs)


def test_an_addition_to_the_schema_needs_no_step(released, location, monkeypatch):
    *others, last = schema.TABLES
    wider = last._replace(columns=last.columns | {"added": "text"}, indexes=(*last.indexes, "(added)"))
    tables = (*others, wider, schema.Table("added", "", {"name": "text"}, ("name",)))
    monkeypatch.setattr(schema, "TABLES", tables)
    monkeypatch.setattr(migrations, "TABLES", tables)
    assert copied(old := released("unsplit"), location) == 10
    assert structure(prepared(old)) == structure(location)


def test_a_shards_store_opens_whole_and_takes_any_operation(released, start, time):
    time.now = 20
    rig = start(db=released("shard-8-f"))
    for number in range(8):
        rig.send(VERIFIED, f"new {number}")
    rig.run_to(100)
    assert gauges(rig) == {("task-run", "complete"): 16, ("task-h", "complete"): 2, ("task-run", "stalled"): 2}


def test_an_upgrade_that_is_killed_changes_nothing(released):
    old = released("unsplit")
    before = structure(old)
    code = f"""
import os
from otel_deadline_processor.store import database, migrations
migrations.fill = lambda *_: os.kill(os.getpid(), 9)
database.connect({old!r}).prepare()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment, check=False).returncode == -signal.SIGKILL
    assert structure(old) == before
    assert len(contents(prepared(old))["operations"]) == 10


def test_stages_that_start_together_upgrade_once(released, caplog):
    caplog.set_level("INFO")
    with ThreadPoolExecutor() as threads:
        list(threads.map(prepared, [released("unsplit")] * 4))
    assert caplog.text.count("upgrading") == 1


def test_a_stage_writes_nothing_once_a_later_release_has_upgraded_its_store(start, location):
    rig = start()
    with closing(connect(location)) as later, later.transaction():
        meta.write(later, {"format": schema.FORMAT + 1})
    for write in (lambda: rig.take(RUNNING), rig.sweep):
        with pytest.raises(Unavailable, match="upgrade otel-deadline"):
            write()


def test_commands_that_only_read_leave_an_older_store_as_it_was(released, location):
    first, second = released("shard-0-7"), released("shard-8-f")
    before = structure(first), structure(second)
    assert CliRunner().invoke(app, ["policy", "suggest", "--db", first]).exit_code == 0
    assert "copied 18 operations" in CliRunner().invoke(app, ["copy", first, second, location]).output
    with pytest.raises(SetupError, match="already holds receipts"):  # The target was forgotten.
        copied(first, second)
    assert (structure(first), structure(second)) == before


@pytest.mark.parametrize("also", [(), ("unsplit",)], ids=["shards", "and the store from before the split"])
def test_merged_shards_go_on_as_one_store(released, start, time, location, also):
    time.now = 20
    assert copied(*map(released, (*also, "shard-0-7", "shard-8-f")), location) == 18
    merged = contents(location)
    observed = Counter()
    for task, term, _, _, ended, *_ in merged["observations"]:
        observed[task, term] += ended
    assert (observed["task-h", "estimate"], observed["task-run", "estimate"]) == (4, 12)
    assert dict(merged["meta"])["horizon"] == at(10 if also else 20)
    assert len(merged["outbox"]) == len(merged["transitions"]) == 22

    rig = start()
    rig.run_to(100)
    expected = {("task-run", "complete"): 16, ("task-h", "complete"): 4, ("task-run", "stalled"): 2}
    assert gauges(rig) == counted_from_units(rig) == expected
    assert [rig.history(f"open {n}") for n in range(6)] == [["working", "complete"]] * 4 + [["working", "stalled"]] * 2
    rig.run_to(30 * 86_400)
    rig.run_to(60 * 86_400)
    assert (rig.count("receipts"), rig.metric(metrics.UNITS), rig.metric(metrics.SET_ASIDE)) == (0, 0, 0)


def test_an_operation_that_two_sources_each_have_half_of_is_joined(start, location, tmp_path):
    whole = start(db=str(tmp_path / "whole.db"))
    whole.run_to(10)
    whole.send(HANDED_OFF)
    receipts = sorted(whole.operation().receipts)
    for name, half in (("a.db", receipts[:3]), ("b.db", receipts[3:])):
        start(db=str(tmp_path / name)).send(half)
    assert copied(tmp_path / "a.db", tmp_path / "b.db", location) == 1
    rig = start()
    assert (sorted(rig.operation().receipts), rig.verdict()) == (receipts, "complete/handoff")
    assert gauges(rig) == gauges(whole)


def test_what_one_source_has_expired_stays_gone_and_takes_nothing_from_another(start, time, location, tmp_path):
    time.now = 10
    start(db=str(tmp_path / "a.db")).take(VERIFIED, "not yet judged")
    expiring = start(db=str(tmp_path / "b.db"), retention=1)
    expiring.send(VERIFIED, "expired")
    expiring.run_to(2000)
    assert copied(tmp_path / "a.db", tmp_path / "b.db", location) == 1
    rig = start()
    rig.send(RUNNING, "expired")
    assert (rig.verdict("not yet judged"), rig.verdict("expired")) == ("complete/verified", None)
