from otel_deadline_processor import limits, metrics
from tests.judge.cases import parse, receipts_of
from tests.stage.scenarios import VERIFIED

STARTED, CHECKED, STOPPED = parse(VERIFIED)


def test_past_the_cap_on_progress_a_run_keeps_moving_and_still_ends(start, monkeypatch):
    monkeypatch.setattr(limits, "PROGRESS_RECEIPTS", 10)
    rig = start()
    progress = [{"at": second, "event": "progress", "progress.changed": True} for second in range(1, 50)]
    steps = [STARTED | {"stall_after": 3}, *progress, CHECKED | {"at": 50}, STOPPED | {"at": 51}]
    for second, receipt in enumerate(receipts_of(steps)):
        rig.run_to(second)
        rig.send([receipt])
    assert set(rig.history()) == {"working", "complete"}
    assert len(rig.operation().receipts) + rig.metric(metrics.RECEIPTS, result="dropped") == len(steps)
    assert len(rig.operation().receipts) <= 13
    assert [row.findings for row in rig.rows()] == [""]


def test_a_loop_that_passes_the_cap_on_progress_is_still_a_loop(start, monkeypatch):
    monkeypatch.setattr(limits, "PROGRESS_RECEIPTS", 10)
    rig = start()
    progress = [{"at": second, "event": "progress", "progress.changed": second == 1} for second in range(1, 50)]
    for second, receipt in enumerate(receipts_of([STARTED | {"stall_after": 3}, *progress])):
        rig.run_to(second)
        rig.send([receipt])
    assert rig.metric(metrics.RECEIPTS, result="dropped") > 30
    assert [(row.verdict, row.reason, row.findings) for row in rig.rows()] == [("stalled", "looping", "")]


def test_handoffs_past_the_cap_are_refused_with_the_cause(start, monkeypatch):
    monkeypatch.setattr(limits, "HANDOFFS", 3)
    rig = start()
    handoffs = [{"at": 1, "event": "delegated", "handoff": f"h{number}"} for number in range(6)]
    receipts = receipts_of([STARTED, *handoffs, {"at": 2, "event": "accepted", "handoff": "h0"}, CHECKED, STOPPED])
    rig.send(receipts[:5])
    assert rig.send(receipts[5:]).refused == {"the operation has 3 handoffs already": 2}
    assert (len(rig.rows()), rig.verdict(), rig.operation().state.dropped) == (4, "complete/verified", 1)
    assert rig.metric(metrics.RECEIPTS, result="refused") == 2


def test_a_full_operation_still_gets_its_stop_and_its_check(start, monkeypatch):
    monkeypatch.setattr(limits, "OTHER_RECEIPTS", 5)
    rig = start()
    noise = [{"at": 1, "event": "resumed", "wait.id": "w"}] * 20
    for receipt in receipts_of([STARTED, *noise, CHECKED, STOPPED]):
        rig.send([receipt])
    assert (rig.verdict(), len(rig.operation().receipts)) == ("complete/verified", 7)


def test_forged_receipts_cannot_use_up_an_operations_limits(start, monkeypatch):
    for name in ("HANDOFFS", "OTHER_RECEIPTS", "UNTRUSTED_RECEIPTS"):
        monkeypatch.setattr(limits, name, 4)
    rig = start()
    rig.send([{"at": 0, "event": "delegated", "handoff": f"h{number}", "trusted": False} for number in range(50)])
    rig.send([STARTED, {"at": 1, "event": "delegated", "handoff": "real"}, CHECKED, STOPPED])
    assert (rig.verdict(), rig.verdict(handoff="real")) == ("complete/verified", "pending/acceptance")
    assert len(rig.operation().receipts) == 8


def test_only_service_and_task_overflow(start):
    rig = start(max_label_sets=2)
    for number in range(30):
        (receipt,) = receipts_of([STARTED | {"task": f"task-{number}"}])
        rig.send([receipt._replace(service="cases" if number < 20 else f"service-{number}")], number)
    assert {labels[:2]: counts["working"] for labels, counts in rig.reader.counts().items()} == {
        ("cases", "task-0"): 1,
        ("cases", "task-1"): 1,
        ("cases", "_other"): 18,
        ("_other", "_other"): 10,
    }
    assert (rig.metric(metrics.OVERFLOWED), len(rig.rows(tasks=("task-29",)))) == (28, 1)


def test_an_idle_label_set_makes_room_for_a_new_one(start):
    rig = start(max_label_sets=1)
    rig.send(VERIFIED)
    rig.run_to(1000)
    rig.run_to(90_000)
    assert rig.points(metrics.UNITS) == rig.points(metrics.TRANSITIONS) == []
    rig.send([{"at": 90_000, "event": "started", "task": "new"}], "new")
    assert rig.metric(metrics.UNITS, task="new") == 1


def test_thinning_does_not_turn_a_timeout_into_a_stall(start, monkeypatch):
    monkeypatch.setattr(limits, "PROGRESS_RECEIPTS", 10)
    rig = start()
    rig.run_to(30)
    rig.send(
        [
            {"at": 0, "event": "started"},
            {"at": 0, "event": "delegated", "handoff": "h"},
            {"at": 0, "event": "accepted", "handoff": "h"},
            {"at": 3, "event": "stopped", "stop.cause": "timeout"},
            *({"at": n, "event": "progress", "handoff": "h", "progress.changed": True} for n in range(1, 30)),
        ]
    )
    assert (rig.operation().state.dropped > 0, rig.verdict()) == (True, "bounded_stop/timeout")
