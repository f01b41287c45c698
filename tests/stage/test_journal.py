"""Steady progress is stored without touching its operation, and nothing that happens to a stage loses it."""

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.engine import journal, journal_index, review
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.store import operations
from tests.judge.cases import hex_id, receipts_of
from tests.stage.test_store import copied

STEPS = [
    {"at": 0, "event": "started", "deadline": 3000, "estimate": 90, "stall_after": 60},
    *({"at": second, "event": "progress", "progress.changed": True} for second in range(1, 101)),
]
RECEIPTS = receipts_of(STEPS)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "journal.db")


def work(rig, seconds):
    """Send the receipts of these seconds, each on time."""
    for second in seconds:
        rig.run_to(second)
        rig.send([RECEIPTS[second]])


def stored(rig):
    return sorted(receipt.sequence for receipt in rig.operation().receipts)


def assert_stalls_after(rig, second):
    rig.run_to(second + 60)
    assert (rig.verdict(), stored(rig)) == ("working/on_track", list(range(second + 1)))
    rig.run_to(second + 61)
    assert (rig.history(), rig.metric(metrics.RECEIPTS, result="duplicate")) == (["working", "stalled"], 0)
    assert (stored(rig), rig.count("journal")) == (list(range(second + 1)), 0)


@pytest.fixture
def journaling(start, path):
    """A stage on SQLite whose journal holds the progress of the first five seconds."""
    rig = start(db=path, retry_pause=0)
    work(rig, range(6))
    assert rig.count("journal") == 5
    return rig


def test_progress_leaves_the_operations_rows_alone_and_is_read_with_them(journaling):
    before = operations.find(journaling.stage.db, hex_id("job", 32))
    work(journaling, range(6, 10))
    assert operations.find(journaling.stage.db, hex_id("job", 32)) == before
    assert (journaling.count("receipts"), stored(journaling)) == (1, list(range(10)))
    assert_stalls_after(journaling, 9)


def test_an_operation_has_a_bounded_share_of_the_journal(journaling):
    for second in range(6, 101):
        work(journaling, [second])
        assert journaling.count("journal") <= 32
    assert_stalls_after(journaling, 100)


def test_a_gap_is_found_at_once(journaling):
    work(journaling, [7])
    assert [row.findings for row in journaling.rows()] == ["missing_receipts"]


@pytest.mark.parametrize("changes", [1, 3, 1000])
def test_a_restart_goes_on_with_the_journal_as_it_is(start, path, monkeypatch, changes):
    monkeypatch.setattr(journal_index, "_changes_after", lambda _: changes)
    for seconds in (range(6), range(6, 10), range(10, 14)):
        rig = start(db=path, retry_pause=0)
        work(rig, seconds)
        assert (rig.count("journal"), rig.count("receipts")) == (seconds[-1], 1)
        assert rig.count("journal_index") <= 1 + changes
    assert_stalls_after(start(db=path, retry_pause=0), 13)


def test_a_restart_expects_no_progress_of_a_run_that_has_since_stalled(journaling, start, path):
    journaling.run_to(70)
    assert journaling.verdict() == "stalled/silent"
    rig = start(db=path, retry_pause=0)
    rig.send([RECEIPTS[6]._replace(time=RECEIPTS[59].time)])
    assert rig.verdict() == "working/on_track"


def test_a_second_process_on_the_file_sees_what_the_first_has_journaled(start, path):
    first, second = start(db=path, retry_pause=0), start(db=path, retry_pause=0)
    work(first, range(6))
    work(second, range(6, 10))
    work(first, range(10, 14))
    assert_stalls_after(second, 13)


@pytest.mark.parametrize("step", ["write", "committed"])
def test_a_sweep_that_fails_before_or_after_its_commit_loses_none(journaling, monkeypatch, step):
    def fail(self):
        raise Unavailable("the disk is full")

    journaling.run_to(6)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(journal.Journal, step, fail)
        journaling.send([RECEIPTS[6]])
    work(journaling, [7])
    assert_stalls_after(journaling, 7)


def test_an_operation_that_is_set_aside_keeps_its_progress(journaling, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(review, "judge", lambda *_: 1 / 0)
        journaling.run_to(61)
    assert (journaling.metric(metrics.SET_ASIDE), stored(journaling)) == (1, list(range(6)))


def test_an_operation_that_finds_no_room_in_memory_is_stored_as_on_a_replica(start, path, monkeypatch):
    monkeypatch.setattr(journal_index, "_BUCKET_BYTES", 0)
    rig = start(db=path)
    work(rig, range(6))
    assert rig.count("journal") == 0
    assert_stalls_after(rig, 5)


def test_a_copy_loses_none(journaling, start, path, location):
    copied(path, location)
    assert_stalls_after(start(retry_pause=0), 5)


def test_a_merge_keeps_the_progress_of_both_copies_of_an_operation(start, path, location, tmp_path):
    rigs = start(db=str(tmp_path / "other.db")), start(db=path)
    for second in range(6):
        for rig in rigs if second < 3 else rigs[1:]:
            work(rig, [second])
    copied(tmp_path / "other.db", path, location)
    assert stored(start()) == list(range(6))
