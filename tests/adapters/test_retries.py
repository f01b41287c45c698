"""LangChain's and LangGraph's retries end with the budget, and are otherwise left alone."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

import otel_deadline as od

from .drivers.graphs import Scripted


class Flaky(Exception):
    pass


def one_node(node, **settings):
    return StateGraph(MessagesState).add_node("work", node, **settings).add_edge(START, "work").compile()


def model_retry(work):
    return create_agent(Scripted(turn=work), middleware=[ModelRetryMiddleware(initial_delay=0)])


def tool_retry(work):
    model = Scripted(turn=iter([[("1", "work", {})], "done"]).__next__)
    tool = StructuredTool.from_function(lambda: work(), name="work", description="Work")
    return create_agent(model, [tool], middleware=[ToolRetryMiddleware(initial_delay=0)])


def retry_policy(work):
    return one_node(lambda state: {"messages": [work()]}, retry_policy=RetryPolicy(initial_interval=0, jitter=False))


def with_retry(work):
    return one_node(RunnableLambda(lambda state: {"messages": [work()]}).with_retry(wait_exponential_jitter=False))


def model_fallback(work):
    return create_agent(Scripted(turn=work), middleware=[ModelFallbackMiddleware(Scripted(turn=work))])


def with_fallbacks(work):
    model = Scripted(turn=work).with_fallbacks([Scripted(turn=work)])
    return one_node(lambda state: {"messages": [model.invoke("go")]})


RETRIES = [model_retry, tool_retry, retry_policy, with_retry]


@pytest.fixture(params=["sync", "async"])
def call(request, seen, install):
    install("create_agent", timeout=100, enforce=True)
    given = {"messages": ["go"]}
    return lambda graph: graph.invoke(given) if request.param == "sync" else asyncio.run(graph.ainvoke(given))


@pytest.mark.parametrize("build", RETRIES)
def test_a_refusal_is_not_retried_or_turned_into_an_answer(call, seen, build):
    tries = []

    def work():
        tries.append(1)
        with od.current().step("render", needs=500):
            return "done"

    with pytest.raises(od.BudgetExhausted):
        call(build(work))
    assert (len(tries), seen.unit().reason) == (1, "budget_refused")


@pytest.mark.parametrize("build", [*RETRIES, model_fallback, with_fallbacks])
def test_nothing_is_tried_again_once_the_budget_has_ended(seen, install, build):
    tries = []

    def work():
        tries.append(1)
        seen.advance(95)
        raise Flaky

    install("create_agent", timeout=100, enforce=True)
    with pytest.raises(Flaky if build is not model_fallback else od.BudgetExhausted):
        build(work).invoke({"messages": ["go"]})
    assert len(tries) == 1


@pytest.mark.parametrize("build", RETRIES)
def test_a_passing_fault_is_still_retried(call, seen, build):
    faults = [Flaky()]

    def work():
        if faults:
            raise faults.pop()
        return "done"

    assert call(build(work))["messages"][-1].content == "done"
    assert seen.verdict() == "unverified"
