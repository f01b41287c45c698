"""Which units the list holds, on both engines."""

from urllib.parse import parse_qsl

import pytest

from otel_deadline_processor.outputs import wording
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.web.queries import read_overview_query
from tests.page.operations import CHECKED, FINISHED
from tests.stage.conftest import location, postgres, start, time  # noqa: F401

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
    assert wording.headline(overview(rig)) == "1 unit needs a person"
    assert wording.headline(overview(rig, "task=done")) == "Nothing here needs a person"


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
        rig.send((verified("job"), run("job"), run("job", stall_after=5))[n % 3], f"job {n}")
    seen, after = [], ""
    while after is not None:
        page = overview(rig, f"{query}&limit=4&after={after}")
        assert len(page["units"]) == 4
        seen, after = seen + page["units"], page["next"]
    assert seen == overview(rig, query)["units"]
    assert len({unit["operation_id"] for unit in seen}) == 12


def test_a_double_payment_needs_a_person_even_beyond_the_first_page(rig):
    rig.run_to(20)
    rig.send(verified("pay", 0, {"at": 0.1, **PAID}, {"at": 0.2, **PAID}), "pay")
    rig.send(run("fine"), "fine")
    assert listed(rig, "limit=1") == [("fine", "working")]
    assert overview(rig, "limit=1")["needs_person"]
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
