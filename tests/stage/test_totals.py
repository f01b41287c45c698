"""The report's numbers, as verdicts change and as stores are restarted, merged, upgraded and expired."""

from collections import Counter

import pytest

from otel_deadline.contract.receipt import Deployment
from otel_deadline_processor import metrics
from otel_deadline_processor.outputs.report import describe_report
from otel_deadline_processor.web.report import read_query
from tests.judge.cases import load_cases, receipts_of
from tests.stage.test_migrations import released  # noqa: F401
from tests.stage.test_store import copied
from tests.stage.test_workers import beat, live

STARTED = {"at": 0, "event": "started"}
PASSED = {"event": "outcome_checked", "outcome.verified": True, "outcome.source": "file"}


def stopped(at, cause="natural_finish", tokens=0, **more):
    return {
        "at": at,
        "event": "stopped",
        "stop.cause": cause,
        "tokens.input": tokens,
        "tokens.output": tokens // 10,
    } | more


def call(at, state, name="fetch", **more):
    facts = {"call.id": name, "call.kind": "tool", "call.name": name, "call.since": 1, "call.state": state}
    return {"at": at, "event": "call"} | facts | more


def report(rig, **query):
    return describe_report(rig.reader, rig.stage, read_query(query, rig.stage.clock.now()))


def task(rig, **query):
    [only] = report(rig, **query)["tasks"]
    return only


def tools(rig):
    return {(each["tool"], each["how"]): each["runs"] for each in task(rig)["tools"]}


def reported(rig):
    return Counter({(each["task"], name): n for each in report(rig)["tasks"] for name, n in each["verdicts"].items()})


def stored(rig):
    return Counter((row.task, row.verdict) for row in rig.rows() if not row.handoff and row.task)


def send_runs(rig, version, delivered, failed):
    for number in range(delivered + failed):
        steps = [STARTED | {"outcome.expected": "none"}, stopped(0, "error" if number < failed else "natural_finish")]
        rig.take([each._replace(deployment=Deployment(version)) for each in receipts_of(steps)], (version, number))
    rig.sweep()


def test_every_scenario_is_counted_under_its_present_verdict_until_it_expires(start):
    rig = start(retention=86_400)
    for number, steps in enumerate({id(case.steps): case.steps for case in load_cases()}.values()):
        rig.take(steps, number)
    for second in (1, 100, 1000, 10_000):
        rig.run_to(second)
        assert reported(rig) == stored(rig) != {}
    assert report(rig)["expired_through"] is None
    rig.run_to(5 * 86_400)
    assert 0 < sum(each["runs"] for each in report(rig, since="7d")["tasks"]) == stored(rig).total()
    assert rig.metric(metrics.EXPIRED) > 0
    assert rig.metric(metrics.SET_ASIDE) == 0


def test_a_late_check_moves_the_run_and_its_tokens_and_the_metric_counts_them_once(start):
    receipts = receipts_of([STARTED, stopped(5, tokens=1000), PASSED | {"at": 2000}])
    rig = start()
    rig.run_to(5)
    rig.send(receipts[:2])
    assert (task(rig)["undecided"], rig.metric(metrics.TOKENS)) == (1, 0)
    rig.run_to(2000)
    assert (task(rig)["share_verified"], task(rig)["undelivered_tokens"]) == (0, {"input": 1000, "output": 100})
    assert rig.metric(metrics.TOKENS, verdict="false_complete", type="input") == 1000
    other = start()
    other.send(receipts)
    assert (task(other)["verdicts"], task(other)["stop_causes"]) == ({"complete": 1}, {"natural_finish": 1})
    assert (task(other)["tokens"]["input"], task(other)["undelivered_tokens"]["input"]) == (1000, 0)
    assert other.metric(metrics.TOKENS) == 0


def test_tokens_are_added_over_handoffs_and_restarts(start):
    steps = [
        STARTED | {"deadline": 100},
        {"at": 1, "event": "delegated", "handoff": "h", "handoff.inline": True, "outcome.expected": "none"},
        {"at": 1, "event": "accepted", "handoff": "h"},
        stopped(2, tokens=10, handoff="h"),
        stopped(3, "natural_finish", 200),
        stopped(3, "error", 200),
        STARTED | {"at": 20, "by": "again"},
        stopped(45, tokens=3000, by="again"),
        PASSED | {"at": 45, "by": "again"},
    ]
    receipts = [
        each._replace(deployment=Deployment("1" if n < 6 else "2")) for n, each in enumerate(receipts_of(steps))
    ]
    rig = start()
    rig.run_to(50)
    rig.send(receipts[:6])
    assert task(rig)["undelivered_tokens"]["input"] == 210
    rig.send(receipts)
    [version] = task(rig)["by_version"]
    assert (version["version"], version["runs"], version["tokens"]) == ("2", 1, {"input": 3210, "output": 321})
    assert (version["stop_causes"], version["budget_used"].index(1)) == ({"natural_finish": 1}, 4)
    assert version["duration"]["median"] == pytest.approx(45, rel=0.1)
    counted = [rig.metric(metrics.TOKENS, type="input", verdict=name) for name in ("failed", "complete")]
    assert counted == [210, 3000]


def test_absurd_token_counts_do_not_overflow(start):
    rig = start()
    for name in "abc":
        rig.send([STARTED, stopped(0, "error", 2**62 - 1)], name)
    assert task(rig)["tokens"]["input"] == 3 * 10**10


def test_a_lost_worker_that_comes_back_is_no_failure_and_no_hang(start):
    rig = start()
    beat(rig)
    rig.send([STARTED | {"worker.id": "p"}, call(1, "open")])
    live(rig, 60)
    rig.run_to(150)
    assert (task(rig)["undelivered"], tools(rig)) == (1, {})
    live(rig, 170)
    assert (task(rig)["undelivered"], task(rig)["undecided"]) == (0, 1)


@pytest.mark.parametrize("watched", [True, False], ids=["while it lasts", "afterwards"])
def test_hangs_and_loops_count_once_though_the_run_recovers(start, watched):
    repeat = {"event": "progress", "progress.changed": False, "progress.tool": "search"}
    steps = [STARTED, call(31, "open"), call(900, "finished")]
    steps += [repeat | {"at": 900 + n, "progress.repeats": n} for n in (6, 7)]
    receipts = receipts_of([*steps, {"at": 910, "event": "progress", "progress.changed": True}, stopped(911)])
    rig = start()
    if watched:
        rig.run_to(31)
        rig.send(receipts[:2])
        assert tools(rig) == {}
        rig.run_to(601.5)
        assert tools(rig) == {("fetch", "hung"): 1}
    rig.run_to(911)
    rig.send(receipts)
    assert tools(rig) == {("fetch", "hung"): 1, ("search", "looped"): 1}


@pytest.mark.parametrize(
    "steps",
    [
        [call(31, "open", **{"call.timeout": 1000})],
        [call(31, "open"), {"at": 500, "event": "progress", "progress.changed": True}],
        [call(31, "open"), call(31, "open", "outer", **{"call.kind": "step", "call.timeout": 1000})],
        [
            call(31, "open"),
            {"at": 40, "event": "waiting", "wait.id": "w", "wait.kind": "dependency", "wait.until": 999},
        ],
    ],
    ids=["in its timeout", "with progress", "in its step's timeout", "waiting"],
)
def test_a_slow_healthy_tool_is_not_blamed(start, steps):
    rig = start()
    rig.run_to(900)
    rig.send([STARTED, *steps, call(900, "finished"), stopped(900)])
    assert tools(rig) == {}


def test_runs_with_nothing_to_check_are_neither_verified_nor_failed(start):
    send_runs(rig := start(), "1", delivered=9, failed=1)
    assert [task(rig)[key] for key in ("nothing_to_check", "share_verified", "share_undelivered")] == [9, None, 0.1]


@pytest.mark.parametrize(
    ("delivered", "failed", "worse"), [(0, 9, []), (9, 3, []), (90, 10, []), (4, 8, ["2"]), (70, 30, ["2"])]
)
def test_a_version_is_worse_only_beyond_chance(start, delivered, failed, worse):
    send_runs(rig := start(), "1", 95, 5)
    send_runs(rig, "2", delivered, failed)
    assert task(rig)["worse_versions"] == worse


def test_earlier_versions_share_a_column(start):
    rig = start()
    for version in range(5, 13):
        send_runs(rig, f"1.{version}", 1, 0)
    columns = [(each["version"], each["runs"]) for each in task(rig)["by_version"]]
    assert columns == [(None, 3), *((f"1.{version}", 1) for version in range(8, 13))]


def test_tasks_past_the_cap_on_labels_keep_their_names(start):
    rig = start(max_label_sets=1)
    for name in "ab":
        rig.send([STARTED | {"task": name}, stopped(0, "error", 100)], name)
    assert reported(rig) == {("a", "failed"): 1, ("b", "failed"): 1}
    assert (rig.metric(metrics.TOKENS, task="_other"), rig.metric(metrics.OVERFLOWED)) == (110, 1)


def test_the_range_selects_by_beginning_and_expiry_is_said(start):
    rig = start(retention=86_400)
    rig.send([STARTED, stopped(0, "error")], "old")
    rig.run_to(20_000)
    rig.send([STARTED | {"at": 20_000}, stopped(20_000, "cancelled")], "new")
    assert task(rig, since="1h")["verdicts"] == {"bounded_stop": 1}
    assert task(rig, until="3h")["verdicts"] == {"failed": 1}
    rig.run_to(90_000)
    assert (task(rig, since="7d")["runs"], report(rig, since="7d")["expired_through"]) == (1, "2026-09-21T14:13:20Z")
    assert report(rig, since="20h")["expired_through"] is None
    rig.run_to(200_000)
    assert rig.count("totals") == 0


def test_a_merge_counts_a_run_that_both_stores_have_once(start, location, tmp_path):
    for name in "ab":
        source = start(db=str(tmp_path / name))
        for run in (name, "both"):
            source.send([STARTED, stopped(0, "error", 100)], run)
    copied(tmp_path / "a", tmp_path / "b", location)
    merged = task(rig := start())
    assert (merged["stop_causes"], merged["tokens"]["input"], rig.metric(metrics.TOKENS)) == ({"error": 3}, 300, 0)


@pytest.mark.parametrize("merged", [False, True])
def test_the_runs_of_a_released_store_are_counted(released, start, time, location, merged):  # noqa: F811
    time.now = 20
    if merged:
        copied(*map(released, ("unsplit", "shard-0-7", "shard-8-f")), location)
    rig = start(db=location if merged else released("unsplit"))
    assert reported(rig) == stored(rig) != {}
    assert task(rig)["stop_causes"] == {"natural_finish": task(rig)["verified"]}
    rig.run_to(100)
    assert reported(rig) == stored(rig)
