from types import SimpleNamespace

import pytest

from otel_deadline.judge import judge
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.outputs import wording
from otel_deadline_processor.outputs.details import describe_operation
from otel_deadline_processor.store.records import State
from otel_deadline_processor.web.page.render import operation_page
from otel_deadline_processor.web.page.timeline import Timeline
from tests.judge.cases import Told, at, hex_id, load_cases, receipts_of
from tests.page.operations import HANDED_OFF, fan_out


def judged(receipts, now, told=None):
    return Operation("0" * 32, now, judge(receipts, now, None, told), receipts, [], State())


def described(operation):
    clock = SimpleNamespace(now=lambda: operation.judged_at)
    stage = SimpleNamespace(clock=clock, holding=False, awaiting_backlog=False, fault=None, settings=Settings())
    return describe_operation(operation, stage)


def drawn(steps, now, handoff=None):
    operation = judged(receipts_of(steps), at(now))
    timeline = Timeline(operation)
    return timeline, timeline.track(operation.judgement.units[hex_id(handoff)])


def test_each_part_lies_where_it_happened():
    timeline, track = drawn(HANDED_OFF.replace("deadline: 2000", "deadline: 100"), 90, "good")
    assert (timeline.now, timeline.deadline, timeline.squeezed_from) == (90, 100, None)
    assert track.bars == [("queued", 5, 15), ("working", 15, 52), ("waiting", 25, 45)]
    assert (track.changes, track.marks) == ([20], [("passed", 50), ("stop", 52)])


def test_work_that_will_not_fit_crosses_the_deadline():
    timeline, track = drawn("[{at: 0, event: started, deadline: 100, estimate: 115, margin: 10}]", 50)
    assert (timeline.deadline, track.bars) == (80, [("working", 0, 40), ("needed", 40, 100)])


def test_a_pause_leaves_a_gap_between_executions():
    steps = """
    - {at: 0, event: started, deadline: 100}
    - {at: 10, event: stopped, stop.cause: retrying}
    - {at: 40, event: started, by: second}
    - {at: 60, event: stopped, by: second, stop.cause: error}
    """
    timeline, track = drawn(steps, 5000)
    assert (track.bars, track.marks) == ([("working", 0, 10), ("working", 40, 60)], [("pause", 10), ("stop", 60)])
    assert timeline.now is None


@pytest.mark.parametrize(("deadline", "now"), [(86_400, 100), (100, 86_400)])
def test_a_distant_deadline_or_present_does_not_crush_the_work(deadline, now):
    timeline, track = drawn(HANDED_OFF.replace("deadline: 2000", f"deadline: {deadline}"), now, "good")
    assert timeline.squeezed_from
    assert track.bars[1].end - track.bars[1].start > 20
    assert (timeline.now < timeline.deadline) == (now < deadline)


def test_a_row_stays_small_however_many_receipts_it_has():
    steps = [{"at": 0, "event": "started"}]
    for n in range(2000):
        steps.append({"at": n, "event": "waiting", "wait.id": f"w{n}", "wait.kind": "dependency"})
        steps.append({"at": n + 0.5, "event": "resumed", "wait.id": f"w{n}"})
        steps.append({"at": n + 0.6, "event": "progress", "progress.changed": True})
    _, track = drawn(steps, 2000)
    assert 50 < len(track.bars) + len(track.changes) < 400


def test_an_urgent_handoff_comes_first_and_brings_its_parent():
    steps = fan_out(5, orphan=None)
    steps.append({"at": 58, "event": "delegated", "handoff": "x", "handoff.parent_id": "h3", "accept_within": 1})
    entries = wording.outline(described(judged(receipts_of(steps), at(90))))
    assert [(depth, unit["task"]) for depth, unit in entries[:5]] == [
        (0, "batch"),
        (1, "part-3"),
        (2, "task-x"),
        (1, "part-0"),
        (1, "part-1"),
    ]
    assert [unit["task"] for unit in wording.spotlight(entries, None)] == ["batch", "task-x"]


def test_a_second_page_holds_the_remaining_handoffs(monkeypatch):
    monkeypatch.setattr("otel_deadline_processor.web.page.render.ROWS_A_PAGE", 4)
    operation = judged(receipts_of(fan_out(5, orphan=None)), at(90))
    first, second = (operation_page(operation, described(operation), {"page": page}) for page in "12")
    assert [f">part-{n}<" in first for n in range(5)] == [True, True, True, False, False]
    assert [f">part-{n}<" in second for n in range(5)] == [False, False, False, True, True]


def test_every_case_of_the_judge_can_be_shown():
    for case in load_cases():
        operation = judged(case.receipts(), case.now)
        report, timeline = described(operation), Timeline(operation)
        assert len(wording.outline(report)) == len(operation.judgement.units), case.name
        page = operation_page(operation, report, {"handoff": case.handoff_id or ""})
        assert f"{case.verdict}</span> / {case.reason}" in page, case.name
        for unit in operation.judgement.units.values():
            assert all(0 <= start <= end <= 100 for _, start, end in timeline.track(unit).bars), case.name


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (0.05, "0.05 s"), (4.26, "4.3 s"), (59.7, "1 min"), (288, "4 min 48 s"), (90_000, "1 d 1 h")],
)
def test_durations(seconds, text):
    assert wording.span(seconds) == text


OVERTAKEN = """
- {at: 0, event: started, deadline: 100}
- {at: 10, event: started, by: second}
- {at: 20, event: stopped, stop.cause: error}
- {at: 60, event: stopped, by: second, stop.cause: tool_error, stop.condition: strong, steps.count: 3}
- {at: 61, event: stopped, by: second, stop.cause: natural_finish, stop.condition: weak, steps.count: 9}
"""


def facts(steps, now):
    report = described(judged(receipts_of(steps), at(now)))
    return dict(wording.facts(wording.outline(report)[0].unit, report["now"]))


def test_an_older_executions_stop_does_not_end_the_work():
    assert drawn(OVERTAKEN, 70)[1].bars == [("working", 0, 60)]


def test_a_stop_is_described_by_the_receipt_that_gave_its_cause():
    assert facts(OVERTAKEN, 70)["Stopped"] == "10 s ago, by tool_error (strong) after 3 steps"


def test_no_sender_or_delegation_is_made_up_for_a_handoff_that_lacks_them():
    assert list(facts("[{at: 0, event: accepted, handoff: h}]", 70))[:3] == ["Service", "First seen", "Accepted"]


def test_a_run_that_fell_silent_is_not_drawn_as_working_once_its_deadline_has_passed():
    steps = "[{at: 0, event: started, deadline: 80}, {at: 20, event: progress, progress.changed: true}]"
    assert drawn(steps, 100)[1].bars == [("working", 0, 100), ("unmoved", 20, 100)]
    [details] = described(judged(receipts_of(steps), at(100)))["details"]
    assert details["explanation"] == "not finished 20 s after the deadline; last moved 80 s ago"
    assert facts(steps, 100)["Progress"] == "1 change; the last at 2026-09-21 14:13:40 UTC (1 min 20 s ago)"


def test_work_left_that_does_not_fit_on_the_axis_says_so():
    _, track = drawn("[{at: 0, event: started, deadline: 100, estimate: 400, margin: 10}]", 50)
    assert (track.marks, [note.text for note in track.notes]) == (
        [("beyond", 100)],
        ["needs 4 min 20 s more than is drawn"],
    )


IN_A_CALL = """
- {at: 0, event: started, deadline: 100, worker.id: w}
- {at: 15, event: call, by: c, call.id: a, call.state: open, call.since: 5, call.kind: model, call.name: <b>gpt}
- {at: 20, event: call, by: d, call.id: a, call.state: finished, call.since: 5}
- {at: 22, event: progress, progress.changed: false, progress.repeats: 1, progress.tool: search}
- {at: 30, event: progress, progress.changed: false, progress.repeats: 4, progress.tool: search}
- {at: 50, event: call, by: e, call.id: b, call.state: open, call.since: 40, call.kind: tool, call.name: query,
   call.timeout: 120, call.function: billing.fetch_rows}
"""


def test_calls_and_repeats_are_shown_by_name():
    assert drawn(IN_A_CALL, 90)[1].notes == [
        ("call", 5, 20, "model <b>gpt, 15 s"),
        ("call", 40, 90, "tool query, 50 s so far"),
        ("repeats", 22, 30, "5 calls of search with the same result"),
    ]
    shown = facts(IN_A_CALL, 90)
    assert shown["Call"] == "tool query, open since 2026-09-21 14:14:00 UTC (50 s ago); allowed 2 min"
    assert shown["Progress"] == "0 changes; 4 repeats"
    assert (shown["Function"], shown["Repeats"]) == ("billing.fetch_rows", "5 calls of search with the same result")
    operation = judged(receipts_of(IN_A_CALL), at(90))
    assert "model &lt;b&gt;gpt" in operation_page(operation, described(operation), {})


def test_something_new_ends_the_repeats_and_a_stop_names_its_exception():
    steps = IN_A_CALL + "- {at: 60, event: progress, progress.changed: true}\n"
    shown = facts(steps + "- {at: 70, event: stopped, stop.cause: error, stop.error: KeyError}", 90)
    assert (shown["Exception"], shown.keys() & {"Repeats", "Call", "Process"}) == ("KeyError", set())


def test_a_lost_worker_is_drawn_where_it_was_lost():
    operation = judged(receipts_of(IN_A_CALL), at(100), Told({"w": 55}, {}, None))
    track = Timeline(operation).track(operation.judgement.units[None])
    assert (track.bars, track.marks) == ([("working", 0, 100), ("lost", 55, 100)], [("gone", 55)])
    assert {"tool query, 15 s", "worker lost after 55 s"} <= {note.text for note in track.notes}
    report = described(operation)
    shown = dict(wording.facts(wording.outline(report)[0].unit, report["now"]))
    assert shown["Process"] == "lost; last heard from at 2026-09-21 14:14:15 UTC (45 s ago)"


def test_a_receipt_after_the_last_heartbeat_is_the_last_contact():
    steps = IN_A_CALL + "- {at: 60, event: progress, progress.changed: true}"
    [details] = described(judged(receipts_of(steps), at(100), Told({"w": 55}, {}, None)))["details"]
    assert details["worker"]["last_heard"] == details["progress"]["last_change"]
    assert "last heard from 40 s ago" in details["explanation"]


def test_a_row_names_few_calls_however_many_it_has():
    steps = [{"at": 0, "event": "started"}]
    for n in range(500):
        call = {"call.id": n, "call.state": "finished", "call.since": n * 20, "call.kind": "step", "call.name": f"s{n}"}
        steps.append({"at": n * 20 + (19 if n == 7 else 10), "event": "call", "by": f"c{n}", **call})
    notes = drawn(steps, 10_000)[1].notes
    assert (len(notes), notes[0].text) == (4, "step s7, 19 s")
