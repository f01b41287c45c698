"""What is sent, and when."""

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.outputs.notify import text
from otel_deadline_processor.outputs.notify.cause import Level
from tests.servers import ROOT

from .parts import STARTED, Inbox, failure, stopped


@pytest.fixture
def location(tmp_path):
    """None of this depends on the engine."""
    return str(tmp_path / "stage.db")


def handoff(name, at=1, **more):
    return [{"at": at, "event": "delegated", "handoff": name, **more}, {"at": at, "event": "accepted", "handoff": name}]


def progress(at):
    return {"at": at, "event": "progress", "progress.changed": True}


def approval(name, opened, answered=None):
    asked = {"at": opened, "event": "waiting", "wait.id": name, "wait.kind": "approval"}
    return [asked, {"at": answered, "event": "resumed", "wait.id": name}] if answered else [asked]


INLINE_FAILURE = [STARTED, *handoff("h", **{"handoff.inline": True}), stopped(2, "error", handoff="h")]


@pytest.mark.parametrize(
    ("steps", "heard"),
    [
        ([STARTED, stopped(1, "natural_finish")], []),
        ([STARTED, stopped(1, "step_limit")], []),
        (failure(), [("failed", "task-run")]),
        ([*INLINE_FAILURE, progress(3), stopped(4, "natural_finish")], []),
        ([*INLINE_FAILURE, stopped(3, "error")], [("failed", "task-h")]),
        ([*INLINE_FAILURE, progress(3), stopped(4, "error")], [("failed", "task-run")]),
        (
            [STARTED, *handoff("h"), stopped(2, "natural_finish"), stopped(3, "error", handoff="h")],
            [("failed", "task-h")],
        ),
        ([STARTED | {"deadline": 30}, *handoff("h")], [("deadline_exceeded", "task-h")]),
    ],
    ids=["finished", "bounded", "failed", "recovered", "passed up", "failed later", "inherited", "both late"],
)
def test_one_message_names_the_unit_that_is_the_cause(notifying, steps, heard):
    stage = notifying()
    stage.play(steps)
    stage.run_to(40)
    assert stage.inbox.heard == [("firing", *each) for each in heard]


def test_a_failed_handoff_clears_when_its_replacement_delivers(notifying):
    stage = notifying()
    again = handoff("again", 5, **{"handoff.replaces": "h", "outcome.expected": "none"})
    ends = [stopped(6, "natural_finish", handoff="again"), stopped(7, "natural_finish")]
    stage.play([STARTED, *handoff("h"), stopped(2, "error", handoff="h"), *again, *ends])
    assert stage.inbox.heard == [("firing", "failed", "task-h"), ("cleared", "unverified", "task-run")]


def test_a_run_that_flaps_sends_once_and_clears_as_soon_as_it_has_delivered(notifying):
    stage = notifying()
    stage.play([STARTED, *map(progress, range(100, 1001, 100)), stopped(1001, "natural_finish")])
    assert stage.rig.history().count("stalled") == 10
    assert stage.inbox.heard == [("firing", "stalled", "task-run"), ("cleared", "unverified", "task-run")]


def test_a_run_that_recovers_clears_after_five_minutes_and_a_relapse_is_told(notifying):
    stage = notifying()
    stage.play([STARTED, *map(progress, range(100, 400, 50))])
    stage.run_to(399)
    assert len(stage.inbox.heard) == 1
    stage.run_to(400)
    stage.run_to(420)
    assert [event for event, _, _ in stage.inbox.heard] == ["firing", "cleared", "firing"]


def test_only_a_higher_level_sends_again_and_a_settled_failure_is_never_cleared(notifying):
    everything, pages = Inbox(), Inbox("pages", Level.PAGE)
    stage = notifying(everything, pages)
    stage.play([STARTED | {"deadline": 100, "estimate": 200}])
    for second in (70, 101, 5000, 100_000):
        stage.run_to(second)
    assert [problem for _, problem, _ in everything.heard] == ["timeout_risk", "deadline_exceeded"]
    assert pages.heard == everything.heard[1:]


def test_an_approval_pages_when_it_has_itself_gone_unanswered_for_ten_minutes(notifying):
    stage = notifying()
    stage.play(sorted([STARTED, *approval("a", 1, 550), *approval("b", 500)], key=lambda step: step["at"]))
    stage.run_to(1099)
    assert stage.rig.history() == ["working", "waiting_unrouted"]
    assert (stage.inbox.heard, stage.rig.points(metrics.UNROUTED_AGE)) == ([], [599])
    stage.run_to(1100)
    assert stage.inbox.heard == [("firing", "waiting_unrouted", "task-run")]


def test_an_approval_past_the_limit_on_label_sets_has_its_age_under_other(notifying):
    stage = notifying(max_label_sets=1)
    stage.rig.send(failure(task="first"), "first")
    stage.play([STARTED, *approval("a", 1)])
    stage.run_to(31)
    assert stage.rig.points(metrics.UNROUTED_AGE, task="_other") == [30]


def test_the_message_in_the_docs_is_what_is_sent(notifying):
    stage = notifying()
    stage.play(
        [STARTED | {"task": "index-site"}, {"at": 1, "event": "delegated", "handoff": "h", "task": "embed-pages"}]
    )
    stage.run_to(122)
    [[news]] = stage.inbox.deliveries
    title, lines = text.single(news._replace(unit=news.unit | {"service": "shop"}), "https://agents.example.com")
    assert "\n".join([title, *lines]) in (ROOT / "docs/notifications.md").read_text(encoding="utf-8")
    title, lines = text.single(news._replace(unit=news.unit | {"ref": "job-7"}), "")
    assert (title[-7:], lines[1]) == ("(job-7)", "Ref: job-7")
