"""Fingerprints, coalescing and the estimate."""

import dataclasses
import os
import subprocess
import sys
import uuid
from collections import OrderedDict, deque
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType

import pydantic
import pytest

import otel_deadline as od
from benchmarks import risk
from tests.sdk.support import judged, of


@pytest.fixture
def run(seen):
    with od.run("export", timeout=10_000, estimate=10, expect=None) as run:
        yield run


def test_alternating_is_no_progress(seen, run):
    assert [run.progress(state) for state in "ABAB"] == [True, True, False, False]
    for _ in range(31):
        seen.advance(20)
        run.progress("A")
        run.progress("B")
    assert judged(seen) == "stalled/looping"
    run.progress("C")
    assert judged(seen) == "working/on_track"


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class Result:
    value: int
    took: object = dataclasses.field(default_factory=uuid.uuid4, compare=False)


class Model(pydantic.BaseModel):
    value: int = 1


def cycle(value):
    node = Plain(value)
    node.next = [node, {"again": node}]
    return node


def deep(value):
    nested = []
    for _ in range(150):
        nested = [nested]
    return [value, nested]


@pytest.mark.parametrize(
    "build",
    [
        str,
        bytes,
        Plain,
        Slotted,
        Result,
        Decimal,
        ValueError,
        cycle,
        deep,
        lambda n: Model(value=n),
        lambda n: {"ids": {n, "x", (1, 2)}},
        lambda n: {1: "a", "b": n, None: 0, (2, 3): {4}},
        lambda n: {n: None}.keys(),
        lambda n: {"a": n}.values(),
        lambda n: deque([0] * 5000 + [n] + [0] * 5000),
        lambda n: (date(2030, 1, n), Path("a"), uuid.UUID(int=1)),
        lambda n: Path(str(n)),
        lambda n: "\ud800" * n,
        lambda n: 10**5000 + n,
        lambda n: [float("nan"), n],
        lambda n: memoryview(bytes(n)),
    ],
)
def test_equal_values_repeat_and_different_ones_do_not(run, caplog, build):
    values = [build(1), build(1), build(2)]
    assert [run.progress(value) for value in values] == [True, False, True]
    assert not caplog.messages


def test_order_and_kind_of_mapping_do_not_matter(run):
    assert run.progress({"a": 1, "b": {"c": 2, "d": 3}})
    assert not run.progress(OrderedDict(b=MappingProxyType({"d": 3, "c": 2}), a=1))
    assert run.progress({1: "a", "b": 2})
    assert not run.progress({"b": 2, 1: "a"})
    assert run.progress(Model())
    assert not run.progress(Model(value=1))


def test_digests_agree_between_processes():
    code = "from otel_deadline.contract.digest import digest; print(digest(b'k', b'p', [set('abcdef'), range(3)]))"
    seeds = [{**os.environ, "PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in seeds}) == 1


def test_a_value_that_cannot_be_read_neither_raises_nor_accuses(run):
    class Broken:
        def __reduce_ex__(self, protocol):
            raise RuntimeError

        __repr__ = __reduce_ex__

    assert [run.progress(Broken()), run.progress(Broken())] == [True, True]
    assert [run.progress(item for item in items) for items in ("a", "b")] == [True, True]


def test_fingerprints_are_keyed_for_each_operation(seen):
    for _ in range(2):
        with od.run("export", expect=None) as run:
            run.progress("yes")
    assert len({receipt["progress.fingerprint"] for receipt in of(seen, "progress")}) == 2


def test_a_burst_is_coalesced_without_a_gap_and_keeps_its_last_change_and_its_last_report(seen, traces, run):
    for state in range(900):
        seen.advance(0.001)
        run.progress(state)
    last_change = traces.stamp()["progress.fingerprint"]
    run.progress(estimate=77)
    seen.advance(0.05)
    run.progress(1)
    run.verify(True)
    assert [receipt["sequence"] for receipt in seen.receipts] == list(range(len(seen.receipts)))
    assert len(seen.receipts) < 20
    change, estimate, repeat, check = seen.receipts[-4:]
    assert (change["progress.fingerprint"], change["progress.changed"], change["time"]) == (last_change, True, 0.9)
    assert (estimate["estimate"], repeat["progress.changed"], check["event"]) == (77, False, "outcome_checked")


def estimates(seen):
    return [receipt.get("estimate") for receipt in of(seen, "progress")]


def test_the_rate_predicts_a_miss_early(seen):
    with od.run("export", timeout=300, estimate=100, expect=None) as run:
        for done in range(1, 5):
            seen.advance(5)
            run.progress(done=done, total=100)
        assert estimates(seen)[-1] == pytest.approx(480)
        assert judged(seen) == "timeout_risk/budget_short"


def test_planning_and_waiting_are_not_part_of_the_rate(seen, run):
    seen.advance(500)
    for done in range(1, 6):
        run.progress(done=done, total=100)
        with run.waiting("quota"), run.waiting("build"):
            seen.advance(300)
        seen.advance(2)
    assert estimates(seen) == [None, None, None, pytest.approx(192), pytest.approx(190)]


def test_a_lone_report_is_timed_from_the_progress_before_it(seen, run):
    seen.advance(500)
    run.progress("plan")
    seen.advance(10)
    run.progress(done=1, total=5)
    assert estimates(seen) == [None, 40]


def test_items_of_an_earlier_execution_are_not_part_of_the_rate(seen):
    with od.run("export", timeout=900, expect=None) as first:
        ticket = first.pause()
    with od.resume(ticket) as run:
        for done in 50, 60:
            seen.advance(10)
            run.progress(done=done, total=100)
    assert estimates(seen) == [None, pytest.approx(40)]


def test_counts_at_the_edges(seen, run):
    for done, total in (5, 10), (5, 10), (12, 10), (0, 0), (1, None):
        seen.advance(10)
        run.progress(done=done, total=total)
    assert estimates(seen) == [10, None, 0, 0, None]
    assert [receipt["progress.changed"] for receipt in of(seen, "progress")] == [True, False, True, True, True]


def test_simulated_warnings_are_mostly_right_and_twice_as_early_as_the_rule():
    score = risk.score(seed=7, jobs=240)
    assert score.precision >= 0.8
    assert score.warned_at <= risk.RULE / 2
