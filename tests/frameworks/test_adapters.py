"""What the adapters of smolagents, CrewAI, LlamaIndex, Agent Framework and ADK do beyond the table."""

import pytest

from .cells import is_quiet, verdicts
from .expected import VARIANTS

pytestmark = pytest.mark.integration
each_adapter = pytest.mark.parametrize("name", VARIANTS)

LIMITS = {
    "smolagents": "max_steps",
    "crewai": "max_iter",
    "llamaindex": "max_iterations",
    "agent_framework": "max_iterations",
    "adk": "max_llm_calls",
}


def tasks(play):
    return [unit["task"] for unit in play["end"]]


def stop(play):
    facts = play["end"][0]["stop"]
    return facts["stop.cause"], facts.get("stop.condition")


def full_ways(seen):
    """The adapter's ways in which every scenario is played."""
    return [plays for way, plays in seen.items() if way != "line" and "cycle" in plays]


@each_adapter
def test_an_agent_is_counted_once_alone_and_beside_its_spans(seen, name):
    for plays in full_ways(seen(name)):
        crew = name == "crewai"
        assert tasks(plays["healthy"]) == ["Crew(researcher)"] * crew + ["researcher"]
        assert tasks(plays["sub_agent"]) == ["Crew(helper, researcher)"] * crew + ["researcher", "helper"]
        assert tasks(plays["joined"]) == ["job"] + ["researcher"] * crew
        assert plays["healthy"]["tokens"] == [180, 120]


@each_adapter
def test_a_stop_names_the_limit_and_counts_the_steps(seen, name):
    for plays in full_ways(seen(name)):
        assert stop(plays["step_limit"]) == ("step_limit", LIMITS[name])
        facts = plays["step_limit"]["end"][-1]["stop"]
        assert (facts["steps.count"], facts["steps.limit"]) == (3, 3)


@each_adapter
def test_the_agent_raises_what_it_would_without_the_adapter(seen, name):
    plays = seen(name)
    raised = {scenario: play["raised"] for scenario, play in plays["line"].items()}
    assert {scenario: play["raised"] for scenario, play in plays["beside"].items()} == raised


@each_adapter
def test_each_streamed_reply_is_passed_on(seen, name):
    play = seen(name)["adapter" if name == "llamaindex" else "streamed"]["healthy"]
    assert play["streamed"] >= len(play["turns"]) == 3


@each_adapter
def test_one_call_that_repeats_is_caught(seen, name):
    play = seen(name)["adapter"]["loop"]
    if name == "crewai":  # Its own guard ends the loop, two calls before it would be called one.
        assert stop(play) == ("step_limit", "repeated_tool_calls")
        assert all("looped" in unit["findings"] for unit in play["end"])
    else:
        assert "stalled/looping" in verdicts(*play["turns"])


@each_adapter
def test_a_mistake_that_the_agent_gets_over_is_quiet(seen, name):
    plays = seen(name)["adapter"]
    assert is_quiet(plays["made_up_tool"])
    if name == "adk":  # It lets a tool's exception end the invocation.
        assert stop(plays["tool_error"]) == ("tool_error", None)
    else:
        assert is_quiet(plays["tool_error"])


@each_adapter
def test_calls_that_no_tool_takes_are_a_loop(seen, name):
    play = seen(name)["adapter"]["made_up_tools"]
    if name == "agent_framework":  # It gives up after three, and returns as if it had finished.
        assert stop(play) == ("tool_error", "max_consecutive_errors_per_request")
    else:
        assert "stalled/looping" in verdicts(*play["turns"])


@each_adapter
def test_a_filtered_reply_is_no_finish(seen, name):
    # smolagents takes only a call of `final_answer` for an answer, and asks again until its limit.
    expected = ("step_limit", "max_steps") if name == "smolagents" else ("error", "content_filter")
    assert stop(seen(name)["adapter"]["filtered"]) == expected


@each_adapter
def test_stop_loops_ends_a_loop(seen, name):
    play = seen(name)["adapter"]["stop_loops"]
    assert stop(play) == ("cancelled", "loop")
    assert play["raised"]
    assert len(play["turns"]) == 8


@each_adapter
def test_an_enforced_run_asks_the_model_nothing_past_its_deadline(seen, name):
    play = seen(name)["adapter"]["enforced"]
    assert play["raised"] in ("BudgetExhausted", "TimeoutError")
    assert len(play["turns"]) == 1


@pytest.mark.parametrize(
    ("name", "way", "verdict"),
    [
        ("adk", "approval", "waiting_unrouted/no_route"),
        ("agent_framework", "approval", "waiting_unrouted/no_route"),
        ("llamaindex", "asks_a_person", "waiting/dependency"),
    ],
)
def test_a_run_waits_for_a_person_and_then_goes_on(seen, name, way, verdict):
    play = seen(name)[way]["healthy"]
    assert verdicts(play["blocked"]) == {verdict}
    assert [(unit["task"], unit["verdict"]) for unit in play["end"]] == [("researcher", "unverified/nothing_expected")]


def test_a_role_is_named_as_it_was_written(seen):
    assert tasks(seen("crewai")["inputs_in_role"]["healthy"]) == ["Crew({topic} researcher)", "{topic} researcher"]


def test_an_agent_with_no_crew_is_a_run(seen):
    play = seen("crewai")["lone_agent"]["healthy"]
    assert tasks(play) == ["researcher"]
    assert is_quiet(play)
