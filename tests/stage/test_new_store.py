"""A new store waits for the senders' backlog, and says so if no receipt has ever come."""

import pytest

from otel_deadline_processor import metrics
from tests.judge.cases import receipts_of
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED
from tests.stage.test_watermark import Pipeline

SENDER, WORKER = receipts_of(HANDED_OFF)[:3], receipts_of(HANDED_OFF)[3:]


def stalls_quickly(second):
    return [{"at": second, "event": "started", "deadline": 9000, "estimate": 1, "stall_after": 2}]


@pytest.mark.parametrize("restart", [False, True])
def test_earlier_runs_wait_for_the_rest_of_the_backlog(start, time, restart):
    time.now = 180
    rig = start()
    rig.send(SENDER)
    rig.send(RUNNING, "dead")
    if restart:
        rig = start()
    rig.run_to(209, lambda: None)
    assert (rig.verdict("dead"), rig.metric(metrics.HOLDING)) == ("working/on_track", 1)
    assert rig.operation("dead").judgement.units[None].verdict == "working"
    rig.send(WORKER)
    rig.run_to(211, lambda: None)
    assert (rig.history(handoff="h"), rig.verdict("dead")) == (["pending", "complete"], "stalled/silent")
    assert rig.metric(metrics.HOLDING) == 0


@pytest.mark.parametrize("export", [None, "http://collector"])
def test_a_run_that_begins_after_the_stage_does_not_wait(start, export):
    rig = start(export=export)
    rig.run_to(1)
    rig.send(stalls_quickly(1))
    rig.run_to(4)
    assert (rig.verdict(), rig.metric(metrics.HOLDING)) == ("stalled/silent", 0)


@pytest.mark.parametrize("fate", [Pipeline.queue, Pipeline.down])
def test_through_a_collector_the_wait_lasts_until_probes_come_back(start, time, fate):
    time.now = 180
    rig = start(export="http://collector")
    pipeline = Pipeline(rig)
    rig.send(SENDER)
    rig.send(RUNNING, "dead")
    rig.run_to(300, lambda: fate(pipeline))
    rig.send(stalls_quickly(200), "queued")
    assert (rig.verdict("dead"), rig.verdict("queued")) == ("working/on_track",) * 2
    rig.send(WORKER)
    rig.run_to(335, pipeline.flow)
    assert (rig.history(handoff="h"), rig.verdict("queued")) == (["pending", "complete"], "stalled/silent")


def test_with_no_route_back_for_probes_the_wait_ends_at_the_cap(start, time):
    time.now = 180
    rig = start(export="http://metrics-only", max_hold=50)
    rig.send(RUNNING)
    rig.run_to(230)
    assert rig.verdict() == "working/on_track"
    rig.run_to(231)
    assert rig.verdict() == "stalled/silent"


def test_having_had_a_receipt_outlasts_restarts_and_retention(start):
    start()
    rig = start(retention=1, retry_pause=0)
    assert not rig.reader.ever_received()
    rig.take(VERIFIED)
    assert rig.reader.ever_received()
    rig.sweep()
    assert rig.reader.ever_received()
    rig.run_to(5000)
    assert (rig.count("operations"), start().reader.ever_received()) == (0, True)
