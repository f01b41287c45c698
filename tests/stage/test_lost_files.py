"""SQLite's files are deleted, moved or replaced under a running stage."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.store import inbox
from tests.stage.scenarios import RUNNING
from tests.stage.test_store import FORMATS, contents, copied


@pytest.fixture
def location(tmp_path):
    (tmp_path / "data").mkdir()
    return str(tmp_path / "data/stage.db")


def delete(*suffixes):
    return lambda path: [Path(f"{path}{suffix}").unlink() for suffix in suffixes]


def replace(path):
    Path(shutil.copy(FORMATS / "format-1.db", path.parent)).replace(path)


ACCIDENTS = {
    "all deleted": delete("", "-wal", "-shm"),
    "database deleted": delete(""),
    "log deleted": delete("-wal"),
    "index deleted": delete("-shm"),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "moved": lambda path: path.rename(path.with_name("moved.db")),
    "replaced": replace,
    "emptied": lambda path: path.write_bytes(b""),
}


def after_a_crash(location, tmp_path):
    """How many operations another process would find in the files as they are."""
    shutil.copytree(Path(location).parent, tmp_path / "crashed")
    return copied(tmp_path / "crashed/stage.db", tmp_path / "found.db")


@pytest.mark.parametrize("first", ["a write", "a reader", "a new reader", "the commit"])
@pytest.mark.parametrize("accident", ACCIDENTS.values(), ids=ACCIDENTS)
def test_nothing_that_was_acknowledged_is_lost(start, location, tmp_path, caplog, monkeypatch, accident, first):
    rig = start()
    rig.send(RUNNING, "before")
    assert rig.verdict("before")
    with monkeypatch.context() as patch, ThreadPoolExecutor() as threads:
        if first == "the commit":
            append = inbox.append
            patch.setattr(inbox, "append", lambda *arguments: (append(*arguments), accident(Path(location))))
        else:
            accident(Path(location))
        if first == "a reader":
            assert rig.verdict("before")
        if first == "a new reader":
            assert threads.submit(rig.verdict, "before").result()
        rig.take(RUNNING, "after")
    assert after_a_crash(location, tmp_path) == 2
    rig.sweep()
    assert rig.verdict("before") == rig.verdict("after") == "working/on_track"
    assert caplog.text.count("has been written again") == 1


def test_a_file_that_took_the_stores_place_is_kept_and_never_overwritten(start, location, tmp_path):
    rig = start()
    replace(Path(location))
    rig.send(RUNNING, "first")
    replace(Path(location))
    with pytest.raises(Unavailable, match=r"move .*stage\.db\.replaced away"):
        rig.take(RUNNING, "second")
    kept = Path(f"{location}.replaced").rename(tmp_path / "kept.db")
    assert kept.read_bytes() == (FORMATS / "format-1.db").read_bytes()
    rig.send(RUNNING, "second")
    assert len(contents(location)["operations"]) == 2


def test_receipts_are_refused_until_the_file_can_be_written_again(start, location, tmp_path):
    rig, folder = start(), Path(location).parent
    rig.send(RUNNING, "before")
    shutil.rmtree(folder)
    folder.touch()
    with pytest.raises(Unavailable):
        rig.take(RUNNING, "refused")
    folder.unlink()
    rig.sweep()
    assert after_a_crash(location, tmp_path) == 1


def test_receipts_are_refused_for_good_once_stored_pages_are_gone(start, location):
    rig = start()
    rig.send(RUNNING)
    rig.stage.db.query("PRAGMA wal_checkpoint(TRUNCATE)")
    rig.stage.db.query("PRAGMA shrink_memory")
    Path(location).write_bytes(b"")
    for _ in range(2):
        with pytest.raises(Unavailable):
            rig.take(RUNNING, "refused")
