import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.answers import Answers
from otel_deadline_processor.cli import changes
from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.engine.policy.trial import MOST_RETRACED, trial
from otel_deadline_processor.ingest import encode_json
from otel_deadline_processor.outputs.views import describe, instant
from tests.ingest.wire import OPERATION
from tests.judge.cases import at, load_cases, receipts_of

STARTED = {"at": 0, "event": "started", "task": "job", "outcome.expected": "none"}
FINISHED = {"event": "stopped", "stop.cause": "natural_finish"}


def compared(steps, now, pinned=None, learn=True, **terms):
    file = PolicyFile.read({"version": "new", "learn": learn, "tasks": {"job": terms}})
    units, comparisons = trial(file, receipts_of(steps), {None: pinned} if pinned else {}, at(now), Answers())
    return describe(OPERATION, units[None]) | comparisons[None]


def test_json_has_both_verdicts_and_a_task_that_matches_nothing_is_named(replay, tmp_path):
    (tmp_path / "p").write_text('version = "1"\n[tasks.job]\ntimeout = 60\n[tasks.jbo]\nmargin = 1')
    done = replay("--json", "--policy", "p", "--at", instant(at(90)), f=encode_json(OPERATION, receipts_of([STARTED])))
    [unit] = done.units
    assert (unit["verdict"], unit["alarms"], unit["changed"]) == ("deadline_exceeded", ["deadline_exceeded"], True)
    assert unit["without_policy"] == {"verdict": "uncertain", "reason": "no_deadline", "findings": [], "alarms": []}
    assert done.err == "otel-deadline: the policy names tasks that no unit here has: jbo\n"


def test_a_fault_in_the_policy_is_named_before_any_file_is_read(replay, tmp_path):
    (tmp_path / "p").write_text('version = "1"\n[tasks.job]\nstall_afer = 60')
    done = replay("missing", "--policy", "p")
    assert (done.code, done.out) == (1, "")
    assert done.err.startswith("otel-deadline: p: tasks.job.stall_afer: unknown")


def test_the_receipts_own_terms_stand():
    assert not compared([STARTED | {"stall_after": 500}], 100, stall_after=5)["changed"]


@pytest.mark.parametrize(("window", "alarms"), [(99.999, ["stalled"]), (100, [])])
def test_a_run_that_ended_well_shows_the_alarm_that_it_would_have_raised(window, alarms):
    unit = compared([STARTED, {"at": 100, **FINISHED}], 5000, stall_after=window)
    assert (unit["verdict"], unit["alarms"], unit["changed"]) == ("unverified", alarms, bool(alarms))


def test_several_alarms_in_one_silence():
    assert compared([STARTED], 100, stall_after=10, timeout=50)["alarms"] == ["deadline_exceeded", "stalled"]


@pytest.mark.parametrize(
    ("pinned", "learn", "terms", "verdict"),
    [
        ({"estimate": 900 * SECOND, "estimate.version": "old"}, True, {}, "uncertain"),
        ({"risk_after": 5 * SECOND}, True, {}, "timeout_risk"),
        ({"risk_after": 5 * SECOND}, False, {}, "uncertain"),
        ({"risk_after": 5 * SECOND}, True, {"estimate": 200}, "working"),
    ],
)
def test_it_replaces_the_file_that_an_export_had_and_keeps_what_was_learned(pinned, learn, terms, verdict):
    unit = compared([STARTED | {"deadline": 500}], 100, pinned, learn, **terms)
    assert (unit["without_policy"]["verdict"], unit["verdict"]) == ("timeout_risk", verdict)


def test_a_learned_estimate_raises_no_alarm_under_a_new_file():
    pinned = {"estimate": 900 * SECOND, "estimate.version": "learned"}
    assert compared([STARTED | {"deadline": 500}], 100, pinned, margin=10)["verdict"] == "working"


@pytest.mark.parametrize(
    ("pinned", "verdict"),
    [
        ({"tool_timeouts": {"db.query é": 20 * SECOND, "other": SECOND}}, "stalled"),
        ({"tool_timeouts": {"other": SECOND}}, "uncertain"),
        ({"risk_after": 0}, "timeout_risk"),
    ],
)
def test_an_export_replays_with_the_terms_that_were_pinned(replay, pinned, verdict):
    call = {"call.id": "c", "call.state": "open", "call.kind": "tool", "call.name": "db.query é", "call.since": 0}
    receipts = receipts_of([STARTED | {"deadline": 500}, {"at": 10, "event": "call", **call}])
    done = replay("--json", "--at", instant(at(90)), f=encode_json(OPERATION, receipts, {None: pinned}))
    assert [unit["verdict"] for unit in done.units] == [verdict]


def test_a_large_operation_is_compared_at_the_last_instant_and_says_so(replay, tmp_path):
    moves = [{"at": n, "event": "progress", "progress.changed": True} for n in range(MOST_RETRACED)]
    (tmp_path / "p").write_text('version = "1"\n[defaults]\ntimeout = 60')
    content = encode_json(OPERATION, receipts_of([STARTED, *moves]))
    done = replay("--policy", "p", "--at", instant(at(MOST_RETRACED)), f=content)
    assert "1 uncertain/no_deadline -> deadline_exceeded/running" in done.out
    assert "compared at the last instant only: 1" in done.err


def test_on_a_narrow_terminal_the_old_verdict_goes_beneath(monkeypatch):
    monkeypatch.setattr(changes, "line_width", lambda: 80)
    lines = changes.changes_table([compared([STARTED, {"at": 100, **FINISHED}], 200, timeout=50, stall_after=5)])
    assert lines.splitlines()[1:4] == [
        f"{OPERATION}  job   deadline_exceeded/stopped_late",
        "    without the policy: unverified/nothing_expected",
        "    adds an earlier alarm: stalled",
    ]


def test_an_empty_policy_changes_none_of_the_judges_cases():
    for case in load_cases():
        receipts = case.receipts()
        units, comparisons = trial(PolicyFile(version="1"), receipts, {}, case.now, Answers())
        assert not any(each["changed"] for each in comparisons.values()), case.name
        plain = judge(receipts, case.now).units
        assert [describe("", unit) for unit in units.values()] == [describe("", unit) for unit in plain.values()]
