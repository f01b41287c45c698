"""The mapping's rules, on spans written out here. test_frameworks.py has the real ones."""

import json
import random
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_deadline import spans
from otel_deadline.contract import endings
from otel_deadline.spans import Call, Missing, Role, SpanView, keys, read

OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"


def gen_ai(operation, attributes=(), **options):
    return SpanView(operation, "app", {OPERATION: operation, **dict(attributes)}, **options)


@pytest.mark.parametrize(
    ("name", "open_role"),
    [
        ("GET /users", Role.OTHER),
        ("chat", Role.PENDING),
        ("invoke_agent", Role.PENDING),
        ("chat room", Role.PENDING),
        ("chatter", Role.OTHER),
        ("invoke_agent billing", Role.AGENT),
    ],
)
def test_a_name_alone_makes_a_call_only_in_the_conventions_full_form(name, open_role):
    assert spans.role_of(SpanView(name, "app", {}, ended=False)) is open_role
    assert spans.role_of(SpanView(name, "app", {})) is (Role.OTHER if open_role is Role.PENDING else open_role)


def test_an_ordinary_span_is_turned_away():
    assert not spans.may_be_agent_span("GET /chat", "opentelemetry.instrumentation.flask")
    assert not spans.has_agent_keys({"http.route": "/chat"})
    assert spans.role_of(gen_ai("embeddings")) is Role.OTHER


def test_a_span_of_the_sdk_open_and_failed():
    with pytest.raises(KeyError), TracerProvider().get_tracer("app").start_as_current_span("invoke_agent a") as span:
        assert read(spans.view_of(span)) == Call(Role.AGENT, "a")
        span.set_attribute(OPERATION, "invoke_agent")
        raise KeyError("secret")
    assert read(spans.view_of(span)) == Call(
        Role.AGENT, "a", failed=True, error="KeyError", ending=("error", None, False)
    )


def test_langchain_calls_anything_an_agent_that_has_the_word_in_its_name():
    node = json.dumps({"ls_integration": "langgraph", "langgraph_node": "agent"})
    assert spans.role_of(SpanView("agent", keys.LANGCHAIN, {KIND: "AGENT", "metadata": node})) is Role.OTHER
    assert spans.role_of(SpanView("ask_agent", keys.LANGCHAIN, {KIND: "AGENT", "tool.name": "ask_agent"})) is Role.TOOL


@pytest.mark.parametrize(
    ("given", "task"),
    [
        ("Crew_d839b2ec-a705-47ae-be3b-c77832b73b57", "Crew(fetch, search)"),
        ("d1d4910e-d6c7-42b3-acc6-329de02b43e8", "agent(fetch, search)"),
        ("LangGraph", "LangGraph(fetch, search)"),
        ("billing-20270102120000", "billing"),
        ("gpt4-reviewer-v2", "gpt4-reviewer-v2"),
    ],
)
def test_a_task_has_no_id_and_an_unnamed_one_is_told_apart(given, task):
    span = gen_ai("invoke_agent", {"gen_ai.agent.name": given, "gen_ai.agent.tools": '["search", "fetch"]'})
    assert spans.task_name(read(span), spans.members_of(span)) == task


@pytest.mark.parametrize(("role", "name"), [("Dr. Who's illness researcher", "agent"), ("editor", "editor")])
def test_a_crew_input_that_was_filled_into_a_role_stays_in(role, name):
    crew = SpanView("Crew.kickoff", keys.CREWAI, {KIND: "CHAIN", "crew_inputs": '{"topic": "Dr. Who\'s illness"}'})
    agent = SpanView(f"{role}.the task._execute_core", keys.CREWAI, {KIND: "AGENT"})
    assert (read(agent, crew).name, read(agent).name) == (name, "agent")


def test_an_interrupted_node_says_that_its_graph_waits_for_approval():
    events = [("exception", {"exception.type": "langgraph.errors.GraphInterrupt"})]
    node = read(SpanView("review", keys.LANGCHAIN, {KIND: "CHAIN"}, events))
    graph = read(SpanView("LangGraph", keys.LANGCHAIN, {KIND: "CHAIN"}))
    assert spans.how_it_ended(graph, node.ending).cause == "approval_required"


def test_a_tool_is_named_only_once_it_is_known_to_exist():
    tool = gen_ai("execute_tool", {"gen_ai.tool.name": "search"})
    assert [read(view).name for view in (tool, tool._replace(failed=True), tool._replace(ended=False))] == [
        "search",
        None,
        None,
    ]


def test_missing_content_is_told_from_empty_content():
    def tool(**values):
        return read(SpanView("t", "app", {KIND: "TOOL"} | {f"{key}.value": value for key, value in values.items()}))

    assert tool(input="{}", output="").has_content
    assert (tool(input="__REDACTED__").input, tool().output) == (Missing.REDACTED, Missing.ABSENT)
    assert tool(input='{"a": 1, "b": 2}').input == tool(input='{"b":2,"a":1}').input


@pytest.mark.parametrize(
    ("error_type", "error", "cause"),
    [
        ("openai.APITimeoutError", "APITimeoutError", "timeout"),
        ("asyncio.exceptions.CancelledError", "CancelledError", "cancelled"),
        ("litellm.ContextWindowExceededError", "ContextWindowExceededError", "token_limit"),
        ("cannot open /home/secret.txt", None, "error"),
        ("500", None, "error"),
    ],
)
def test_an_error_gives_its_class_and_no_text(error_type, error, cause):
    call = read(gen_ai("chat", {"error.type": error_type}))
    assert (call.error, call.ending.cause) == (error, cause)


def test_a_model_span_in_a_model_span_is_one_call():
    outer = Call(Role.MODEL, "m", input_tokens=5)
    inner = Call(Role.MODEL, ending=endings.CONTENT_FILTER, input_tokens=5, output_tokens=2)
    assert spans.merge_models(outer, inner) == Call(
        Role.MODEL, "m", ending=endings.CONTENT_FILTER, input_tokens=5, output_tokens=2
    )
    assert spans.merge_models(outer, read(gen_ai("chat", failed=True))) == outer


def test_an_agent_ends_as_its_last_reply_did():
    quiet, failed = read(gen_ai("invoke_agent")), read(gen_ai("invoke_agent", failed=True))
    assert spans.how_it_ended(quiet) == endings.FINISHED
    assert spans.how_it_ended(quiet, endings.REFUSAL) == endings.REFUSAL
    assert spans.how_it_ended(quiet, endings.ASKS_FOR_TOOLS).cause is None
    assert spans.how_it_ended(failed, endings.CONTEXT_OVERFLOW) == endings.CONTEXT_OVERFLOW
    assert spans.how_it_ended(failed, endings.FINISHED).cause == "error"


@pytest.mark.parametrize(
    "request_body",
    [
        {
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "out"}]},
            ]
        },
        {
            "input": [
                {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"a": 1}'},
                {"type": "function_call_output", "call_id": "1", "output": "out"},
            ]
        },
    ],
)
def test_tool_results_in_requests_to_anthropic_and_the_responses_api(request_body):
    span = SpanView("m", "app", {KIND: "LLM", "input.value": json.dumps(request_body)})
    assert spans.tool_results_in(span) == [spans.ToolResult("1", "f", {"a": 1}, "out")]


EXCEPTION = [("exception", {"exception.type": "agno.exceptions.ModelProviderError"})]


def test_a_model_call_with_an_exception_and_no_reply_has_failed_whatever_its_status():
    call = read(gen_ai("chat", events=EXCEPTION))
    assert (call.failed, call.error, call.ending.cause) == (True, "ModelProviderError", "error")


@pytest.mark.parametrize(
    "reply", [{"output.value": "yes"}, {"gen_ai.usage.output_tokens": 5}, {"gen_ai.response.finish_reasons": ["stop"]}]
)
def test_a_model_call_that_got_over_an_exception_has_not_failed(reply):
    assert not read(gen_ai("chat", reply, events=EXCEPTION)).failed


def test_a_stream_that_was_closed_has_not_failed():
    assert not read(gen_ai("chat", events=[("exception", {"exception.type": "GeneratorExit"})])).failed


def test_autogens_two_spans_of_one_agent_give_the_same_name():
    own = read(gen_ai("invoke_agent", {"gen_ai.agent.name": "clerk"}))
    assert read(SpanView("clerk.on_messages_stream", keys.AUTOGEN, {KIND: "AGENT"})).name == own.name == "clerk"


def test_an_agno_agent_that_gives_its_error_as_its_answer_has_failed():
    agent = read(SpanView("clerk.run", keys.AGNO, {KIND: "AGENT", "output.value": "Bad request"}))
    model = read(SpanView("OpenAIChat.invoke", keys.AGNO, {KIND: "LLM"}, EXCEPTION))
    assert spans.how_it_ended(agent, model.ending).cause == "error"


def test_agno_is_at_its_limit_only_if_it_has_just_refused_a_call():
    def cause(*sent):
        attributes = {KIND: "LLM", "input.value": json.dumps({"messages": sent})}
        return read(SpanView("OpenAIChat.invoke", keys.AGNO, attributes)).ending.cause

    words = "Tool call limit reached. Tool call search not executed."
    refusal, question = {"role": "tool", "tool_call_id": "1", "content": words}, {"role": "user", "content": words}
    assert cause(refusal) == "step_limit"
    assert cause(refusal, {"role": "assistant", "content": "An earlier run's answer"}, question) is None


def test_no_value_makes_the_mapping_raise():
    pick = random.Random(0)
    part = {"type": "tool_call_response", "id": [], "name": {}}
    values = [None, True, -1, float("nan"), b"x", "", "[", "[" * 5000, [[]], {}, [{"role": [], "parts": [part, 1]}]]
    values += ["chat", "AGENT", "TOOL", "CHAIN", '{"messages": [{"role": 1}, 2], "ls_integration": []}']
    scopes = ["app", keys.ADK, keys.CREWAI, keys.LANGCHAIN, keys.LLAMAINDEX, keys.PYDANTIC_AI, keys.SMOLAGENTS]
    known, parent, roles = sorted(keys._needed), None, set()
    for _ in range(1000):
        attributes = {key: pick.choice(values) for key in pick.sample(known, 30)}
        fields = dict.fromkeys(("content", "message", "exception.type", "exception.message"), pick.choice(values))
        events = [(pick.choice(sorted(spans.EVENT_NAMES)), fields)]
        name = pick.choice(["", "a.run", "chat", "execute_tool", "a._execute_core"])
        span = SpanView(name, pick.choice(scopes), attributes, events, pick.random() < 0.3, "", pick.random() < 0.7)
        roles.add(read(span, parent).role)
        spans.tool_results_in(span), spans.members_of(span)
        parent = span
    assert roles == set(Role)


def test_the_mapping_imports_without_the_incubating_conventions():
    code = (
        "import sys; sys.modules['opentelemetry.semconv._incubating.attributes.gen_ai_attributes'] = None\n"
        "from otel_deadline.spans import keys; print(keys.OPERATION)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == OPERATION
