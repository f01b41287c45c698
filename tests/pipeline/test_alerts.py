"""The shipped alert rules, run by promtool."""

import re

import pytest

from otel_deadline.judge import URGENT_FINDINGS, VERDICTS

from .promql import RULES, expect, promtool

ABOUT_RUNS = {
    name: found.groups()
    for name, rule in RULES.items()
    if (found := re.search(r'(agent_run_units|agent_run_flagged)\{(\w+)="(\w+)"\}', rule["expr"]))
}


def firing(name, minutes):
    """Checks that `name` has one alert at each minute given as true, and none at the others."""
    query = f'count(ALERTS{{alertname="{name}", alertstate="firing"}})'
    return [expect(query, minute, {"{}": 1} if fires else {}) for minute, fires in minutes.items()]


def test_only_the_verdicts_worth_it_page_and_each_gives_the_judges_next_action():
    found = {
        value: (RULES[name]["labels"]["severity"], RULES[name]["annotations"]["next_action"])
        for name, (_, label, value) in ABOUT_RUNS.items()
        if label == "verdict"
    }
    wanted = {name: ("page", verdict.next_action) for name, verdict in VERDICTS.items() if verdict.page}
    assert found == wanted | {"timeout_risk": ("warning", VERDICTS["timeout_risk"].next_action)}


def test_the_urgent_findings_alert_and_every_alert_says_what_to_do():
    actions = {
        value: RULES[name]["annotations"]["next_action"]
        for name, (_, label, value) in ABOUT_RUNS.items()
        if label == "finding"
    }
    assert actions == URGENT_FINDINGS
    assert all(rule["annotations"]["next_action"] for rule in RULES.values())


@pytest.mark.integration
@pytest.mark.parametrize("name", ABOUT_RUNS)
def test_the_first_case_ever_fires_once_for_three_replicas_outlasts_a_restart_and_ends(tmp_path, name):
    metric, label, value = ABOUT_RUNS[name]
    labels = f'service="s", task="t", unit="handoff", {label}="{value}"'
    series = {f'{metric}{{{labels}, instance="{replica}"}}': "_x5 1x3 stale 1x9 0x10" for replica in "abc"}
    series[f'{metric}{{service="s", task="healthy", unit="run", {label}="{value}"}}'] = "0x30"
    for replica in "abc":
        series[f'agent_run_unrouted_age_seconds{{service="s", task="t", unit="handoff", instance="{replica}"}}'] = (
            "600x30"
        )
    promtool(tmp_path, series, queries=firing(name, {4: False, 5: True, 9: True, 19: True, 23: False}))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "task", "query"),
    [
        ("AgentRunOrphaned", "a&b #é", "verdict=orphaned&service=shop&task=a%26b+%23%C3%A9"),
        ("AgentRunOrphaned", "_other", "verdict=orphaned"),
        ("AgentRunUnsafeRetry", "pay", "finding=unsafe_retry&service=shop&task=pay"),
    ],
)
def test_an_alert_links_to_its_runs(tmp_path, name, task, query):
    metric, label, value = ABOUT_RUNS[name]
    labels = {"service": "shop", "task": task, "unit": "run", label: value}
    texts = RULES[name]["annotations"]
    alert = {
        "exp_labels": labels | RULES[name]["labels"],
        "exp_annotations": {
            "summary": f"2 run(s) of {task} in shop" + texts["summary"].rpartition("}}")[2],
            "next_action": texts["next_action"],
            "link": f"http://localhost:4418/?{query}",
        },
    }
    selector = ", ".join(f'{key}="{text}"' for key, text in labels.items())
    check = {"eval_time": "1m", "alertname": name, "exp_alerts": [alert]}
    promtool(tmp_path, {f"{metric}{{{selector}}}": "2 2"}, alerts=[check])


@pytest.mark.integration
def test_the_stage_is_silent_only_once_its_last_replica_is(tmp_path):
    series = {
        'agent_run_stage_holding{instance="a"}': "0x2 stale",
        'agent_run_stage_holding{instance="b"}': "0x9 stale _x9 0x5",
    }
    promtool(tmp_path, series, queries=firing("AgentRunStageSilent", {9: False, 11: False, 12: True, 20: False}))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "metric", "values"),
    [
        ("AgentRunStageHolding", "agent_run_stage_holding", "0 1 0x2 1x4 0x5"),
        ("AgentRunCannotJudge", "agent_run_stage_unjudged", "0 1 0x2 1x4 0x5"),
        ("AgentRunStoreDown", "agent_run_stage_store_up", "1 0 1x2 0x4 1x5"),
    ],
)
def test_a_lasting_fault_of_the_stage_fires_once_and_ends_but_a_brief_one_does_not(tmp_path, name, metric, values):
    series = {f'{metric}{{instance="{replica}"}}': values for replica in "abc"}
    promtool(tmp_path, series, queries=firing(name, {1: False, 3: False, 7: True, 10: False}))


@pytest.mark.integration
def test_refusals_that_need_a_person_fire_and_end_but_overload_does_not(tmp_path):
    series = {
        'agent_run_stage_requests_refused_total{cause="unauthorized"}': "0x4 1x15",
        'agent_run_stage_requests_refused_total{cause="overload"}': "0+9x20",
    }
    promtool(tmp_path, series, queries=firing("AgentRunRequestsRefused", {4: False, 5: True, 11: False}))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("ages", "minutes"),
    [("0+60x15 0x9", {9: False, 10: True, 15: True, 19: False}), ("30 90 200 540 " * 6, {11: False, 23: False})],
    ids=["one that is forgotten", "a stream of short ones"],
)
def test_an_approval_pages_only_when_it_has_itself_gone_unanswered_for_ten_minutes(tmp_path, ages, minutes):
    series = {
        'agent_run_units{service="s", task="t", unit="run", verdict="waiting_unrouted"}': "2x25",
        'agent_run_unrouted_age_seconds{service="s", task="t", unit="run"}': ages.strip(),
    }
    promtool(tmp_path, series, queries=firing("AgentRunWaitingUnrouted", minutes))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("failed", "complete", "fires"),
    [
        ("2x59 40x9 2x9", "98x59 60x9 98x9", True),
        ("_x60 5x9 0x9", "_x60 0x19", True),
        ("0x59 5x9 0x9", "0x79", True),
        ("40x79", "60x79", False),
        ("10x59 100x19", "90x59 900x19", False),
        ("0x59 4x19", "3x59 0x19", False),
    ],
    ids=["a jump", "a new task", "an idle task", "always bad", "more traffic", "too few"],
)
def test_a_jump_in_the_share_of_failed_runs_fires_once_for_three_replicas_and_ends(tmp_path, failed, complete, fires):
    series = {
        f'agent_run_units{{service="s", task="t", unit="run", verdict="{verdict}", instance="{replica}"}}': values
        for verdict, values in (("failed", failed), ("complete", complete))
        for replica in "abc"
    }
    minutes = {59: False, 61: fires, 69: fires, 75: False}
    promtool(tmp_path, series, queries=firing("AgentRunFailuresJumped", minutes))


@pytest.mark.integration
def test_a_destination_that_keeps_failing_fires_but_one_lost_attempt_does_not(tmp_path):
    series = {
        'agent_run_stage_notifications_total{destination="slack-1", result="failed"}': "0+2x10 20x10",
        'agent_run_stage_notifications_total{destination="email-2", result="failed"}': "0 1x20",
    }
    promtool(tmp_path, series, queries=firing("AgentRunNotificationsFailing", {4: False, 7: True, 15: False}))
