"""Simulated: how often learned windows accuse a healthy unit, and how soon they report a dead one.

Each seeded workload trains the stage's own observing and learning code. Fresh units then go before the judge, at the
last instant of their wait in the queue and of their longest silence.
"""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from benchmarks import Row
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.engine.policy.learning import Sample, bucket, learn
from otel_deadline_processor.engine.policy.observing import observe

Draw = Callable[[random.Random], float]

WORKLOADS: dict[str, Draw] = {
    "log-normal steps (median 2 s, sigma 1)": lambda chance: chance.lognormvariate(math.log(2), 1),
    "Pareto steps (from 0.5 s, index 1.5)": lambda chance: 0.5 * chance.paretovariate(1.5),
    "slow log-normal steps (median 30 s, sigma 1.3)": lambda chance: chance.lognormvariate(math.log(30), 1.3),
    "1 s steps, one in 50 a 40 s build": lambda chance: chance.expovariate(1 if chance.random() > 0.02 else 1 / 40),
}
_HANDOFF = "h"
_MONTH = 30 * 86_400 * SECOND


class Outcome(NamedTuple):
    accused: float
    """Healthy units in 1,000."""
    stall_after: float
    accept_within: float


def _healthy_unit(draw: Draw, chance: random.Random) -> list[Receipt]:
    """Queued for as long as one step, then 3 to 12 steps."""
    accepted, *steps, end = accumulate(int(draw(chance) * SECOND) for _ in range(chance.randint(4, 13)))
    facts = [
        (0, "delegated", {"task": "task", "outcome.expected": "none"}),
        (accepted, "accepted", {}),
        *((time, "progress", {"progress.changed": True}) for time in steps),
        (end, "stopped", {"stop.cause": "natural_finish"}),
    ]
    return [Receipt(time, "e", number, event, _HANDOFF, rest) for number, (time, event, rest) in enumerate(facts)]


def _learned(draw: Draw, chance: random.Random, training: int) -> dict[str, int]:
    observed: defaultdict[str, Sample] = defaultdict(lambda: Sample(since=0))
    for _ in range(training):
        for term, value, _ in observe(judge(_healthy_unit(draw, chance), _MONTH).units[_HANDOFF]):
            observed[term].ended[bucket(value)] += 1
    return DEFAULT_TERMS | learn(observed, _MONTH)


def _accused(receipts: list[Receipt], terms: dict[str, int]) -> bool:
    quietest = max(range(2, len(receipts)), key=lambda number: receipts[number].time - receipts[number - 1].time)
    return any(
        judge(receipts[:known], receipts[known].time, lambda *_: terms).units[_HANDOFF].verdict
        in ("stalled", "orphaned")
        for known in (1, quietest)
    )


def simulate(draw: Draw, *, training: int | None, tasks: int, units: int) -> Outcome:
    """Each of `tasks` learns from `training` units of its own (None: not at all), and then runs `units` more."""
    chance, accused, learned = random.Random(0), 0, []
    for _ in range(tasks):
        learned.append(terms := _learned(draw, chance, training) if training else DEFAULT_TERMS)
        accused += sum(_accused(_healthy_unit(draw, chance), terms) for _ in range(units))
    windows = (statistics.median(terms[name] for terms in learned) / SECOND for name in Outcome._fields[1:])
    return Outcome(1000 * accused / (tasks * units), *windows)


def measure() -> Iterator[Row]:
    for name, draw in WORKLOADS.items():
        fixed = simulate(draw, training=None, tasks=1, units=50_000)
        for training in (200, 5_000):
            learned = simulate(draw, training=training, tasks=10, units=5_000)
            path = f"Simulated {name}, learned from {training:,}"
            yield Row(f"{path}: healthy units accused", learned.accused, "in 1,000", "the defaults", fixed.accused)
            yield Row(f"{path}: a stall is reported after", learned.stall_after, "s", "the default", fixed.stall_after)
            yield Row(f"{path}: an orphan after", learned.accept_within, "s", "the default", fixed.accept_within)
