import random
from collections import Counter

import pytest

from otel_deadline.contract.reading import read_attribute
from otel_deadline.judge import FINDINGS, VERDICTS, judge
from otel_deadline_processor import metrics
from otel_deadline_processor.engine import review, sweeper
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.store import operations
from tests.judge.cases import at, hex_id, load_cases, receipts_of
from tests.stage.scenarios import HANDED_OFF, RUNNING, VERIFIED


def test_timers_fire_with_no_traffic_and_leave_a_history(start):
    rig = start()
    rig.send(RUNNING)
    for second, verdict in [(60, "working/on_track"), (61, "stalled/silent"), (300, "deadline_exceeded/running")]:
        rig.run_to(second)
        assert rig.verdict() == verdict
    assert [(each.verdict, each.at) for each in rig.operation().history] == [
        ("working", at(0)),
        ("stalled", at(61)),
        ("deadline_exceeded", at(300)),
    ]


def test_a_late_receipt_corrects_the_verdict(start):
    rig = start()
    receipts = receipts_of(HANDED_OFF)
    rig.send(receipts[:3])
    rig.run_to(30)
    rig.send(receipts[3:])
    assert rig.history(handoff="h") == ["pending", "orphaned", "complete"]
    assert rig.metric(metrics.UNITS, verdict="orphaned") == 0
    assert rig.metric(metrics.TRANSITIONS, verdict="orphaned", unit="handoff") == 1


def test_what_was_acknowledged_is_judged_after_a_restart(start):
    start().take(VERIFIED)
    assert start().verdict() == "complete/verified"


def test_any_order_and_any_copies_end_as_the_judge_says(start):
    """The rows and the gauges are kept up by increments, so they are checked against a judgement from scratch."""
    rig, chance = start(), random.Random(1)
    scenarios = {case.name.rsplit("-", 2)[0]: receipts_of(case.steps) for case in load_cases() if not case.needs_stage}
    rig.run_to(10_000)
    deliveries = [(name, receipt) for name, receipts in scenarios.items() for receipt in receipts * 2]
    chance.shuffle(deliveries)
    for number, (name, receipt) in enumerate(deliveries):
        rig.take([receipt._replace(arrived=max(receipt.time, at(10_000)))], name)
        if number % 100 == 0:
            rig.sweep()
    for second in (10_000, 10_500, 200_000):
        rig.run_to(second)
        rig.sweep()
        expected = {
            (hex_id(name, 32), handoff or ""): (unit.verdict, unit.reason, " ".join(unit.findings))
            for name, receipts in scenarios.items()
            for handoff, unit in judge(receipts, at(second), None, rig.operation(name).state.answers).units.items()
        }
        assert sorted((row[1:3], row[6:9]) for row in rig.rows()) == sorted(expected.items())
        current = rig.rows(current_at=at(second))
        counted = Counter(name for row in current for name in (row.verdict, *row.findings.split()))
        assert sum(map(Counter, rig.reader.counts().values()), Counter()) == counted
    assert rig.metric(metrics.RECEIPTS, result="duplicate") == len(deliveries) // 2


def test_copies_are_not_stored(start):
    rig = start()
    for _ in range(50):
        rig.send(VERIFIED)
    assert (len(rig.operation().receipts), rig.count("receipts"), rig.history()) == (3, 1, ["complete"])


def test_gauges_publish_zeros_and_let_go_of_a_settled_unit(start):
    rig = start()
    rig.run_to(10)
    rig.send(VERIFIED)
    assert sorted(rig.points(metrics.UNITS)) == [0] * (len(VERDICTS) - 1) + [1]
    assert rig.points(metrics.FLAGGED) == [0] * len(FINDINGS)
    rig.run_to(909)
    assert rig.metric(metrics.UNITS, verdict="complete", service="cases", task="task-run", unit="run") == 1
    rig.run_to(910)
    assert rig.points(metrics.UNITS) == [0] * len(VERDICTS)
    assert rig.verdict() == "complete/verified"


def test_the_alert_on_a_killed_run_ends_by_itself(start):
    rig = start()
    rig.send(RUNNING)
    for second, counted in [(300, 1), (300 + 3600, 1), (300 + 3600 + 899, 1), (300 + 3600 + 900, 0)]:
        rig.run_to(second)
        assert rig.metric(metrics.UNITS, verdict="deadline_exceeded") == counted


def test_old_news_raises_no_alert(start):
    rig = start()
    rig.run_to(86_400)
    rig.send(RUNNING)
    assert (rig.verdict(), rig.metric(metrics.UNITS)) == ("deadline_exceeded/running", 0)


def test_a_run_that_died_in_a_long_outage_still_raises_its_alert(start, time):
    start().send(RUNNING)
    time.now = 86_400
    rig = start()
    rig.run_to(86_500)
    assert rig.metric(metrics.UNITS, verdict="deadline_exceeded") == 1
    rig.run_to(86_500 + 900)
    assert rig.metric(metrics.UNITS) == 0


def test_each_fact_is_measured_once(start):
    rig = start()
    wait = "- {at: 5, event: waiting, handoff: h, wait.id: w, wait.kind: dependency, wait.until: 7}"
    for receipt in sorted(receipts_of(HANDED_OFF + wait)) * 2:
        rig.run_to(rig.time.now + 1)
        rig.send([receipt])
    assert rig.metric(metrics.ACCEPT_DURATION) == (1, 3)
    assert rig.metric(metrics.DURATION, unit="handoff") == (1, 6)
    assert rig.metric(metrics.WAIT_DURATION) == (1, 2)
    assert rig.metric(metrics.BUDGET_USED, unit="run") == (1, pytest.approx(2 / 300))
    assert rig.metric(metrics.STOPS, cause="natural_finish") == 2


def test_a_sweep_that_fails_has_not_happened(start, monkeypatch):
    rig = start()
    rig.take(VERIFIED)

    def fail(*_):
        raise Unavailable("disk full")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(operations.gauges, "add", fail)
        rig.sweep()
    assert (rig.verdict(), rig.metric(metrics.TRANSITIONS)) == (None, 0)
    rig.sweep()
    assert (rig.history(), rig.metric(metrics.TRANSITIONS)) == (["complete"], 1)


def test_an_operation_that_makes_the_judge_raise_is_set_aside(start, monkeypatch):
    rig = start()
    with monkeypatch.context() as patch:
        patch.setattr(review, "judge", lambda receipts, *rest: 1 / 0 if len(receipts) == 3 else judge(receipts, *rest))
        rig.take(VERIFIED, "poison")
        rig.send(RUNNING)
    assert (rig.verdict("poison"), rig.verdict(), rig.metric(metrics.SET_ASIDE)) == (None, "working/on_track", 1)
    rig.run_to(600)
    assert rig.verdict("poison") == "complete/verified"


def test_a_known_operation_that_is_set_aside_is_judged_again(start, monkeypatch):
    rig, receipts = start(), receipts_of(HANDED_OFF.replace("accept_within: 20", "accept_within: 9000"))
    rig.send(receipts[2:3])
    rig.run_to(100)
    with monkeypatch.context() as patch:
        patch.setattr(review, "judge", lambda *_: 1 / 0)
        rig.send(receipts)
    rig.run_to(700)
    assert rig.verdict() == "complete/handoff"


def test_a_long_run_is_not_read_again_for_each_receipt(start, monkeypatch):
    rig, judged = start(), []
    started, progress, stop = receipts_of("""
    - {at: 0, event: started, outcome.expected: none}
    - {at: 0, event: progress, progress.changed: true}
    - {at: 0, event: stopped, stop.cause: natural_finish}""")
    rig.send([started, *(progress._replace(sequence=number) for number in range(1, 40_000))])
    rig.run_to(5)
    monkeypatch.setattr(review, "judge", lambda *given: judged.append(1) or judge(*given))
    for number in range(40_000, 40_020):
        rig.send([progress._replace(sequence=number)])
    rig.send([stop._replace(sequence=40_020)])
    rig.run_to(7)
    assert (len(judged), rig.verdict()) == (1, "unverified/nothing_expected")


def test_a_backlog_of_new_and_known_operations_is_worked_off_in_several_sweeps(start, monkeypatch):
    for name, small in (("_BYTES_A_SWEEP", 3000), ("_OPERATIONS_A_SWEEP", 7), ("_READ_TOGETHER", 3)):
        monkeypatch.setattr(sweeper, name, small)
    rig, verified = start(), receipts_of(VERIFIED)
    for number in range(0, 60, 2):
        rig.send(verified[:1], number)
    for number in range(60):
        rig.take(verified if number % 2 else verified[1:], number)
        rig.take(RUNNING, f"open {number}")
    assert rig.stage.sweep()
    rig.sweep()
    rig.run_to(100)
    assert Counter(row.verdict for row in rig.rows()) == {"complete": 60, "stalled": 60}
    assert {len(rig.operation(number).receipts) for number in range(60)} == {3}


def test_labels_that_postgres_cannot_hold_do_no_harm(start):
    rig = start()
    rig.send([{"at": 0, "event": "started", "task": read_attribute("task", "a\0b")}])
    assert [row.task for row in rig.rows(tasks=("a\0b",))] == ["a\ufffdb"]


def test_plain_progress_is_stored_without_a_judgement_and_puts_off_the_stall(start, monkeypatch):
    rig, judged = start(), []
    monkeypatch.setattr(review, "judge", lambda *arguments: judged.append(rig.time.now) or judge(*arguments))
    steps = [{"at": second, "event": "progress", "progress.changed": True} for second in range(1, 100)]
    for second, receipt in enumerate(
        receipts_of([{"at": 0, "event": "started", "task": "t", "stall_after": 60}, *steps])
    ):
        rig.run_to(second)
        rig.send([receipt])
    assert judged == [0, 61]
    assert len(rig.operation().receipts) == 100
    rig.run_to(159)
    assert rig.verdict() == "uncertain/no_deadline"
    rig.run_to(160)
    assert rig.verdict() == "stalled/silent"


def test_only_the_watermarks_commit_does_not_wait_for_the_disk(start, tmp_path, monkeypatch):
    rig, normal, full = start(db=str(tmp_path / "own.db")), [(1,)], [(2,)]

    def fail(db, _):
        assert db.query("PRAGMA synchronous") == normal
        raise Unavailable("the disk is full")

    assert rig.stage.db.query("PRAGMA synchronous") == full
    monkeypatch.setattr(rig.stage.watermark, "advance", fail)
    with pytest.raises(Unavailable):
        rig.sweep()
    assert rig.stage.db.query("PRAGMA synchronous") == full


def test_a_stage_is_not_idle_in_the_second_before_a_timer(start):
    rig = start(lateness=5, retry_pause=0)
    rig.send([{"at": 0, "event": "started", "deadline": 3000, "estimate": 9, "stall_after": 20, "worker.id": "ab" * 8}])
    busy = []
    for second in range(10, 60):
        rig.run_to(second + 0.5)
        busy += [] if rig.stage.idle else [second]
        assert rig.verdict() == (
            "working/on_track" if second < 25 else "stalled/silent" if second < 40 else "stalled/worker_lost"
        )
    assert {24, 39} <= set(busy) <= {24, 25, 39, 40}
