"""Which units the list holds, on both engines."""

import os
import re
import subprocess
import sys
from html import unescape
from urllib.parse import parse_qsl

import pytest

from otel_deadline.judge import VERDICTS
from otel_deadline_processor.cli.reports import status_report
from otel_deadline_processor.outputs import headlines
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.outputs.report_text import report_text
from otel_deadline_processor.store.schema import ALARMING
from otel_deadline_processor.web.page.render import overview_page
from otel_deadline_processor.web.queries import read_overview_query
from tests.page.operations import CHECKED, FINISHED
from tests.servers import Stage, until
from tests.stage.conftest import location, postgres, start, time  # noqa: F401
from tests.stage.test_totals import report

PAID = {"event": "effect", "effect.key": "abcdef0123456789", "effect.state": "started"}


@pytest.fixture
def rig(start):  # noqa: F811
    return start(retry_pause=0, max_label_sets=4)


def run(task, at=0, *more, **terms):
    return [{"at": at, "event": "started", "task": task, "deadline": 9000, "estimate": 10, **terms}, *more]


def verified(task, at=0, *more):
    return run(task, at, *more, {"at": at + 1, **CHECKED}, {"at": at + 2, **FINISHED})


def overview(rig, query=""):
    return describe_overview(rig.reader, rig.stage, read_overview_query(dict(parse_qsl(query))))


def listed(rig, query=""):
    return [(unit["task"], unit["verdict"]) for unit in overview(rig, query)["units"]]


def test_worst_first_then_newest_first(rig):
    rig.run_to(20)
    for steps in (verified("done", 9), run("hung", 0, stall_after=5), run("older", 1), run("newer", 2)):
        rig.send(steps, steps[0]["task"])
    assert listed(rig) == [("hung", "stalled"), ("newer", "working"), ("older", "working"), ("done", "complete")]
    assert overview(rig)["counts"] == {"stalled": 1, "working": 2, "complete": 1}
    assert headlines.headline(overview(rig)) == "1 unit needs a person"
    assert headlines.headline(overview(rig, "task=done")) == "Nothing here needs a person"


def test_a_unit_leaves_the_list_when_it_leaves_the_gauges(rig):
    rig.run_to(5)
    rig.send(run("broke", 0, {"at": 1, "event": "stopped", "stop.cause": "error"}))
    rig.run_to(890)
    assert listed(rig) == [("broke", "failed")]
    rig.run_to(920)
    assert (listed(rig), overview(rig)["needs_person"]) == ([], False)
    assert listed(rig, "all=1") == [("broke", "failed")]


@pytest.mark.parametrize("query", ["", "all=1", "task=job"])
def test_pages_hold_each_unit_once(rig, query):
    rig.run_to(20)
    for n in range(12):
        paid = verified("job", 0, {"at": 0.1, **PAID})
        rig.send((paid if n > 1 else verified("job"), run("job"), run("job", stall_after=5))[n % 3], f"job {n}")
    seen, after = [], ""
    while after is not None:
        page = overview(rig, f"{query}&limit=4&after={after}")
        assert len(page["units"]) == 4
        seen, after = seen + page["units"], page["next"]
    assert seen == overview(rig, query)["units"]
    assert len({unit["operation_id"] for unit in seen}) == 12


def test_a_double_payment_is_counted_and_listed_with_what_needs_a_person(rig):
    rig.run_to(20)
    rig.send(verified("pay", 0, {"at": 0.1, **PAID}, {"at": 0.2, **PAID}), "pay")
    rig.send(run("fine"), "fine")
    rig.send(run("hung", 0, {"at": 0.1, **PAID}, stall_after=5), "hung")
    assert listed(rig) == [("hung", "stalled"), ("pay", "complete"), ("fine", "working")]
    for query, count in (("limit=1", 2), ("verdict=complete", 1), ("finding=unreconciled_effect", 2)):
        assert headlines.headline(overview(rig, query)).startswith(f"{count} unit"), query
    page = overview_page(overview(rig, "task=pay"), {})
    assert '"card bad"' in page and '"card good"' not in page and "Next:</b> Ask the destination" in page
    assert not overview(rig, "task=fine")["needs_person"]
    assert listed(rig, "finding=unsafe_retry") == [("pay", "complete")]


def test_a_task_that_has_no_series_of_its_own_is_found(rig):
    rig.run_to(20)
    for n in range(7):
        rig.send(run(f"task-{n}", stall_after=5 if n == 6 else 500), f"job {n}")
    assert listed(rig, "task=task-6") == [("task-6", "stalled")]
    assert overview(rig, "task=task-6")["counts"] is None
    assert not overview(rig, "task=task-5")["needs_person"]
    assert ("task-6", "stalled") in listed(rig, "task=_other")


def test_the_metric_label_for_no_task_finds_its_units(rig):
    rig.send([{"at": 0, "event": "accepted", "handoff": "h"}], "nameless")
    rig.send(run("named"), "named")
    assert listed(rig, "task=_unknown") == [(None, "pending")]


def shown(rig, query=""):
    """What the page and the terminal say."""
    report = overview(rig, query)
    return unescape(overview_page(report, dict(parse_qsl(query)))), status_report(report, "http://stage")


def test_an_alerts_link_leads_to_the_run_after_its_verdict_has_changed(rig):
    rig.run_to(20)
    rig.send(run("export", stall_after=5, deadline=100), "export")
    rig.send(run("other", stall_after=5, deadline=100), "other")
    link = "verdict=stalled&service=cases&task=export"
    assert (listed(rig, link), overview(rig, link)["former"]) == ([("export", "stalled")], [])
    rig.run_to(120)
    [unit] = overview(rig, link)["former"]
    assert (unit["task"], unit["verdict"], overview(rig, link)["needs_person"]) == ("export", "deadline_exceeded", True)
    for text in shown(rig, link):
        assert "1 unit had the verdict stalled earlier, and 1 still needs a person" in text
        assert unit["operation_id"] in text and "/running" in text.replace("</span> / ", "/")


def test_an_alerts_link_leads_to_the_run_after_it_has_recovered_or_left_the_gauges(rig):
    rig.run_to(20)
    rig.send(run("broke", 0, {"at": 1, "event": "stopped", "stop.cause": "error"}), "broke")
    paying = run("pay", 0, {"at": 1, **PAID}, stall_after=5)
    rig.send(paying, "pay")
    rig.send(
        [*paying, {"at": 19, **PAID, "effect.state": "committed"}, {"at": 19, **CHECKED}, {"at": 20, **FINISHED}], "pay"
    )
    for query in ("verdict=stalled", "finding=unreconciled_effect", "verdict=stalled&all=1"):
        report = overview(rig, query)
        assert ([unit["verdict"] for unit in report["former"]], report["needs_person"]) == (["complete"], False)
    rig.run_to(1000)
    assert headlines.headline(overview(rig, "verdict=failed")) == "1 unit had the verdict failed earlier"
    assert overview(rig, "verdict=failed&all=1")["former"] == []


def test_every_verdict_that_needs_a_person_is_indexed():
    assert re.findall(r"'(\w+)'", ALARMING) == [name for name in VERDICTS if VERDICTS[name].needs_person]


@pytest.mark.parametrize(
    ("query", "tasks"),
    [
        ("task=export-csv+", ["export-csv"]),
        ("task=+EXPORT-csv", ["export-csv"]),
        ("task=export", ["export"]),
        ("task=Export", ["export"]),
        ("task=port-", ["export-csv", "import-csv"]),
        ("task=Overflowed", ["overflowed"]),
        ("service=Cases&task=csv", ["export-csv", "import-csv"]),
    ],
)
def test_a_filter_forgives_spaces_case_and_part_of_a_name(rig, query, tasks):
    rig.run_to(20)
    for task in ("export-csv", "import-csv", "export", "fourth", "overflowed"):
        rig.send(run(task, stall_after=5), task)
    assert sorted(task for task, _ in listed(rig, query)) == tasks
    assert overview(rig, query)["needs_person"]


def test_a_filter_that_selects_nothing_is_no_all_clear(rig):
    rig.run_to(20)
    rig.send(run("export", stall_after=5), "export")
    for query, headline, hint in (
        ("task=exprot", 'No task matches "exprot"', "Known tasks:"),
        ("service=worker", 'No service matches "worker"', "Known services:"),
        ("task=export&verdict=orphaned", "No current unit matches", "older"),
    ):
        assert all(headline in text and hint in text for text in shown(rig, query)), query
    assert overview(rig, "task=exprot")["names"] == {"task": {"matched": [], "known": ["export"]}}


def test_each_unit_stands_under_its_own_next_action(rig):
    rig.run_to(20)
    limit = {"at": 2, "event": "stopped", "stop.cause": "step_limit"}
    loop = {"at": 1, "event": "progress", "progress.changed": False, "progress.repeats": 6}
    rig.send(run("looper", 0, loop, limit), "looper")
    rig.send(run("worker", 1, limit), "worker")
    rig.send([{"at": 0, "event": "started", "task": "free"}], "free")
    rig.send([{"at": 1, "event": "started", "task": "odd"}, {"at": 2, "event": "stopped"}], "odd")
    page, terminal = shown(rig)
    cards = {re.search("<bdi>(.*?)<", card)[1]: card for card in page.split("<section")[1:]}
    for task, action in (
        ("looper", "A higher limit will not help"),
        ("worker", "Keep the partial work"),
        ("free", "It needs no person. To give it a deadline"),
        ("odd", "Supply what is missing"),
    ):
        assert action in cards[task] and action in terminal
    assert "running normally" in cards["free"] and "incomplete" not in cards["free"]


def test_the_lines_that_a_new_stage_suggests_run():
    script = (
        f"from opentelemetry.sdk.trace import TracerProvider\nprovider = TracerProvider()\n{headlines.LINES_TO_ADD}"
    )
    with Stage() as stage:
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"OTEL_DEADLINE_ENDPOINT": stage.url}, check=True
        )
        until(lambda: [unit["verdict"] for unit in stage.units(task="my-task")] == ["unverified"])


def test_an_operation_that_cannot_be_judged_is_no_all_clear(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("otel_deadline_processor.engine.review.judge", None)
        rig.send([{"at": 0, "event": "started", "deadline": 5000, "estimate": 1, "stall_after": 5000}])
    assert all("1 operation cannot be judged" in text for text in shown(rig, ""))
    rig.run_to(700)
    assert all("Nothing needs a person" in text for text in shown(rig, ""))


def test_a_run_whose_worker_was_killed_still_needs_a_person_after_its_deadline(rig):
    handoff = {"at": 0, "handoff": "h"}
    sent = {**handoff, "event": "delegated", "task": "embed-pages", "estimate": 40}
    rig.send(run("index-site", 0, sent, {**handoff, "event": "accepted", "worker.id": "p"}, deadline=100))
    rig.run_to(200)
    [unit] = overview(rig, "task=embed-pages")["units"]
    assert (unit["verdict"], unit["reason"]) == ("stalled", "worker_lost")
    assert all("1 unit needs a person" in text for text in shown(rig, "task=embed-pages"))
    assert "still running" not in rig.operation().judgement.units[unit["handoff_id"]].explain()


def test_there_is_no_all_clear_on_loops_that_cannot_be_seen(rig):
    rig.send(run("blind", 0, {"at": 0, "event": "progress", "progress.changed": True, "loops.unseen": True}), "blind")
    rig.send(run("seen"), "seen")
    for text in shown(rig):
        assert "but some loops cannot be seen" in text and "Loops cannot be seen in blind." in text
    assert headlines.headline(overview(rig, "task=seen")) == "Nothing here needs a person"
    for task, caveat in (("blind", " (loops cannot be seen in 1 run)"), ("seen", "")):
        assert f"hung or looped{caveat}: none seen" in report_text(report(rig, task=task))
