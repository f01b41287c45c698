"""What a judgement holds beside the verdicts."""

import sys

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import VERDICTS, Judgement, Queues, Wait, judge

from .cases import at, hex_id, load_cases, receipts_of

H1, H2 = hex_id("h1"), hex_id("h2")
START = {"at": 0, "event": "started"}
CASES = {case.name: case for case in load_cases()}


def judged(name, seconds=None):
    case = CASES[name]
    return judge(case.receipts(), case.now if seconds is None else at(seconds))


def test_no_receipts():
    assert judge([], at(0)) == Judgement({}, None, 0, None, False, {})


def test_verdicts_rank_and_page_as_promised():
    assert " ".join(VERDICTS) == (
        "failed false_complete deadline_exceeded orphaned stalled waiting_unrouted timeout_risk bounded_stop "
        "uncertain waiting working pending unverified complete"
    )
    assert [name for name, verdict in VERDICTS.items() if verdict.page] == list(VERDICTS)[1:6]
    assert [name for name, verdict in VERDICTS.items() if not verdict.next_action] == list(VERDICTS)[-4:]


def test_a_unit_describes_itself():
    receipts = CASES["handoff_verified-h1-500"].receipts()
    receipts = [r._replace(service="sender" if r.execution == hex_id("run") else "worker") for r in receipts]
    unit = judge(receipts, at(500)).units[H1]
    assert (unit.handoff_id, unit.parent_id, unit.task, unit.service) == (H1, None, "task-h1", "sender")
    assert (unit.began_at, unit.accepted_at, unit.last_movement, unit.stopped_at) == (at(5), at(20), at(200), at(400))
    assert (unit.stop_cause, unit.deadline, unit.work_left, unit.margin) == (
        "natural_finish",
        at(3600),
        220 * SECOND,
        0,
    )
    assert (unit.terms["deadline"], unit.terms["outcome.expected"]) == (at(3600), "evidence-file")
    assert unit.receipts == [receipt for receipt in receipts if receipt.handoff]


def test_a_pause_is_a_wait_and_no_stop():
    judgement = judged("approval_routed-run-2000")
    unit = judgement.units[None]
    assert (unit.stopped_at, unit.stop_cause, judgement.waiting) == (None, None, True)
    assert unit.waits == [Wait("approval", None, "finance", at(9000), at(9), None, True)]


def test_replacement_closes_a_sub_agents_wait():
    judgement = judged("approval_inside_a_sub_agent-run-3010")
    assert (judgement.units[H1].waits[0].closed_at, judgement.waiting) == (at(3000), False)


def test_parents_come_first():
    steps = [
        {"at": 1, "event": "delegated", "handoff": "h2", "handoff.parent_id": "h1"},
        {"at": 2, "event": "delegated", "handoff": "h1"},
        {"at": 3, "event": "started"},
    ]
    units = judge(receipts_of(steps), at(5)).units
    assert (list(units), units[H2].parent_id) == ([None, H1, H2], H1)


def test_live_until_is_the_latest_deadline_of_a_unit_still_going():
    assert judged("deadlines_flow_down_only-run-50").live_until == at(900)
    assert judged("handoff_verified-run-500").live_until is None


def test_the_first_arrival_of_an_identity_stands():
    (first,) = receipts_of([{**START, "at": 1, "task": "z", "arrived": 5}])
    (second,) = receipts_of([{**START, "task": "a", "arrived": 6}])
    for receipts in ([first, second, second], [second, first, first]):
        judgement = judge(receipts, at(9))
        assert (judgement.units[None].task, judgement.duplicates) == ("z", 2)


def test_a_huge_sequence_number_is_only_a_gap():
    (started,) = receipts_of([START])
    assert judge([started._replace(sequence=2**63 - 1)], at(1)).units[None].findings == ("missing_receipts",)


@pytest.mark.parametrize("closed", [False, True], ids=["chain", "cycle"])
def test_nesting_deeper_than_the_stack(closed):
    depth = 10_000
    assert depth > sys.getrecursionlimit()
    steps = [START, {"at": 1, "event": "delegated", "handoff": 1} | ({"handoff.parent_id": depth} if closed else {})]
    steps += ({"at": 1, "event": "delegated", "handoff": n + 1, "handoff.parent_id": n} for n in range(1, depth))
    units = judge(receipts_of(steps), at(2)).units
    sound = [n for n in range(1, depth + 1) if units[hex_id(n)].reason != "contradiction"]
    assert sound == ([] if closed else list(range(1, 33)))


class TestPolicy:
    def test_supplies_only_what_receipts_leave_out(self):
        terms = {"timeout": 50 * SECOND, "estimate": 40 * SECOND, "margin": SECOND, "stall_after": 5 * SECOND}
        unit = judge(receipts_of([{**START, "deadline": 100, "margin": 7}]), at(6), lambda *_: terms).units[None]
        assert (unit.deadline, unit.margin, unit.work_left, unit.verdict) == (
            at(100),
            7 * SECOND,
            34 * SECOND,
            "stalled",
        )

    def test_its_deadline_is_inherited_and_extends_none(self):
        receipts = receipts_of([START, {"at": 1, "event": "delegated", "handoff": "h1"}])
        units = judge(receipts, at(2), lambda handoff, _: {"timeout": (90 if handoff else 50) * SECOND}).units
        assert units[H1].deadline == units[None].deadline == at(50)

    def test_is_asked_once_for_each_known_task(self):
        asked = []
        receipts = receipts_of([START, {"at": 1, "event": "accepted", "handoff": "h1"}])
        judge(receipts, at(2), lambda *unit: asked.append(unit) or {})
        assert asked == [(None, "task-run")]


class TestTime:
    def test_a_healthy_run_is_next_due_when_it_would_stall(self):
        receipts = receipts_of([{**START, "deadline": 9000, "estimate": 100}])
        assert judge(receipts, at(1)).next_change == at(600) + 1

    def test_a_verified_run_is_never_due_again(self):
        assert judged("published_report-run-90").next_change is None

    def test_receipts_past_the_horizon_count_but_fire_no_timer(self):
        unit = judged("quiet_retry-run-1300", seconds=700).units[None]
        assert (unit.verdict, unit.work_left) == ("working", 120 * SECOND)
        unit = judged("published_report-run-90", seconds=10).units[None]
        assert (unit.verdict, unit.settled_at) == ("complete", at(85))

    @pytest.mark.parametrize(
        ("name", "settles"),
        [
            ("published_report-run-90", at(85)),
            ("natural_finish_without_outcome-run-100", at(40) + 1),
            ("orphan_replaced_by_a_retry-h1-400", at(200)),
            ("handoff_rejected-h1-500", at(9)),
            ("cancelled_while_paused-h1-99", at(4)),
            ("worker_killed-h1-130", at(7200)),
            ("work_after_the_deadline-run-41", at(3640.001)),
            ("legacy_task-run-60", at(86_450)),
            ("handoff_never_accepted-run-126", at(7200)),
            ("only_untrusted-run-10", at(86_400)),
            ("dated_further_ahead_beats_a_passed_check-run-40", at(2)),
        ],
    )
    def test_settling(self, name, settles):
        case = CASES[name]
        before = judge(case.receipts(), settles - 1)
        is_a_receipt = settles in [receipt.arrived or receipt.time for receipt in case.receipts()]
        assert before.units[case.handoff_id].settled_at == (settles if is_a_receipt else None)
        assert is_a_receipt or before.next_change == settles
        for now in (settles, at(10**7)):
            assert judge(case.receipts(), now).units[case.handoff_id].settled_at == settles

    @pytest.mark.parametrize("name", ["approval_routed-run-2000", "pause_passed_up_through_two_sub_agents-run-9"])
    def test_an_open_wait_with_no_deadline_never_settles(self, name):
        assert judged(name, seconds=10**7).units[None].settled_at is None

    def test_a_run_whose_clock_is_a_year_ahead_settles_on_ours(self):
        year = 365 * 86_400
        receipts = receipts_of([{**START, "at": year, "arrived": 0, "deadline": year + 60}])
        unit = judge(receipts, at(4000)).units[None]
        assert (unit.reason, unit.began_at, unit.settled_at, unit.receipts) == ("running", at(0), at(3660), receipts)


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("slow_export-run-225", "75 s left; needs 90 s + 15 s margin"),
        ("deadline_without_estimate-run-290", "10 s left; no estimate, margin 15 s"),
        ("quiet_retry-run-1300", "only repeats for 20 min; allowed 600 s"),
        ("handoff_never_accepted-h1-126", "not accepted for 121 s; allowed 120 s"),
        ("redelivery_does_not_move_the_queue-h2-15.001", "not accepted for 11 s; allowed 10 s"),
        ("worst_handoff_decides-run-200", "1 of 2 handoffs is failed"),
        ("approval_unrouted-run-2000", "an approval has been open for 33 min with no owner"),
        ("handoff_waits_for_approval-h1-7300", "waiting for 121 min; was due 100 s ago"),
        ("acceptance_lost-h1-141", "the accepted receipt has been missing for 31 s"),
        ("finished_late-run-38", "stopped 27 s after the deadline"),
        ("more_steps_than_the_limit-run-100", "took 21 steps, but step_limit implies 20"),
        ("tool_error-run-100", "stopped by tool_error after 10 s"),
        ("handoff_rejected-h1-500", "rejected after 4 s"),
    ],
)
def test_explanations(name, sentence):
    assert judged(name).units[CASES[name].handoff_id].explain() == sentence


def test_a_later_sibling_with_the_same_date_is_not_ahead_in_the_queue():
    sent = [{"at": 1, "event": "delegated", "handoff": name, "task": "item"} for name in ("lost", "later")]
    queues = Queues([receipts_of([*sent, {"at": 100, "event": "accepted", "handoff": "later"}])])
    assert [queues.moved_at("item", at(time)) for time in (1, 1.001)] == [None, at(100)]
