import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store.copy import copy
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.schema import FORMAT, TABLES
from otel_deadline_processor.store.units import Filter
from tests.judge.cases import receipts_of
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED

FORMATS = Path(__file__).with_name("formats")


def contents(location):
    with closing(connect(location)) as db:
        return {
            table.name: sorted(db.query(f"SELECT {', '.join(table.columns)} FROM {table.name}"), key=repr)
            for table in TABLES
        }


def copied(*locations):
    with ExitStack() as stack:
        *sources, target = (stack.enter_context(closing(connect(str(location)))) for location in locations)
        return copy(sources, target)


def test_a_newer_format_is_refused(start):
    start().stage.db.query("UPDATE meta SET value = ? WHERE name = 'format'", FORMAT + 1)
    with pytest.raises(SetupError, match=f"has format {FORMAT + 1}.*upgrade"):
        start()


def test_another_programs_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE meta (anything)")
    with closing(connect(str(tmp_path / "theirs.db"))) as db, pytest.raises(SetupError, match="not an otel-deadline"):
        db.prepare()


def test_a_copy_of_a_running_store_loses_nothing_either_way(start, location, tmp_path):
    rig = start(db=str(tmp_path / "first.db"), export="http://collector")
    rig.run_to(10)
    rig.send(HANDED_OFF)
    rig.send(RUNNING, "open")
    rig.take(VERIFIED, "not yet judged")
    assert copied(tmp_path / "first.db", location) == copied(location, tmp_path / "back.db") == 3
    assert contents(location) == contents(str(tmp_path / "back.db")) == contents(str(tmp_path / "first.db"))

    moved = start()
    moved.run_to(100)
    assert [moved.verdict(name) for name in ("job", "open", "not yet judged")] == [
        "complete/handoff",
        "stalled/silent",
        "complete/verified",
    ]


def test_a_copy_overwrites_nothing_and_invents_no_source(start, location, tmp_path):
    start().send(RUNNING)
    start(db=str(tmp_path / "other.db"))
    with pytest.raises(SetupError, match="already holds receipts"):
        copied(tmp_path / "other.db", location)
    with pytest.raises(SetupError, match="no such file"):
        copied(tmp_path / "typo.db", tmp_path / "new.db")
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("format-*.db")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(start, time, location, tmp_path, fixture):
    """Each file was written by `formats/write.py`, which says what it holds."""
    time.now = 20
    copied(shutil.copy(fixture, tmp_path), location)
    rig = start()
    assert (rig.verdict("handed off"), rig.verdict("not yet judged")) == ("complete/handoff", "complete/verified")
    assert rig.history("handed off", "h") == ["pending", "complete"]
    assert [each[:6] for each in sorted(rig.operation("handed off").receipts)] == [
        each[:6] for each in receipts_of(HANDED_OFF)
    ]
    assert (rig.metric(metrics.UNITS, verdict="complete"), rig.metric(metrics.SPAN_BACKLOG)) == (3, 5)
    assert rig.operation("open").judgement.units[None].terms["policy.version"] == "fixture"
    assert rig.count("observations") > 0
    rig.run_to(100)
    assert rig.history("open") == ["working", "stalled"]
    rig.run_to(30 * 86_400)
    rig.run_to(60 * 86_400)
    assert (rig.count("operations"), rig.metric(metrics.SET_ASIDE)) == (0, 0)


def test_pages_of_units_are_newest_first_and_miss_none(start):
    rig = start()
    for number in range(25):
        rig.take([{"at": -(number // 4), "event": "started", "task": f"task-{number % 2}"}], number)
    rig.sweep()
    pages = [rig.reader.newest(Filter(tasks=("task-0",), verdict="uncertain"), 5)]
    while pages[-1]:
        pages.append(rig.reader.newest(Filter(tasks=("task-0",), verdict="uncertain"), 5, pages[-1][-1][:3]))
    listed = [row for page in pages for row in page]
    assert (len(listed), listed) == (13, sorted(set(listed), reverse=True))


@pytest.mark.parametrize("url", ["postgresql://me:hun%ter2@localhost/x", "postgresql://me:hun@ter2@localhost/x"])
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(SetupError) as raised:
        connect(url)
    assert "ter2" not in str(raised.value)
