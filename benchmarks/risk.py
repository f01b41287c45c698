"""How good a warning `progress(done=, total=)` gives, on simulated jobs, with the real SDK and the real judge.

A job has 20 to 200 items and takes 0.8 of its time at the median, so about a third miss. It reports each item, and
is only observed. Its first `timeout_risk` is its warning; a miss is a finish at or after the deadline.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

import otel_deadline as od
from benchmarks import Row
from otel_deadline.judge import judge
from otel_deadline.testing import capture

RULE = 0.8
"""The rule to beat warns when this share of the time is used."""


def steady(chance: random.Random, items: int) -> list[float]:
    return [chance.gammavariate(16, 1) for _ in range(items)]


def bursty(chance: random.Random, items: int) -> list[float]:
    """Runs of about eight quick items, between runs of about three that are eight times as slow."""
    slow, times = chance.random() < 3 / 11, []
    for _ in range(items):
        times.append(chance.gammavariate(4, 8 if slow else 1))
        slow ^= chance.random() < (1 / 3 if slow else 1 / 8)
    return times


def slowing(chance: random.Random, items: int) -> list[float]:
    """The last item takes 1.5 to 3 times as long as the first, as when a context grows."""
    growth = chance.uniform(0.5, 2)
    return [time * (1 + growth * index / items) for index, time in enumerate(steady(chance, items))]


Shape = Callable[[random.Random, int], list[float]]
SHAPES = (steady, bursty, slowing)


class Job(NamedTuple):
    """Times are shares of the time allowed."""

    load: float
    margin: float
    warned_at: float | None

    @property
    def missed(self) -> bool:
        return self.load >= 1


def simulate(shape: Shape, chance: random.Random) -> Job:
    allowed, load = chance.choice([120, 300, 900, 3600]), chance.lognormvariate(0, 0.5) * 0.8
    times = shape(chance, chance.randint(20, 200))
    scale = allowed * load / sum(times)
    with capture() as seen:
        with od.run("job", timeout=allowed, expect=None, enforce=False) as run:
            for done, time in enumerate(times, 1):
                seen.advance(time * scale)
                run.progress(done=done, total=len(times))
        receipts = seen.unit().receipts
    for known in range(1, len(receipts)):
        now: int | None = receipts[known - 1].time
        while now is not None and now < receipts[known].time:
            judgement = judge(receipts[:known], now)
            if judgement.units[None].verdict == "timeout_risk":
                return Job(load, run.margin / allowed, (now - receipts[0].time) / 1e9 / allowed)
            now = judgement.next_change
    return Job(load, run.margin / allowed, None)


class Score(NamedTuple):
    precision: float
    """The share of warnings that a miss followed."""
    precision_with_margin: float
    """The same, if a job that runs into its margin has missed, as it has when the budget is enforced."""
    warned_at: float
    """The share of the time used at the median warning of a miss. A miss with no warning counts as 1."""
    rule_precision: float


def score(seed: int, jobs: int, shapes: tuple[Shape, ...] = SHAPES) -> Score:
    chance = random.Random(seed)
    results = [simulate(shapes[index % len(shapes)], chance) for index in range(jobs)]
    warned = [job for job in results if job.warned_at is not None]
    return Score(
        statistics.mean(job.missed for job in warned),
        statistics.mean(job.load + job.margin >= 1 for job in warned),
        statistics.median(1 if job.warned_at is None else job.warned_at for job in results if job.missed),
        sum(job.missed for job in results) / sum(job.load > RULE for job in results),
    )


def measure() -> Iterator[Row]:
    rule = "a warning at 80% of the time"
    for name, shapes in [("all", SHAPES), *((shape.__name__, (shape,)) for shape in SHAPES)]:
        result = score(2026, 300 * len(shapes), shapes)
        path = f"Simulated timeout_risk, {name} jobs"
        yield Row(
            f"{path}: warnings followed by a miss", 100 * result.precision, "%", rule, 100 * result.rule_precision
        )
        yield Row(f"{path}: the same, with the margin enforced", 100 * result.precision_with_margin, "%")
        yield Row(f"{path}: time used at the median warning", 100 * result.warned_at, "%", rule, 100 * RULE)
