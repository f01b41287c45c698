import subprocess
import sys
import tomllib

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.policy.file import PolicyFile
from tests.judge.cases import receipts_of

BARE = "[{at: 0, event: started, task: export}]"


def policy(text):
    return PolicyFile.read(tomllib.loads(text))


def terms(rig, name="job"):
    return rig.operation(name).judgement.units[None].terms


def teach(rig, runs, *, task="export", cause="natural_finish", lasting=40):
    receipts = receipts_of(
        [
            {"at": 0, "event": "started", "task": task, "outcome.expected": "none"},
            {"at": lasting, "event": "stopped", "stop.cause": cause},
        ]
    )
    rig.run_to(max(rig.time.now, 1000))
    for number in range(runs):
        rig.take(receipts, (task, cause, number))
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
    assert (rig.verdict("early"), rig.verdict()) == ("uncertain/no_estimate", "timeout_risk/budget_short")
    assert 40 <= terms(rig)["estimate"] / SECOND <= 48
    assert terms(rig)["estimate.version"] == "learned"


def test_runs_that_were_cut_off_count_as_at_least_that_long(start):
    rig = start()
    teach(rig, 40)
    teach(rig, 10, cause="step_limit", lasting=200)
    begin(rig, "job")
    assert terms(rig)["estimate"] >= 200 * SECOND


@pytest.mark.parametrize(("runs", "window"), [(999, 600), (1000, 60)])
def test_a_window_shortens_only_after_an_hour_and_a_thousand_runs(start, runs, window):
    rig = start()
    teach(rig, runs, lasting=2)
    begin(rig, "early")
    rig.run_to(3700)
    begin(rig, "job")
    assert (terms(rig, "early")["stall_after"], terms(rig)["stall_after"]) == (600 * SECOND, window * SECOND)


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
    command = [sys.executable, "-m", "otel_deadline_processor", "policy", "suggest", "--db", location]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert policy(printed).tasks == rig.stage.policy.learned
    assert policy(printed).tasks.keys() == {"export", odd}
    assert "\x1b" not in printed
