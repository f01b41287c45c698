"""Routine progress waits in the spool. Nothing that bears on an alarm does."""

import time
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline._export import lifecycle, lines, retries, sender
from otel_deadline._runtime import writer
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.watcher import Watcher
from otel_deadline.contract.signing import is_signed
from otel_deadline.contract.vocabulary import SECOND
from tests.export.helpers import until


@pytest.fixture
def agent(collector, monkeypatch):
    """Its clock moves only by `after`, and its sender only when it is woken or flushed."""
    ahead, wakes = [0], []
    began, wake = Clock().now(), sender.Sender.wake
    monkeypatch.setattr(Clock, "now", lambda clock: began + ahead[0])
    monkeypatch.setattr(sender.Sender, "wake", lambda self: wakes.append(wake(self)))
    monkeypatch.setattr(retries, "SCAN_EVERY", 3600)
    monkeypatch.setenv("OTEL_DEADLINE_SIGNING_KEY", "secret")
    monkeypatch.setenv("OTEL_DEADLINE_SECRET", "secret")
    processor = od.DeadlineSpanProcessor(tracer_provider=TracerProvider())

    def after(seconds):
        ahead[0] += round(seconds * SECOND)

    def settle():
        assert processor.force_flush() and processor.force_flush()
        wakes.clear()

    yield SimpleNamespace(after=after, settle=settle, wakes=wakes)
    processor.shutdown()


def report(agent, run, *states, every=1.1):
    for state in states:
        agent.after(every)
        run.progress(state)


def seconds_of_progress(collector):
    times = [each["span"].start_time_unix_nano for each in collector.receipts if "progress.changed" in each]
    return [round((time - times[0]) / SECOND) for time in times]


def test_the_latest_report_is_on_disk_at_once_and_only_that_is_sent(agent, collector, spool):
    with od.run("job", expect=None) as run:
        report(agent, run, "a")
        agent.settle()
        report(agent, run, "b", "c")
        assert not agent.wakes
        [left_by_a_kill] = [each for path in spool.rglob("*.jsonl") for each in lines.read(path.read_bytes()).records]
        assert is_signed(b"secret", "progress", left_by_a_kill.time, left_by_a_kill.attributes)
    agent.settle()
    assert collector.sequences == [0, 1, 2, 3]
    assert seconds_of_progress(collector) == [0, 2]
    assert collector.receipts[2]["span"].start_time_unix_nano == left_by_a_kill.time


def test_a_report_that_has_been_sent_keeps_its_number(agent, collector):
    with od.run("job", expect=None) as run:
        for state in "abc":
            report(agent, run, state)
            agent.settle()
    assert collector.sequences[:4] == [0, 1, 2, 3]
    assert seconds_of_progress(collector) == [0, 1, 2]


def test_replacing_leaves_no_long_silence_even_if_nothing_is_sent(agent, collector):
    with od.run("job", expect=None) as run:
        report(agent, run, "a")
        agent.settle()
        report(agent, run, *"bcdef", every=1.01)
        report(agent, run, "g", every=8)
        report(agent, run, "h", every=1.01)
    agent.settle()
    assert seconds_of_progress(collector) == [0, 2, 4, 5, 13, 14]
    assert collector.sequences == list(range(8))


@pytest.mark.parametrize(
    ("terms", "before", "silence", "last"),
    [
        pytest.param({"key": "again"}, "", 1.1, lambda run: run.progress("z"), id="the first of a restart"),
        pytest.param({}, "ab", 1.1, lambda run: run.progress("a"), id="a repeat"),
        pytest.param({}, "aba", 1.1, lambda run: run.progress("z"), id="after a repeat"),
        pytest.param({}, "ab", 10, lambda run: run.progress("z"), id="after a silence"),
        pytest.param({}, "ab", 1.1, lambda run: run.progress("z", estimate=5), id="an estimate"),
        pytest.param({"stall_after": 39}, "ab", 1.1, lambda run: run.progress("z"), id="a short window"),
        pytest.param({}, "ab", 0, lambda run: run.verify(False), id="a check"),
        pytest.param({}, "ab", 0, lambda run: run.delegate("part", expect=None), id="a handoff"),
    ],
)
def test_what_may_change_a_verdict_wakes_the_sender(agent, terms, before, silence, last):
    with od.run("job", expect="report", **terms) as run:
        report(agent, run, *before)
        agent.settle()
        agent.after(silence)
        last(run)
        assert agent.wakes


def test_routine_progress_leaves_by_itself(agent, collector, monkeypatch):
    monkeypatch.setattr(retries, "SCAN_EVERY", 0.01)
    with od.run("job", expect=None) as run:
        report(agent, run, "a")
        agent.settle()
        report(agent, run, "b")
        until(lambda: collector.sequences == [0, 1, 2])
        assert not agent.wakes


def test_a_second_report_within_the_interval_is_spooled_without_a_timer(agent):
    with od.run("job", expect=None) as run:
        report(agent, run, "a", "b")
        report(agent, run, "c", every=0)
        assert run._writer not in writer._process.holding


def test_a_new_runs_first_progress_waits_but_its_start_and_stop_do_not(agent):
    agent.settle()
    with od.run("job", expect=None) as run:
        assert agent.wakes
        agent.settle()
        report(agent, run, "a")
        assert not agent.wakes
    assert agent.wakes


def test_runs_with_nothing_to_follow_up_fall_due_together(agent):
    with od.run("first", expect=None) as first:
        agent.after(3)
        with od.run("second", expect=None) as second:
            agent.after(7)
            watcher = Watcher()
            for run in first, second:
                watcher.add(run._calls)
            watcher.look()
            assert second._calls.time_until_due() > 5 * SECOND


def test_the_sender_tells_of_a_machines_sleep(agent, monkeypatch):
    agent.settle()
    told = []
    monkeypatch.setattr(lifecycle, "after_sleep", [lambda: told.append(True)])
    agent.settle()
    assert not told
    slept = SimpleNamespace(time=lambda: time.time() + 600, monotonic=time.monotonic)
    monkeypatch.setattr(lifecycle, "time", slept)
    agent.settle()
    assert told
