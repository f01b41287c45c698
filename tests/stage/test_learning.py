import random

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.engine.policy.learning import History, bucket, histories
from otel_deadline_processor.engine.policy.observing import observe
from tests.judge.cases import at, hex_id, receipts_of


def history_of(durations, allowed=300):
    history = History()
    for duration in durations:
        counts = history.elapsed.ended if duration < allowed else history.elapsed.cut_off
        counts[bucket(int(min(duration, allowed) * SECOND))] += 1
    return history


def risk_after(history, allowed=300):
    found = history.terms(allowed * SECOND).get("risk_after")
    return found and found / SECOND


@pytest.mark.parametrize(
    ("durations", "expected"),
    [
        ([299] * 40, None),
        ([299] * 20 + [400] * 39, None),
        ([299] * 20 + [400] * 40, 0),
        ([400] * 29, None),
        ([400] * 30, 0),
        ([10] * 100 + [400] * 9, None),
        ([10] * 100 + [400] * 10, pytest.approx(10.25, abs=0.25)),
        ([10] * 100 + [200] * 6 + [400] * 10, pytest.approx(205, abs=5)),
    ],
)
def test_a_warning_needs_ten_misses_and_two_for_each_run_that_ended_in_time(durations, expected):
    assert risk_after(history_of(durations)) == expected


def test_missing_a_short_deadline_says_nothing_of_a_longer_one():
    history = history_of([400] * 40)
    assert (risk_after(history, 200), risk_after(history, 320)) == (0, None)


@pytest.mark.parametrize(("median", "spread"), [(100, 1), (200, 0.5), (250, 0.2), (310, 0.1), (400, 0.5)])
def test_most_warnings_are_followed_by_a_miss(median, spread):
    chance = random.Random(0)
    durations = [median * chance.lognormvariate(0, spread) for _ in range(6000)]
    warn_at = risk_after(history_of(durations[:1000]))
    assert warn_at < 300
    warned = [duration for duration in durations[1000:] if duration > warn_at]
    assert sum(duration >= 300 for duration in warned) > len(warned) / 2


def test_cutting_runs_off_does_not_pull_the_estimate_down():
    chance, history = random.Random(0), History()
    for _ in range(5000):
        needed, allowed = chance.uniform(0, 100), chance.uniform(0, 150)
        counts = history.worked.ended if needed <= allowed else history.worked.cut_off
        counts[bucket(int(min(needed, allowed) * SECOND))] += 1
    assert 88 <= history.estimate / SECOND <= 96


def test_the_estimates_of_format_1_are_read_for_no_service():
    found = histories([("export", "estimate", 40, 30, 0), ("export", "stall_after", 60, 300, 0)])
    assert {service: each.estimate / SECOND for service, each in found["export"].items()} == {None: 102.4}


def test_time_in_waits_and_in_the_queue_is_not_work():
    receipts = receipts_of("""
    - {at: 0, event: delegated, handoff: h, outcome.expected: none}
    - {at: 7, event: accepted, handoff: h}
    - {at: 10, event: waiting, handoff: h, wait.id: a, wait.kind: dependency}
    - {at: 20, event: waiting, handoff: h, wait.id: b, wait.kind: dependency}
    - {at: 500, event: resumed, handoff: h, wait.id: a}
    - {at: 900, event: resumed, handoff: h, wait.id: b}
    - {at: 907, event: stopped, handoff: h, stop.cause: natural_finish}""")
    observed = observe(judge(receipts, at(1000)).units[hex_id("h")])
    assert {measure: value / SECOND for measure, value, _ in observed} == {"worked": 10, "elapsed": 907}


@pytest.mark.parametrize(
    ("stop", "cause", "elapsed"),
    [
        (270, "timeout", (300, True)),
        (310, "natural_finish", (300, True)),
        (None, None, (300, True)),
        (290, "natural_finish", (290, False)),
        (20, "timeout", (20, False)),
        (20, "error", (20, False)),
    ],
)
def test_only_running_out_of_time_is_a_miss(stop, cause, elapsed):
    steps = [{"at": 0, "event": "started", "deadline": 300, "margin": 30}]
    steps += [{"at": stop, "event": "stopped", "stop.cause": cause}] if stop else []
    observed = observe(judge(receipts_of(steps), at(1000)).units[None])
    assert [(value / SECOND, missed) for measure, value, missed in observed if measure == "elapsed"] == [elapsed]
