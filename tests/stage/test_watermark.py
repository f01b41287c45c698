import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.store import probes
from tests.judge.cases import at, receipts_of
from tests.stage.scenarios import RUNNING

MOVING = """
- {at: 0, event: started, deadline: 9000, estimate: 90, stall_after: 60}
- {at: 50, event: progress, progress.changed: true}
- {at: 100, event: progress, progress.changed: true}
- {at: 150, event: progress, progress.changed: true}
- {at: 200, event: progress, progress.changed: true}
"""


class Pipeline:
    """Carries the stage's probe back to it, at once or when told to."""

    def __init__(self, rig):
        self.rig, self.queued = rig, []

    def queue(self):
        self.queued.append(self.rig.stage.clock.now())
        probes.note_sent(self.rig.stage.db, self.queued[-1])

    def deliver(self, chosen=slice(None)):
        self.rig.stage.take([Batch(probes=self.queued[chosen])])
        del self.queued[chosen]

    def flow(self):
        self.queue()
        self.deliver()

    def down(self):
        self.rig.stage.watermark.probe_failed(self.rig.stage.clock.now())


@pytest.fixture
def probing(start):
    rig = start(export="http://collector", lateness=5)
    pipeline = Pipeline(rig)
    rig.send(receipts_of(MOVING)[:1], "healthy")
    rig.send(RUNNING, "dead")
    rig.run_to(10, pipeline.flow)
    return rig, pipeline


def test_timers_allow_for_lateness(start):
    rig = start(lateness=5)
    rig.send(RUNNING)
    rig.run_to(65)
    assert rig.verdict() == "working/on_track"
    rig.run_to(66)
    assert (rig.verdict(), rig.metric(metrics.HOLDING), rig.metric(metrics.WATERMARK_LAG)) == ("stalled/silent", 0, 5)


def test_after_a_stop_the_senders_get_time_to_retry(start, time):
    rig, receipts = start(), receipts_of(MOVING)
    rig.send(receipts[:1], "healthy")
    rig.send(RUNNING, "dead")
    time.now = 200
    rig = start()
    rig.run_to(229)
    assert (rig.verdict("dead"), rig.metric(metrics.HOLDING)) == ("working/on_track", 1)
    for receipt in receipts[1:]:
        rig.send([receipt], "healthy")
    rig.run_to(230)
    assert (rig.history("healthy"), rig.verdict("dead")) == (["working"], "stalled/silent")


def test_turning_a_sender_away_holds_the_timers_up_to_the_cap(start):
    rig = start(max_hold=100)
    rig.send(RUNNING)
    rig.run_to(160, rig.stage.interrupt)
    assert rig.verdict() == "working/on_track"
    rig.run_to(162, rig.stage.interrupt)
    assert (rig.verdict(), rig.metric(metrics.HOLDING)) == ("stalled/silent", 1)


def test_no_timer_passes_a_receipt_that_is_acknowledged_but_not_judged(start, time):
    rig = start()
    rig.take(RUNNING)
    time.now = 4
    rig.stage.watermark.advance(rig.stage.db, rig.stage.clock.now)
    assert rig.stage.watermark.instant == at(0)


def test_a_collector_outage_delays_alarms_and_invents_none(probing):
    rig, pipeline = probing
    rig.run_to(200, pipeline.down)
    rig.run_to(220, pipeline.flow)
    assert (rig.verdict("dead"), rig.metric(metrics.HOLDING)) == ("working/on_track", 1)
    rig.send(MOVING, "healthy")
    rig.run_to(232, pipeline.flow)
    assert (rig.history("healthy"), rig.verdict("dead")) == (["working"], "stalled/silent")
    assert rig.metric(metrics.HOLDING) == 0


def test_timers_follow_a_lagging_queue(probing):
    rig, pipeline = probing
    rig.run_to(200, pipeline.queue)
    rig.send(receipts_of(MOVING)[:3], "healthy")
    pipeline.deliver(slice(90))
    rig.sweep()
    assert (rig.history("healthy"), rig.verdict("dead")) == (["working"], "stalled/silent")


def test_a_probe_that_overtakes_others_proves_nothing(probing):
    rig, pipeline = probing
    rig.run_to(200, pipeline.queue)
    pipeline.deliver(slice(1, None))
    rig.sweep()
    assert rig.history("healthy") == ["working"]


def test_a_lost_probe_holds_the_timers_no_longer_than_the_cap(start):
    rig = start(export="http://collector", max_hold=50)
    pipeline = Pipeline(rig)
    rig.run_to(5, pipeline.flow)
    rig.run_to(6, pipeline.queue)
    pipeline.queued.clear()
    rig.run_to(50, pipeline.flow)
    assert rig.metric(metrics.HOLDING) == 1
    rig.run_to(65, pipeline.flow)
    assert (rig.metric(metrics.HOLDING), rig.metric(metrics.WATERMARK_LAG)) == (0, 0)


@pytest.mark.parametrize("fate", [Pipeline.queue, Pipeline.down])
def test_a_probe_that_has_never_come_back_holds_nothing(start, fate):
    rig = start(export="http://metrics-only")
    pipeline = Pipeline(rig)
    rig.send(RUNNING)
    rig.run_to(61, lambda: fate(pipeline))
    assert rig.verdict() == "stalled/silent"


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_stages_clock_does_no_harm(start, time, step):
    rig = start()
    rig.send(RUNNING, "dead")
    time.step = step
    for second, receipt in zip(range(0, 201, 50), receipts_of(MOVING), strict=True):
        rig.run_to(second)
        rig.send([receipt], "healthy")
    assert (rig.history("healthy"), rig.verdict("dead")) == (["working"], "stalled/silent")
    assert rig.metric(metrics.CLOCK_STEP) == step


def test_a_step_that_lasts_is_followed_and_undoes_no_verdict(start, time):
    rig = start(max_hold=10)
    rig.send(RUNNING)
    rig.run_to(61)
    time.step = -3600
    rig.run_to(120, lambda: None)
    assert (rig.stage.clock.now(), rig.metric(metrics.HOLDING)) == (at(120 - 3600), 0)
    rig.send("[{at: -3490, event: effect, by: other, effect.key: k, effect.state: committed}]")
    rig.send([{"at": -3490, "event": "started", "deadline": -3000, "estimate": 1}], "new")
    assert (rig.history(), rig.verdict("new")) == (["working", "stalled"], "working/on_track")


@pytest.mark.parametrize("error", [3600, -3600])
def test_a_client_whose_clock_is_off_affects_only_itself(start, error):
    rig = start()
    rig.send(RUNNING)
    rig.send([{"at": error, "event": "started", "deadline": error + 300}], "off")
    rig.run_to(60)
    assert rig.history() == ["working"]
    assert rig.verdict("off") == ("uncertain/clock_skew" if error > 0 else "deadline_exceeded/running")
    rig.run_to(61)
    assert rig.verdict() == "stalled/silent"
