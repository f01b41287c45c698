import pytest

from otel_deadline_processor import metrics
from tests.judge.cases import parse, receipts_of
from tests.stage.scenarios import HANDED_OFF, VERIFIED

DAY = 86_400


def later(steps, seconds):
    return [step | {name: step[name] + seconds for name in ("at", "deadline") if name in step} for step in parse(steps)]


@pytest.mark.parametrize("retention", [7 * DAY, 60])
def test_an_operation_expires_whole(start, retention):
    rig = start(retention=retention)
    rig.run_to(10)
    rig.send(HANDED_OFF)
    rig.run_to(9 + retention)
    assert len(rig.rows()) == 2
    rig.run_to(10 + retention)
    assert [rig.count(table) for table in ("operations", "receipts", "units", "transitions")] == [0, 0, 0, 0]
    assert (rig.operation(), rig.metric(metrics.UNITS), rig.metric(metrics.EXPIRED)) == (None, 0, 1)


@pytest.mark.parametrize(
    "steps",
    [
        "[{at: 0, event: started}, {at: 1, event: stopped, stop.cause: approval_required}]",
        "[{at: 0, event: started, deadline: 60}, {at: 1, event: waiting, wait.id: w, wait.kind: approval}]",
        "[{at: 0, event: started, deadline: 9000000}]",
    ],
)
def test_an_open_wait_or_a_live_deadline_keeps_it(start, steps):
    rig = start()
    rig.send(steps)
    rig.run_to(60 * DAY)
    assert rig.operation()


def test_retention_counts_from_arrival_for_receipts_that_come_late(start):
    rig = start()
    rig.run_to(30 * DAY)
    rig.send(VERIFIED)
    rig.run_to(36 * DAY)
    assert rig.verdict() == "complete/verified"


def test_a_late_copy_does_not_come_back_as_an_orphan(start):
    rig = start()
    rig.run_to(10)
    rig.send(HANDED_OFF)
    rig.run_to(400 * DAY)
    rig.send(receipts_of(HANDED_OFF)[:2])
    assert (rig.operation(), rig.rows(), rig.metric(metrics.RECEIPTS, result="expired")) == (None, [], 2)


def test_an_expired_id_can_be_used_again(start):
    rig = start()
    rig.run_to(10)
    rig.send(HANDED_OFF)
    rig.run_to(8 * DAY + 10)
    rig.send([step | {"by": "again"} for step in later(VERIFIED, 8 * DAY)])
    rig.send(receipts_of(HANDED_OFF)[:2])
    assert [row.verdict for row in rig.rows()] == ["complete"]


def test_a_long_operation_keeps_its_early_receipts_while_others_expire(start):
    rig = start()
    rig.send("[{at: 0, event: started, deadline: 9000000}]", "long")
    rig.run_to(10)
    rig.send(VERIFIED)
    rig.run_to(8 * DAY)
    rig.send("[{at: 0, event: started, lost: true}, {at: 1, event: stopped, stop.cause: error}]", "long")
    assert rig.verdict("long") == "failed/error"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_under_steady_load_the_file_stops_growing(start):
    rig, sizes = start(retention=3 * DAY), []
    for day in range(24):
        rig.run_to(day * DAY + 10)
        receipts = receipts_of(later(HANDED_OFF, day * DAY))
        for number in range(200):
            rig.take(receipts, (day, number))
        rig.sweep()
        sizes.append(rig.metric(metrics.STORE_SIZE))
    assert sizes[2] > 2 * sizes[0]
    assert sizes[-1] < 1.03 * sizes[11]
