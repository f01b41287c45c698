"""Graphs that return as usual, whether or not they have an answer."""

import asyncio
import inspect
import json
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    after_agent,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send
from pydantic import BaseModel

from .drivers import SECRET
from .drivers.graph_parts import ASK, FINISHED, State, asks, calling, chain, ending, saying, search

DOWN = ConnectionError(SECRET)
SWALLOWED = ("error", None, "ConnectionError")
FILTERED = ("error", "content_filter", None)
CUT_OFF = ("token_limit", "max_tokens", None)
PREAMBLE = ("error", "preamble", None)


@pytest.fixture(autouse=True)
def _installed(seen, install):
    install("create_agent")


@pytest.fixture(params=["invoke", "ainvoke", "stream"])
def run(request, seen):
    def run(graph):
        if request.param == "ainvoke":
            asyncio.run(graph.ainvoke(ASK))
        else:
            list(getattr(graph, request.param)(ASK))
        return ending(seen)

    return run


def ended(reason, text=""):
    return AIMessage(text, response_metadata={"finish_reason": reason})


BROKEN_CALL = [{"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"query": oops'}}]


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("stop", {"content": SECRET}, FINISHED),
        ("stop", {"content": ""}, FINISHED),
        ("some_new_reason", {"content": SECRET}, FINISHED),
        ("content_filter", {"content": "That cannot be shown."}, FILTERED),
        ("length", {"content": SECRET}, CUT_OFF),
        ("length", {"tool_calls": BROKEN_CALL}, CUT_OFF),
        ("stop", {"refusal": SECRET}, ("error", "refusal", None)),
        ("tool_calls", {"tool_calls": BROKEN_CALL}, ("error", "malformed_tool_call", None)),
        ("tool_calls", {"content": "Let me check."}, PREAMBLE),
    ],
)
def test_openai_chat_completions(seen, api, reason, message, expected):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": None, **message}}
    api.reply = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    reply = create_agent(ChatOpenAI(model="m", base_url=api.url, api_key="none"), [search]).invoke(ASK)["messages"][-1]
    if "refusal" in message and SECRET not in json.dumps(reply.model_dump()):
        expected = FINISHED  # An old langchain-openai drops the field.
    assert ending(seen) == expected


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
@pytest.mark.parametrize(
    ("incomplete", "part", "expected"),
    [
        (None, {"type": "output_text", "text": SECRET, "annotations": []}, FINISHED),
        (None, {"type": "refusal", "refusal": SECRET}, ("error", "refusal", None)),
        ("content_filter", {"type": "output_text", "text": "", "annotations": []}, FILTERED),
        ("max_output_tokens", {"type": "output_text", "text": SECRET, "annotations": []}, CUT_OFF),
    ],
)
def test_openai_responses(seen, api, version, incomplete, part, expected):
    api.reply = {"id": "r", "object": "response", "created_at": 1, "model": "m"}
    api.reply["output"] = [{"type": "message", "id": "m", "role": "assistant", "content": [part]}]
    api.reply["status"] = "incomplete" if incomplete else "completed"
    api.reply["incomplete_details"] = incomplete and {"reason": incomplete}
    model = ChatOpenAI(model="m", base_url=api.url, api_key="none", use_responses_api=True, output_version=version)
    create_agent(model).invoke(ASK)
    assert ending(seen) == expected


def test_a_reason_that_two_chunks_carried(run):
    assert run(create_agent(saying(ended("lengthlength", SECRET)))) == CUT_OFF


def test_an_empty_last_turn_after_the_work_is_healthy(run):
    assert run(create_agent(saying(calling("search"), ""), [search])) == FINISHED


def retrying(**settings):
    return ModelRetryMiddleware(max_retries=1, initial_delay=0, **settings)


@pytest.mark.parametrize("on_failure", ["continue", lambda error: "Please try later."])
def test_retries_that_ran_out(run, on_failure):
    model = saying(calling("search"), DOWN, DOWN)
    assert run(create_agent(model, [search], middleware=[retrying(on_failure=on_failure)])) == SWALLOWED


def test_an_error_that_a_retry_or_a_fallback_got_over(run):
    assert run(create_agent(saying(DOWN, SECRET), middleware=[retrying()])) == FINISHED
    assert run(create_agent(saying(DOWN), middleware=[ModelFallbackMiddleware(saying(SECRET))])) == FINISHED


def test_a_tool_whose_retries_ran_out_is_for_the_model_to_get_over(run):
    @tool
    def fetch() -> str:
        """Fails."""
        raise DOWN

    middleware = [ToolRetryMiddleware(initial_delay=0)]
    assert run(create_agent(saying(calling("fetch"), SECRET), [fetch], middleware=middleware)) == FINISHED


@pytest.mark.parametrize("swallowed", [False, True])
def test_a_context_overflow(seen, swallowed):
    model = saying(*[ContextOverflowError(SECRET)] * 2)
    with suppress(ContextOverflowError):
        create_agent(model, middleware=[retrying(retry_on=(Exception,))] * swallowed).invoke(ASK)
    assert ending(seen) == ("token_limit", "context_overflow", "ContextOverflowError")


def test_a_middleware_that_answers_for_a_withheld_reply(seen):
    @wrap_model_call
    def apologise(request, handler):
        handler(request)
        return AIMessage("Sorry.")

    create_agent(saying(ended("content_filter")), middleware=[apologise]).invoke(ASK)
    assert ending(seen) == FILTERED


def catching(model, on_error):
    def node(state, runtime=None):
        try:
            return {"value": model.invoke(SECRET).text}
        except ConnectionError as error:
            return on_error(error)

    return node


def test_a_middlewares_own_model_call_does_not_decide(run):
    grade = after_agent(catching(saying(DOWN), lambda error: None), name="Grade")
    assert run(create_agent(saying(SECRET), middleware=[grade])) == FINISHED


class Answer(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (["It is 7."], ("error", "malformed_output", None)),
        ([calling("Answer", total=7)], ("done_tool", None, None)),
        ([calling("Answer", total=SECRET), calling("Answer", total=7)], ("done_tool", None, None)),
    ],
)
def test_a_structured_answer(run, replies, expected):
    assert run(create_agent(saying(*replies), [search], response_format=ToolStrategy(Answer))) == expected


def test_an_agent_without_tools_stops_at_its_preamble(run):
    assert run(create_agent(saying(calling("search", "Let me check.")))) == PREAMBLE


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([calling("search"), calling("search")], PREAMBLE),
        ([calling("search"), calling("Submit", "Here it is.")], FINISHED),
    ],
)
def test_a_plain_graph_that_ends_on_a_tool_call(run, replies, expected):
    graph = chain(think=asks(saying(*replies))).add_node("tools", ToolNode([search])).add_edge("tools", "think")
    graph.add_conditional_edges("think", lambda state: END if len(state["messages"]) > 2 else "tools")
    assert run(graph.compile()) == expected


@pytest.mark.parametrize(("text", "expected"), [("Let me check.", PREAMBLE), ("", FINISHED)])
def test_a_graph_with_nowhere_to_take_a_call(run, text, expected):
    assert run(chain(think=asks(saying(calling("search", text)))).compile()) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [(ended("content_filter"), FILTERED), (ended("length", "It was a"), CUT_OFF), (ended("length", "A"), FINISHED)],
)
def test_a_reply_that_is_kept_as_text(run, reply, expected):
    assert run(chain(write=catching(saying(reply), None)).compile()) == expected


@pytest.mark.parametrize(
    "on_error", [lambda error: {"messages": [AIMessage("Sorry.")]}, lambda error: {"value": f"Failed: {error}"}]
)
def test_a_node_that_turns_its_models_error_into_the_answer(run, on_error):
    model = saying("A plan", DOWN)
    assert run(chain(plan=catching(model, None), write=catching(model, on_error)).compile()) == SWALLOWED


def test_a_graph_whose_model_never_worked(run):
    assert run(chain(write=catching(saying(DOWN), lambda error: {"value": "Sorry."})).compile()) == SWALLOWED


@pytest.mark.parametrize("title", [DOWN, ended("content_filter"), ended("length", "A long")])
def test_a_fault_beside_the_answer_does_not_decide(run, title):
    graph = chain(answer=asks(saying("The answer")), title=catching(saying(title), lambda error: None))
    assert run(graph.compile()) == FINISHED


@pytest.mark.parametrize(("then", "expected"), [({}, SWALLOWED), ({"again": asks(saying(*"abc"))}, FINISHED)])
def test_a_subgraphs_broken_answer_is_the_graphs_unless_another_follows(run, then, expected):
    worker = create_agent(saying(DOWN, DOWN), middleware=[retrying()])
    assert run(chain(worker=worker, **then).compile()) == expected


def failing(times):
    faults = [DOWN] * times

    def node(state):
        if faults:
            raise faults.pop()

    return node


def test_a_node_that_worked_at_its_second_try(run):
    graph = StateGraph(State).add_node("work", failing(1), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert run(graph.add_edge(START, "work").compile()) == FINISHED


if "error_handler" in inspect.signature(StateGraph.add_node).parameters:  # From LangGraph 1.2.

    @pytest.mark.parametrize(
        ("handler", "expected"),
        [
            (lambda state: {"value": "Sorry."}, SWALLOWED),
            (lambda state: Command(goto="mirror"), FINISHED),
            (asks(saying(*"abc")), FINISHED),
        ],
    )
    def test_a_nodes_error_handler(run, handler, expected):
        graph = chain(plan=lambda state: None).add_node("work", failing(1), error_handler=handler)
        assert run(graph.add_edge("plan", "work").add_node("mirror", lambda state: None).compile()) == expected

    def test_one_handled_item_does_not_fail_a_batch(run):
        graph = StateGraph(State).add_node("work", failing(1), error_handler=lambda state: None)
        graph.add_conditional_edges(START, lambda state: [Send("work", {"value": n}) for n in range(3)])
        assert run(graph.compile()) == FINISHED
