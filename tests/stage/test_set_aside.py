"""One bad operation or row changes nothing else, and leaves nothing half written."""

from collections import Counter

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.engine import publish, review
from otel_deadline_processor.engine.policy import learner
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.store import operations
from otel_deadline_processor.store.schema import INBOX
from tests.judge.cases import at, hex_id, receipts_of
from tests.stage.scenarios import RUNNING, VERIFIED

POISON = hex_id("poison", 32)


def gauges(rig):
    return sum(map(Counter, rig.reader.counts().values()), Counter())


def raise_after_publishing(patch):
    save = review.Review._save

    def save_or_raise(self, row, parts, **options):
        if row.operation == POISON:
            raise RuntimeError
        save(self, row, parts, **options)

    patch.setattr(review.Review, "_save", save_or_raise)


def write_a_value_that_cannot_be_stored(patch):
    of = publish.UnitRow.of
    patch.setattr(publish.UnitRow, "of", lambda *a: of(*a)._replace(deadline=2**63) if a[0] == POISON else of(*a))


@pytest.mark.parametrize("fault", [raise_after_publishing, write_a_value_that_cannot_be_stored])
def test_an_operation_that_fails_late_writes_nothing_and_recovers(start, monkeypatch, fault):
    rig = start(export="http://collector", max_label_sets=2)
    rig.run_to(10)
    with monkeypatch.context() as patch:
        fault(patch)
        rig.take(VERIFIED.replace("estimate: 90", "estimate: 90, task: poisoned"), "poison")
        for number in range(20):
            rig.take(RUNNING, number)
        rig.sweep()
    assert (rig.reader.set_aside(), rig.metric(metrics.UNJUDGED)) == ({POISON}, 1)
    rig.send([{"at": 10, "event": "started", "task": "second", "deadline": 300, "estimate": 1}], "second")
    assert [rig.count(table) for table in ("units", "transitions", "outbox", "observations")] == [21, 21, 21, 0]
    assert gauges(rig) == {"working": 21}
    measured = metrics.TRANSITIONS, metrics.STOPS, metrics.OVERFLOWED, metrics.SET_ASIDE
    assert [rig.metric(metric) for metric in measured] == [21, 0, 0, 1]
    rig.run_to(610)
    assert (rig.history("poison"), rig.metric(metrics.STOPS)) == (["complete"], 1)
    assert gauges(rig) == {"complete": 1, "deadline_exceeded": 21}


@pytest.mark.parametrize("known", [True, False])
def test_a_store_that_the_first_release_left_half_written_heals(start, known):
    rig, receipts = start(), receipts_of(VERIFIED)
    rig.send(RUNNING)
    if known:
        rig.send(receipts[:1], "poison")
    db = rig.stage.db
    old_state = operations.find(db, POISON).state if known else b""
    rig.run_to(10)
    rig.send(receipts[known:], "poison")
    # That release kept the published rows, and saved the state from before them.
    db.query(
        "UPDATE operations SET state = ?, due = ?, settled = NULL WHERE operation = ?",
        old_state,
        at(20),
        POISON,
    )

    rig = start(retry_pause=0)
    rig.run_to(61)
    assert (rig.history("poison"), rig.verdict()) == (["working"] * known + ["complete"], "stalled/silent")
    assert (gauges(rig), rig.metric(metrics.SET_ASIDE)) == ({"complete": 1, "stalled": 1}, 0)


def test_a_damaged_inbox_row_stops_nothing(start, caplog):
    rig = start()
    rig.stage.db.insert(INBOX, [("0", at(0), b"\xc1")])
    rig.send(RUNNING)
    rig.run_to(61)
    assert (rig.verdict(), rig.count("inbox")) == ("stalled/silent", 0)
    assert "damaged row" in caplog.text


def test_a_fault_in_learning_stops_no_timer(start, monkeypatch):
    monkeypatch.setattr(learner, "histories", lambda _: 1 / 0)
    rig = start()
    rig.send(RUNNING)
    rig.run_to(61)
    assert rig.verdict() == "stalled/silent"


def test_a_probe_with_an_impossible_time_fails_no_receipt(start):
    rig = start()
    rig.stage.take([Batch({hex_id("job", 32): receipts_of(RUNNING)}, probes=[2**64 - 1])])
    rig.sweep()
    assert rig.verdict() == "working/on_track"
