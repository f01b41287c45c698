"""What holds for any receipts at all. Seeded generators make thousands of tangled operations quickly."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import ATTRIBUTES, EVENTS, SECOND
from otel_deadline.judge import WorkerStatus, judge, still_steady

from .cases import at, load_cases

HANDOFFS = ("a", "b", "c")
SECONDS = (0, 1, 5, 30, 31, 60, 120, 200, 700)


def value_of(name, rng):
    kind, _, choices = ATTRIBUTES[name]
    if kind == "instant":
        return at(rng.choice((*SECONDS, 900, 5000)))
    if kind == "seconds":
        return rng.choice(SECONDS) * SECOND
    by_kind = {"id16": HANDOFFS, "count": (1, 2, 2, 9), "flag": (True, False), "choice": choices}
    return rng.choice(by_kind.get(kind, ("x", "none")))


def noise(rng):
    """Any valid receipt, with little regard for sense."""
    event = rng.choice(list(EVENTS))
    _, required, optional = EVENTS[event]
    names = [*required, *(name for name in optional if rng.random() < 0.5)]
    handoff = rng.choice(HANDOFFS if "handoff.id" in required else (None, None, *HANDOFFS))
    facts = {name: value_of(name, rng) for name in names if name != "handoff.id"}
    time = at(rng.choice(SECONDS))
    arrived = rng.choice((None, time, time, time, time + SECOND, at(rng.choice(SECONDS))))
    return Receipt(
        time, rng.choice("wxyz"), rng.randrange(5), event, handoff, facts, "s", b"", arrived, rng.random() < 0.95
    )


def story(rng):
    """Units that begin properly and number their receipts, so that the later rows are reached."""
    receipts, written = [], Counter()
    drawn = [noise(rng) for _ in range(rng.randrange(12))]
    beginnings = [("started", None, "run")]
    for handoff in HANDOFFS[: rng.randrange(4)]:
        beginnings += [("delegated", handoff, "run"), ("accepted", handoff, handoff)][: rng.choice((1, 2, 2, 2))]
    for event, handoff, writer in beginnings:
        names = [name for name in EVENTS[event].optional if rng.random() < (0.15 if "handoff" in name else 0.5)]
        facts = {"task": "t"} | {name: value_of(name, rng) for name in names}
        receipts.append(Receipt(at(0), writer, written[writer], event, handoff, facts))
        written[writer] += 1
    for receipt in sorted(drawn, key=lambda receipt: receipt.time):
        writer = receipt.execution if receipt.event in ("started", "accepted") else receipt.handoff or "run"
        receipts.append(receipt._replace(execution=writer, sequence=written[writer], arrived=None))
        written[writer] += rng.choice((1,) * 15 + (2,))
    return receipts


def operations(count):
    rng = random.Random(0)
    yield from (case.receipts() for case in load_cases())
    for _ in range(count):
        yield [noise(rng) for _ in range(rng.randrange(25))]
        yield story(rng)


@pytest.fixture(scope="module")
def samples():
    return list(operations(500))


def beliefs(judgement):
    units = [(u.handoff_id, u.verdict, u.reason, u.findings, u.settled_at) for u in judgement.units.values()]
    return units, judgement.waiting


def timeline(receipts):
    """Each judgement from before the first receipt on, stepping only when the judge says to."""
    now = at(-10)
    while now is not None:
        judgement = judge(receipts, now)
        yield now, judgement
        assert judgement.next_change is None or judgement.next_change > now
        now = judgement.next_change


def test_order_and_duplicates_never_matter(samples):
    rng = random.Random(1)
    for receipts in samples:
        now = at(rng.choice(SECONDS))
        again = [receipt._replace(facts=dict(receipt.facts)) for receipt in receipts if rng.random() < 0.5]
        shuffled = rng.sample(receipts + again, len(receipts) + len(again))
        expected, variant = judge(receipts, now), judge(iter(shuffled), now)
        assert variant.duplicates == expected.duplicates + sum(receipt.trusted for receipt in again)
        assert replace(variant, duplicates=expected.duplicates) == expected
        assert list(variant.units) == list(expected.units)


def test_nothing_changes_before_next_change(samples):
    rng = random.Random(2)
    for receipts in samples:
        for now, judgement in timeline(receipts):
            last = at(10**9) if judgement.next_change is None else judgement.next_change - 1
            for later in (rng.randint(now, last), last):
                assert beliefs(judge(receipts, later)) == beliefs(judgement)


def test_nothing_changes_before_next_change_whatever_the_surroundings(samples):
    rng, reasons = random.Random(5), Counter()
    for receipts in samples:
        status = WorkerStatus(rng.choice((None, at(rng.choice(SECONDS)))), rng.choice((0, 5, 660)) * SECOND)
        moved = rng.choice((None, at(rng.choice(SECONDS))))
        around = SimpleNamespace(worker=lambda _, status=status: status, queue_moved_at=lambda *_, moved=moved: moved)
        now = at(0)
        while now is not None:
            judgement = judge(receipts, now, None, around)
            reasons.update(unit.reason for unit in judgement.units.values() if unit.explain())
            last = at(10**9) if judgement.next_change is None else judgement.next_change - 1
            assert beliefs(judge(receipts, last, None, around)) == beliefs(judgement)
            now = judgement.next_change
    assert reasons["worker_lost"] > 50


def test_progress_that_is_called_steady_changes_nothing_before_next_change(samples):
    rng, tried = random.Random(4), Counter()
    for receipts in [*samples, *(story(rng) for _ in range(3000))]:
        now = at(rng.choice(SECONDS))
        judgement = judge(receipts, now)
        for execution, steady in list(judgement.steady.items()) * 5:
            new = noise(rng)._replace(execution=execution, sequence=steady.sequence + rng.choice((0, 0, 0, 1, -1)))
            if rng.random() < 0.8:
                facts = {"progress.changed": rng.random() < 0.6, "progress.repeats": rng.choice((0, 1, 2, 6))}
                new = new._replace(event="progress", handoff=steady.handoff, facts=facts)
            passed = still_steady(judgement.steady, [new]) is not None
            tried[passed] += 1
            for later in (now, judgement.next_change - 1) if passed else ():
                assert beliefs(judge([*receipts, new], later)) == beliefs(judgement)
    assert min(tried[True], tried[False]) > 300


def test_time_alone_causes_few_judgements_and_ends_with_all_settled(samples):
    for receipts in samples:
        steps = list(timeline(receipts))
        _, last = steps[-1]
        waits = sum(len(unit.waits) for unit in last.units.values())
        assert len(steps) <= 1 + 6 * len(last.units) + waits
        assert last.waiting or all(unit.settled_at is not None for unit in last.units.values())


def test_results_are_sane_at_any_instant(samples):
    for receipts in samples:
        for now, judgement in timeline(receipts):
            used = sum(len(unit.receipts) for unit in judgement.units.values())
            assert used + judgement.duplicates == sum(receipt.trusted for receipt in receipts)
            for unit in judgement.units.values():
                assert "-" not in unit.explain()
                assert unit.work_left is None or 0 <= unit.work_left <= unit.terms["estimate"]
                assert unit.settled_at is None or unit.settled_at <= max(now, *(each.time for each in receipts))
                assert all(wait.closed_at is None or wait.closed_at >= wait.opened_at for wait in unit.waits)


def test_risk_agrees_with_work_left_counted_second_by_second(samples):
    compared = Counter()
    for receipts in samples:
        for second in (3, 45, 130, 210, 705):
            for unit in judge(receipts, at(second)).units.values():
                if unit.reason not in ("on_track", "budget_short") or unit.work_left is None:
                    continue
                stated = max(receipt.time for receipt in unit.receipts if "estimate" in receipt.facts)
                worked = sum(
                    unit.accepted_at is not None
                    and tick >= unit.accepted_at
                    and not any(wait.opened_at <= tick < wait.closed_at for wait in unit.waits)
                    for tick in range(stated, at(second), SECOND)
                )
                assert unit.work_left == max(0, unit.terms["estimate"] - worked * SECOND)
                assert (unit.deadline - at(second) < unit.work_left + unit.margin) == (unit.reason == "budget_short")
                compared[unit.reason, bool(unit.waits)] += 1
    assert len(compared) == 4


def test_untrusted_receipts_change_nothing_but_their_finding(samples):
    rng = random.Random(3)
    for receipts in samples:
        receipts = [receipt for receipt in receipts if receipt.trusted]
        forged = [noise(rng) for _ in range(5)] + [r._replace(arrived=0, time=at(3)) for r in receipts[:2]]
        now = at(rng.choice(SECONDS))
        attacked = judge([*(receipt._replace(trusted=False) for receipt in forged), *receipts], now)
        for handoff_id, unit in judge(receipts, now).units.items():
            if any(receipt.handoff == handoff_id for receipt in forged):
                unit.findings += ("untrusted_receipts",)
            assert attacked.units[handoff_id] == unit
