"""One very large operation through a real stage, at two sizes, until its last verdict is in the gauges.

It is sent at once, and again spread over some seconds, when the stage must not read all of it for every request.
Times are the stage's CPU.
"""

import random
import time
from collections.abc import Callable, Iterator

from benchmarks import Row
from benchmarks._load import (
    Fact,
    all_taken,
    cost,
    execution,
    judged,
    metric_sum,
    post_all,
    progress,
    requests,
    scaled,
    terms,
)
from tests.servers import Stage, until

_OPERATION = "0a" * 16
_ENDING: list[Fact] = [
    ("outcome_checked", {"outcome.verified": True, "outcome.source": "destination"}),
    ("stopped", {"stop.cause": "natural_finish"}),
]

Shape = Callable[[random.Random, int], tuple[list[bytes], int]]
"""Gives the receipts, and the number of units."""


def _long(chance: random.Random, size: int) -> tuple[list[bytes], int]:
    facts = [("started", terms(chance)), *(progress(chance) for _ in range(size)), *_ENDING]
    return [*execution(chance, _OPERATION, facts)], 1


def _wide(chance: random.Random, size: int) -> tuple[list[bytes], int]:
    handoffs = [{"handoff.id": chance.randbytes(8).hex()} for _ in range(size)]
    delegations = [("delegated", terms(chance) | {"task": "item"} | handoff) for handoff in handoffs]
    *receipts, check, stop = execution(chance, _OPERATION, [("started", terms(chance)), *delegations, *_ENDING])
    for handoff in handoffs:
        work = [("accepted", {}), progress(chance), *_ENDING]
        receipts += execution(chance, _OPERATION, [(event, facts | handoff) for event, facts in work])
    return [*receipts, check, stop], size + 1


def _microseconds(shape: Shape, size: int, rate: float | None) -> float:
    receipts, units = shape(random.Random(0), size)
    bodies = requests(receipts)

    def paced() -> Iterator[bytes]:
        for body in bodies:
            yield body
            time.sleep(len(receipts) / len(bodies) / rate if rate else 0)

    def work() -> None:
        post_all([stage.http], paced(), clients=1)
        until(lambda: metric_sum(stage, "agent_run_units", verdict="complete") == units, 600, pause=0.5)

    with Stage() as stage:
        judged(stage)  # The first reading costs more than later ones.
        took = cost(work, stage.pid)
        all_taken(stage, len(receipts))
    return took.cpu_seconds / size * 1e6


def measure() -> Iterator[Row]:
    for name, shape, size in (("progress receipts", _long, 100_000), ("handoffs", _wide, 10_000)):
        for pace, rate in (("at once", None), ("at 10,000 receipts a second", 10_000)):
            large, small = (_microseconds(shape, scaled(each), rate) for each in (size, size // 10))
            path = f"One operation with {scaled(size):,} {name}, sent {pace}"
            yield Row(path, large, "µs each", "a tenth as many", small)
