"""The verdicts on the finished spans of real frameworks. tests/spans says what each one's spans cannot tell."""

import json

import pytest

from otel_deadline import spans
from tests.spans.test_frameworks import CLIENT_ONLY, LIMIT_LOOKS_FINISHED, NO_FINISH_REASON, NO_SUB_AGENT

from .otlp import from_recording, replayed, rulings

pytestmark = pytest.mark.integration

FINE = "unverified/nothing_expected"


def test_finished_runs(source, plays, mode, tmp_path):
    units = {scenario: replayed(from_recording(play), tmp_path) for scenario, play in plays[mode].items()}
    assert "secret" not in json.dumps(units).lower()
    if source in CLIENT_ONLY:
        assert not any(found for scenario, found in units.items() if scenario != "loop")
        return
    expected = {"healthy": FINE, "blocked": FINE, "sub_agent": FINE, "error": "failed/error"}
    expected["step_limit"] = FINE if (source, mode) in LIMIT_LOOKS_FINISHED else "bounded_stop/step_limit"
    if (source, mode) == ("openllmetry", "bare"):  # Nothing shows whether the last tool's result was its answer.
        expected["step_limit"] = "uncertain/no_stop_cause"
    expected["tool_error"] = "failed/error" if plays[mode]["tool_error"]["raised"] else FINE
    if source == "openai_agents":
        expected["made_up_tool"] = "failed/error"
    if source not in NO_FINISH_REASON and not source.startswith("vercel"):  # There it is one lone model call.
        expected["filtered"] = "failed/error"
    for scenario, ruling in expected.items():
        assert set(rulings(units[scenario])) == {ruling}, scenario
        assert len({unit["operation_id"] for unit in units[scenario]}) == 1
    if (source, mode) == ("crewai", "content"):
        assert all("looped" in unit["findings"] for unit in units["loop"])
    if source not in NO_SUB_AGENT:
        assert "helper" in [unit["task"] for unit in units["sub_agent"] if unit["handoff_id"]]


def test_a_loop_shows_while_the_run_is_going(source, plays, mode, tmp_path):
    finished = from_recording(plays[mode]["loop"])
    views = [(spans.SpanView(each["name"], each["scope"], each["attributes"]), each) for each in finished]
    last_request = max(each["times"][0] for view, each in views if spans.role_of(view) is spans.Role.MODEL)
    so_far = [span for span in finished if span["times"][1] <= last_request]
    found = rulings(replayed(so_far, tmp_path))
    # CrewAI's own guard ends a loop before it is one here.
    assert found == (["stalled/looping"] if mode == "content" and source != "crewai" else [])
