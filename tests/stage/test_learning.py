import random
from collections import Counter

import pytest

from benchmarks.windows import WORKLOADS, simulate
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.engine.policy.learning import Sample, bucket, learn
from otel_deadline_processor.engine.policy.observing import observe
from tests.judge.cases import at, hex_id, receipts_of


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("training", [200, 2000])
def test_learned_windows_accuse_at_most_one_healthy_unit_in_a_thousand(workload, training):
    assert simulate(WORKLOADS[workload], training=training, tasks=3, units=3000).accused <= 1


def test_the_simulation_can_see_a_false_alarm():
    assert simulate(lambda chance: chance.expovariate(1 / 60), training=None, tasks=1, units=500).accused > 50


def test_cutting_runs_off_does_not_pull_the_estimate_down():
    chance, sample = random.Random(0), Sample(Counter(), Counter())
    for _ in range(5000):
        needed, allowed = chance.uniform(0, 100), chance.uniform(0, 150)
        (sample.ended if needed <= allowed else sample.cut_off)[bucket(int(min(needed, allowed) * SECOND))] += 1
    assert 90 <= learn({"estimate": sample}, 0)["estimate"] / SECOND <= 108


def test_time_in_waits_is_neither_work_nor_silence():
    receipts = receipts_of("""
    - {at: 0, event: delegated, handoff: h, outcome.expected: none}
    - {at: 7, event: accepted, handoff: h}
    - {at: 10, event: waiting, handoff: h, wait.id: a, wait.kind: dependency}
    - {at: 20, event: waiting, handoff: h, wait.id: b, wait.kind: dependency}
    - {at: 500, event: resumed, handoff: h, wait.id: a}
    - {at: 900, event: resumed, handoff: h, wait.id: b}
    - {at: 905, event: progress, handoff: h, progress.changed: true}
    - {at: 907, event: stopped, handoff: h, stop.cause: natural_finish}""")
    observed = observe(judge(receipts, at(1000)).units[hex_id("h")])
    assert {term: value / SECOND for term, value, _ in observed} == {
        "accept_within": 7,
        "estimate": 10,
        "stall_after": 8,
    }
