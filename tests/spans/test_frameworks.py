"""The mapping, on the spans that the real frameworks make. The sets below are what each one's spans cannot tell."""

import pytest

from otel_deadline import spans
from otel_deadline.contract.endings import UNKNOWN
from otel_deadline.spans import Role, SpanView

from .recordings import SOURCES, record

pytestmark = pytest.mark.integration

CLIENT_ONLY = {"openai_genai", "openai_openinference"}
NO_AGENT_NAME = {"llamaindex"}
NO_SUB_AGENT = {"crewai", "llamaindex"}
NO_FINISH_REASON = {"smolagents", "openai_agents"}
NO_OPEN_TOOL_NAME = {"adk", "llamaindex"}
NO_AGENT_CONTENT = {"adk", "llamaindex", "openai_agents"}
NO_RESULTS_IN_REQUEST = {"smolagents"}
NO_ERROR_CLASS = {"openai_agents"}
LIMIT_LOOKS_FINISHED = {("agent_framework", "content"), ("agent_framework", "bare"), ("crewai", "bare")}
LIMIT_ONLY_ASKS_FOR_TOOLS = {*CLIENT_ONLY, "openllmetry", "vercel", "vercel_legacy"}
REPEATS = {"crewai": 5}  # Its own guard then makes the model answer.


class Play:
    """One scenario's spans, read as they were at one moment: `start`, `blocked` or `end`."""

    def __init__(self, recorded, moment="end"):
        self.raised = recorded["raised"]
        self.parents = {span["id"]: span["parent"] for span in recorded["spans"]}
        self.views = {
            span["id"]: SpanView(**span[moment], ended=moment == "end") for span in recorded["spans"] if moment in span
        }
        self.calls = {key: spans.read(view, self.views.get(self.parents[key])) for key, view in self.views.items()}

    def of(self, role):
        return [call for call in self.calls.values() if call.role is role]

    def searches(self):
        return [call for call in self.of(Role.TOOL) if call.name == "search"]

    def requests(self):
        return [view for key, view in self.views.items() if self.calls[key].role is Role.MODEL]

    def ending(self):
        """For scenarios with one agent at most."""
        ending = self.of(Role.MODEL)[-1].ending
        for call in (*self.of(Role.AGENT), *self.of(Role.WORKFLOW)):
            ending = spans.how_it_ended(call, ending)
        return ending


@pytest.fixture(scope="module", params=SOURCES)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def plays(source, tmp_path_factory):
    return record(source, tmp_path_factory.mktemp(source))


@pytest.fixture(params=["content", "bare"])
def mode(request):
    return request.param


def test_a_healthy_run(source, plays, mode):
    play = Play(plays[mode]["healthy"])
    assert play.raised is None
    assert [(call.input_tokens, call.output_tokens) for call in play.of(Role.MODEL)] == [(60, 40)] * 3
    assert all(call.name for call in play.of(Role.MODEL))
    assert play.ending().cause == "natural_finish"
    if mode == "content" or source not in {*NO_FINISH_REASON, "adk"}:
        assert play.of(Role.MODEL)[0].ending.asks_for_tools
    if source in CLIENT_ONLY:
        assert len(play.calls) == 3
        return
    (agent,), (first, second) = play.of(Role.AGENT), play.searches()
    assert agent.name == ("FunctionAgent" if source in NO_AGENT_NAME else "researcher")
    assert first.has_content == (mode == "content")
    assert agent.has_content == (mode == "content" and source not in NO_AGENT_CONTENT)
    if first.has_content:
        assert "SECRET-query" in str(first.input) and "SECRET-result for SECRET-other" in str(second.output)
    if agent.has_content:
        assert "SECRET-prompt" in str(agent.input) and agent.output.strip() == "SECRET-answer"
    if source in ("adk", "langgraph"):
        assert agent.conversation == "conversation-1"


def test_the_calls_of_a_loop_are_equal(source, plays):
    play = Play(plays["content"]["loop"])
    calls = play.searches()
    assert len(calls) == (0 if source in CLIENT_ONLY else REPEATS.get(source, 8))
    assert all((call.input, call.output) == (calls[0].input, calls[0].output) and call.has_content for call in calls)


def test_each_request_brings_the_newest_result(source, plays):
    results = [spans.tool_results_in(view) for view in Play(plays["content"]["loop"]).requests()]
    if source in NO_RESULTS_IN_REQUEST:
        assert not any(results)
        return
    assert [len(each) for each in results] == [0, *[1] * REPEATS.get(source, 8)]
    for (result,) in results[1 : 4 if source == "crewai" else None]:  # Then it adds a warning to the result.
        assert (result.raw_name, result.input) == ("search", {"query": "SECRET-query"})
        assert result.call_id and "SECRET-result" in str(result.output) and result.output == results[1][0].output
    bare = [result for view in Play(plays["bare"]["loop"]).requests() for result in spans.tool_results_in(view)]
    assert not any(result.has_content for result in bare)


def test_a_blocked_tool_is_named_while_it_is_open(source, plays, mode):
    play = Play(plays[mode]["blocked"], "blocked")
    expected = [] if source in CLIENT_ONLY else [None] if source in NO_OPEN_TOOL_NAME else ["search"]
    assert [call.name for call in play.of(Role.TOOL)] == expected
    if source not in {*CLIENT_ONLY, *NO_AGENT_NAME, "langgraph"}:  # A named graph shows what it is only at its end.
        assert [call.name for call in play.of(Role.AGENT)] == ["researcher"]


def test_a_role_at_the_start_is_the_role_at_the_end(source, plays, mode):
    for recorded in plays[mode].values():
        start, end = Play(recorded, "start"), Play(recorded)
        for key, call in end.calls.items():
            view = start.views[key]
            assert spans.has_agent_keys(end.views[key].attributes)
            assert spans.may_be_agent_span(view.name, view.scope) or source.startswith("vercel")
            if start.calls[key].role is not Role.PENDING or source != "langgraph":
                assert start.calls[key].role is call.role, view.name


def test_the_step_limit(source, plays, mode):
    ending = Play(plays[mode]["step_limit"]).ending()
    if source in LIMIT_ONLY_ASKS_FOR_TOOLS:
        assert ending == (None, None, True)
    else:
        assert ending.cause == ("natural_finish" if (source, mode) in LIMIT_LOOKS_FINISHED else "step_limit")


def test_an_error(source, plays, mode):
    play = Play(plays[mode]["error"])
    assert play.ending().cause == "error"
    ending_early = [call for call in play.calls.values() if call.ends_agent]
    assert bool(ending_early) == (source == "smolagents")
    error = (ending_early or play.of(Role.AGENT) or play.of(Role.MODEL))[-1].error
    if source.startswith("vercel") and mode == "bare":
        assert error == "Error"  # It hides the class along with the content.
    else:
        assert error == (None if source in NO_ERROR_CLASS else play.raised)


def test_a_tool_that_fails_ends_the_run_only_if_the_framework_says_so(source, plays, mode):
    play = Play(plays[mode]["tool_error"])
    assert [(call.failed, call.has_content) for call in play.searches()] == (
        [] if source in CLIENT_ONLY else [(True, mode == "content")]
    )
    assert play.ending().cause == ("error" if play.raised else "natural_finish")


def test_a_content_filter(source, plays, mode):
    first = Play(plays[mode]["filtered"]).of(Role.MODEL)[0]
    assert first.ending == (UNKNOWN if source in NO_FINISH_REASON else ("error", "content_filter", False))


def test_a_sub_agent(source, plays, mode):
    names = [call.name for call in Play(plays[mode]["sub_agent"]).of(Role.AGENT)]
    if source in NO_SUB_AGENT:
        assert len(names) == 1
    else:
        assert names == ([] if source in CLIENT_ONLY else ["researcher", "helper"])


def test_nothing_of_a_model_a_user_or_an_error_is_in_what_may_leave(plays, mode):
    for recorded in plays[mode].values():
        for moment in ("start", "blocked", "end"):
            play = Play(recorded, moment)
            members = [name for view in play.views.values() for name in spans.members_of(view)]
            assert "secret" not in repr([play.calls, members]).lower()


def test_only_the_needed_keys_and_events_are_read(plays, mode):
    for recorded in plays[mode].values():
        play = Play(recorded)
        thin = {
            key: view._replace(
                attributes={name: value for name, value in view.attributes.items() if spans.is_needed(name)},
                events=[event for event in view.events if event[0] in spans.EVENT_NAMES],
            )
            for key, view in play.views.items()
        }
        for key, view in play.views.items():
            assert spans.read(thin[key], thin.get(play.parents[key])) == play.calls[key]
            assert spans.tool_results_in(thin[key]) == spans.tool_results_in(view)
            assert spans.members_of(thin[key]) == spans.members_of(view)


@pytest.mark.parametrize("records", [True, False])
def test_the_first_schema_of_adk_has_content_unless_that_is_turned_off(tmp_path, monkeypatch, records):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", "1")
    if not records:
        monkeypatch.setenv("ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS", "false")
    plays = record("adk", tmp_path, "watch")["bare"]
    assert ("looping" in plays["loop"]["reasons"]) == records
    assert ("a loop cannot be seen" in plays["loop"]["units"][0]["why"]) != records
    assert {unit["reason"] for unit in plays["healthy"]["units"]} == {"nothing_expected"}
    assert "secret" not in str(plays).lower()
