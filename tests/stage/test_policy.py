import subprocess
import sys
import tomllib

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.outputs.details import describe_operation
from tests.judge.cases import receipts_of

BARE = "[{at: 0, event: started, task: export}]"


def policy(text):
    return PolicyFile.read(tomllib.loads(text))


def terms(rig, name="job"):
    return rig.operation(name).judgement.units[None].terms


def teach(rig, runs, *, task="export", cause="natural_finish", lasting=40, service=None, **stated):
    receipts = receipts_of(
        [
            {"at": 0, "event": "started", "task": task, "outcome.expected": "none", **stated},
            {"at": lasting, "event": "stopped", "stop.cause": cause},
        ]
    )
    receipts = [receipt._replace(service=service or receipt.service) for receipt in receipts]
    rig.run_to(max(rig.time.now, 1000))
    for number in range(runs):
        rig.take(receipts, (task, cause, lasting, service, number))
    rig.sweep()
    rig.run_to(rig.time.now + 10)


def begin(rig, name, **terms):
    rig.send([{"at": rig.time.now, "event": "started", "task": "export", **terms}], name)


def test_the_policy_supplies_only_what_the_receipts_leave_out(start):
    rig = start(
        policy=policy('version = "7"\ndefaults.stall_after = "5m"\ntasks.export = {timeout = 100, estimate = 90}')
    )
    rig.send(BARE)
    rig.send("[{at: 0, event: started, task: export, deadline: 900, estimate: 5}]", "stated")
    rig.run_to(100)
    assert (rig.history(), rig.history("stated")) == (["working", "deadline_exceeded"], ["working"])
    assert (terms(rig)["estimate.version"], terms(rig)["policy.version"]) == ("7", "7")
    assert (terms(rig, "stated")["stall_after"], "estimate.version" in terms(rig, "stated")) == (300 * SECOND, False)


def test_a_timeout_counts_from_the_first_start_even_if_a_restart_arrives_before_it(start):
    rig = start(policy=policy('version = "1"\ndefaults.timeout = 100'))
    first, restart = receipts_of("[{at: 0, event: started}, {at: 80, event: started, by: again}]")
    rig.run_to(90)
    rig.send([restart])
    rig.send([first])
    rig.run_to(100)
    assert rig.verdict() == "deadline_exceeded/running"


def test_terms_stay_as_they_were_when_the_unit_was_first_seen(start):
    start(policy=policy('version = "1"\ndefaults.stall_after = 100')).send(BARE)
    start().send(BARE, "before any policy")
    rig = start(policy=policy('version = "2"\ndefaults.stall_after = 10'))
    rig.send(BARE, "new")
    rig.run_to(100)
    assert [rig.verdict(name) for name in ("job", "before any policy", "new")] == [
        "uncertain/no_deadline",
        "uncertain/no_deadline",
        "stalled/silent",
    ]
    assert terms(rig)["policy.version"] == "1"


def test_an_estimate_is_learned_once_there_are_enough_runs(start):
    rig = start()
    teach(rig, 29)
    begin(rig, "early", deadline=rig.time.now + 30)
    teach(rig, 30)
    begin(rig, "job", deadline=rig.time.now + 30)
    rig.run_to(rig.time.now + 1)
    assert (rig.verdict("early"), rig.verdict()) == ("uncertain/no_estimate", "timeout_risk/budget_short")
    assert 40 <= terms(rig)["estimate"] / SECOND <= 48
    assert terms(rig)["estimate.version"] == "learned"


def test_runs_that_were_cut_off_count_as_at_least_that_long(start):
    rig = start()
    teach(rig, 40)
    teach(rig, 10, cause="step_limit", lasting=200)
    begin(rig, "job")
    assert terms(rig)["estimate"] >= 200 * SECOND


def test_runs_that_only_just_fit_bring_no_warning_before_the_margin(start):
    rig = start()
    teach(rig, 40, lasting=268, deadline=300, margin=30)
    began = rig.time.now
    begin(rig, "job", deadline=began + 300, margin=30)
    rig.run_to(began + 270)
    assert rig.history() == ["working"]
    rig.run_to(began + 271)
    assert rig.verdict() == "timeout_risk/budget_short"


def test_it_warns_once_most_runs_that_got_this_far_missed_unless_the_run_knows_better(start):
    rig = start()
    teach(rig, 40, lasting=50, deadline=300, margin=30)
    teach(rig, 10, lasting=270, deadline=300, margin=30, cause="timeout")
    began = rig.time.now
    begin(rig, "job", deadline=began + 300)
    begin(rig, "more time", deadline=began + 400)
    progress = {"event": "progress", "progress.changed": True, "estimate": 100}
    steps = [{"event": "started", "task": "export", "deadline": began + 300}, progress]
    rig.send([step | {"at": began} for step in steps], "own")
    rig.run_to(began + 50)
    assert rig.history() == ["working"]
    rig.run_to(began + 55)
    assert [rig.history(name)[-1] for name in ("job", "more time", "own")] == ["timeout_risk", "working", "working"]
    assert "most earlier runs" in rig.operation("job").judgement.units[None].explain()


def test_one_service_teaches_nothing_about_another(start):
    rig = start()
    teach(rig, 30, service="other")
    begin(rig, "job", deadline=rig.time.now + 30)
    rig.run_to(rig.time.now + 1)
    assert rig.history() == ["uncertain"]
    assert rig.stage.policy.learned["export"]["other"].estimate


@pytest.mark.parametrize("lasting", [2, 500])
def test_earlier_runs_move_no_window(start, lasting):
    rig = start()
    teach(rig, 1000, lasting=lasting)
    rig.run_to(5000)
    begin(rig, "job")
    rig.run_to(5600)
    assert rig.history() == ["uncertain"]
    rig.run_to(5601)
    assert rig.verdict() == "stalled/silent"


def test_a_task_adds_to_the_default_timeouts_of_tools(start):
    text = 'version = "1"\ndefaults.tool_timeouts = {search = 20, build = 30}\ntasks.export.tool_timeouts.build = "1h"'
    rig = start(policy=policy(text))
    rig.run_to(10)
    for tool in ("search", "build", "other"):
        call = {"call.id": "c", "call.state": "open", "call.kind": "tool", "call.name": tool, "call.since": 0}
        rig.send([{"at": 0, "event": "started", "task": "export"}, {"at": 10, "event": "call", **call}], tool)
    for now, stalled in [(49, []), (52, ["search"]), (700, ["search", "other"])]:
        rig.run_to(now)
        assert [tool for tool in ("search", "build", "other") if rig.verdict(tool) == "stalled/silent"] == stalled
    shown = describe_operation(rig.operation("build"), rig.stage)["details"][0]["terms"]
    assert (shown["tool_timeouts"], shown["stall_after"]) == ({"search": 20, "build": 3600}, 600)


@pytest.mark.parametrize(("text", "estimate"), [("learn = false", None), ("tasks.export.estimate = 1", SECOND)])
def test_the_file_overrules_what_was_learned(start, text, estimate):
    rig = start(policy=policy(f'version = "1"\n{text}'))
    teach(rig, 30)
    begin(rig, "job")
    assert terms(rig).get("estimate") == estimate


def test_old_observations_are_forgotten(start):
    rig = start()
    teach(rig, 30)
    rig.run_to(40 * 86_400)
    begin(rig, "job")
    assert "estimate" not in terms(rig)


def test_suggest_prints_a_policy_file(start, location):
    rig, odd = start(), 'a "quoted".task\n\x1b[0m\x7f 報告'
    teach(rig, 30)
    teach(rig, 30, task=odd)
    teach(rig, 30, lasting=400, service="slow")
    command = [sys.executable, "-m", "otel_deadline_processor", "policy", "suggest", "--db", location]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert 40 <= policy(printed).tasks["export"]["estimate"] / SECOND <= 42
    assert policy(printed).tasks.keys() == {"export", odd}
    assert "\x1b" not in printed
