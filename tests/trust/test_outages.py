"""An outage delays the alarms that rest on silence. It invents none, and hides none."""

import contextlib
import itertools
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipeline.parts import MergedCollector, Sink
from tests.servers import Stage, until
from tests.stage.sending import Writer

from .drill import (
    ALARMS,
    FULL,
    Agent,
    alarms,
    all_units,
    deliver,
    ending,
    finished,
    locked,
    packed,
    size,
    timers_pass,
    verdict,
)

RUNS = size(40, 1000)
WINDOW = size(5, 20)
LATENESS = size(3, 5)
RETRY_PAUSE = size(10, 30)


def through_two_outages(runs, *options, probe):
    """The stage goes down, then the Collector, and an agent dies in each outage. Returns the alarms on healthy runs."""
    with contextlib.ExitStack() as stack:
        collector = MergedCollector(backend_url=stack.enter_context(Sink()).url)
        stage = Stage("--lateness", LATENESS, *options, *(["--export", collector.return_url] if probe else []))
        collector.feed(stage.url)
        agents = [Agent(collector.url, count, WINDOW) for count in (1, 1, runs)]
        for process in (collector, stage, *agents):
            stack.enter_context(process)
        *victims, healthy = agents
        timers_pass(stage)
        for part, victim in zip((stage, collector), victims, strict=True):
            part.kill()
            victim.kill()
            time.sleep(WINDOW + LATENESS + 1)
            part.start()
            if FULL:  # Otherwise the second outage begins while the first one's backlog drains.
                timers_pass(stage)
        timers_pass(stage)
        for victim in victims:
            until(lambda victim=victim: verdict(stage, *victim.operations) in ("stalled/silent", "stalled/worker_lost"))
        healthy.finish()
        timers_pass(stage)
        until(lambda: {verdict(stage, operation) for operation in healthy.operations} == {"complete/verified"})
        assert len(healthy.operations) == runs
        return alarms(stage, healthy.operations)


@pytest.mark.integration
def test_the_stage_stops_and_then_the_collector():
    assert not through_two_outages(RUNS, "--retry-pause", RETRY_PAUSE, probe=True)


@contextlib.contextmanager
def killed(stage):
    stage.kill()
    yield
    stage.start()


@contextlib.contextmanager
def frozen(stage):
    stage.popen.send_signal(signal.SIGSTOP)
    yield
    stage.popen.send_signal(signal.SIGCONT)


def caught_midway(write, alarm, window):
    """A healthy run's receipts before an outage and in it, which earn that alarm unless timers wait."""
    if alarm == "orphaned":
        part = {"handoff__id": "0c" * 8}
        before = [write(), write("delegated", task="part", accept_within=window, **part)]
        return before, [write("accepted", **part), *ending(write)]
    term = {"stalled": "stall_after", "deadline_exceeded": "deadline", "false_complete": "verify_within"}[alarm]
    receipts, cut = finished(write, **{term: window}), 2 if alarm == "false_complete" else 1
    return receipts[:cut], receipts[cut:]


def drain_in_any_order(outage, retry_pause=RETRY_PAUSE):
    window = 1
    with Stage("--retry-pause", retry_pause) as stage:
        writers, dead = [Writer() for _ in range(RUNS)], Writer()
        before, backlog = [dead(stall_after=window)], []
        for write, alarm in zip(writers, itertools.cycle(sorted(ALARMS))):
            earlier, later = caught_midway(write, alarm, window)
            before, backlog = before + earlier, backlog + later
        deliver(stage.url, packed(*before))
        with outage(stage):
            time.sleep(window + 5 + 1)
        random.Random(0).shuffle(backlog)
        for start in range(10):
            deliver(stage.url, packed(*backlog[start::10]))
            time.sleep(0.1)
        until(lambda: verdict(stage, dead.operation) == "stalled/silent", 120)
        assert len(all_units(stage, verdict="complete")) == RUNS
        return alarms(stage, [write.operation for write in writers])


def test_with_no_collector_a_backlog_drains_in_any_order():
    outages = killed, frozen, locked
    with ThreadPoolExecutor(len(outages)) as pool:
        raised = {
            outage.__name__: found for outage, found in zip(outages, pool.map(drain_in_any_order, outages), strict=True)
        }
    assert raised == {"killed": {}, "frozen": {}, "locked": {}}


if FULL:  # The drills above can fail.

    @pytest.mark.integration
    def test_without_the_hold_the_outages_raise_every_false_alarm():
        assert through_two_outages(50, "--retry-pause", 0, probe=False).keys() == ALARMS

    def test_without_the_hold_the_backlog_raises_every_false_alarm():
        assert drain_in_any_order(killed, retry_pause=0).keys() == ALARMS


@pytest.mark.integration
def test_a_new_store_behind_a_collector_waits_for_the_backlog():
    healthy, dead = Writer(), Writer()
    with contextlib.ExitStack() as stack:
        collector = MergedCollector(backend_url=stack.enter_context(Sink()).url)
        stage = Stage("--export", collector.return_url, "--lateness", 1, "--retry-pause", 12, await_backlog=True)
        collector.feed(stage.url)
        stack.enter_context(stage)
        stack.enter_context(collector)
        deliver(collector.url, packed(healthy(ago=100, stall_after=60), dead(ago=100, stall_after=60)))
        until(lambda: verdict(stage, healthy.operation))
        deliver(
            collector.url,
            packed(
                healthy("progress", ago=45, progress__changed=True), healthy("stopped", stop__cause="natural_finish")
            ),
        )
        until(lambda: verdict(stage, dead.operation) == "stalled/silent")
        assert not alarms(stage, [healthy.operation])
