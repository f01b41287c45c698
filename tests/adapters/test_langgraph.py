import asyncio
import itertools
import operator
from contextlib import suppress
from datetime import date
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware, before_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import otel_deadline as od
from otel_deadline.adapters import Tool

from .conftest import route, stops
from .drivers import SECRET, Spec
from .drivers.graphs import Scripted

SEARCH = [("search", 1)]
THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    value: object
    results: Annotated[list, operator.add]


@pytest.fixture
def kind(seen, install):
    return install("create_agent", route=route, timeout=9000, estimate=60)


def chain(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def agent_with(kind, middleware):
    parts = kind(Spec(([("search", n)] for n in itertools.count()), {"search": str}))
    return create_agent(Scripted(turn=parts.turn), [parts.tool("search")], middleware=[middleware])


class Thrifty(ModelCallLimitMiddleware):
    pass


@pytest.mark.parametrize(
    "middleware",
    [
        ModelCallLimitMiddleware(run_limit=2, exit_behavior="error"),
        ModelCallLimitMiddleware(thread_limit=2, run_limit=9),
        Thrifty(run_limit=2),
        ToolCallLimitMiddleware(run_limit=2, exit_behavior="end"),
        ToolCallLimitMiddleware(tool_name="search", run_limit=2, exit_behavior="error"),
    ],
)
def test_a_limit_in_middleware(kind, seen, middleware):
    with suppress(Exception):
        agent_with(kind, middleware).invoke({"messages": [SECRET]})
    ((cause, condition, _, limit),) = stops(seen)
    assert (cause, limit, seen.unit().reason) == ("step_limit", 2, "step_limit")
    assert condition in [parent.__name__ for parent in type(middleware).__mro__]


def test_middleware_of_ones_own_names_its_cause(kind, seen):
    @before_model(can_jump_to=["end"])
    def spent(state, runtime):
        od.current().stop("token_limit", condition="spent")
        return {"jump_to": "end"}

    agent_with(kind, spent).invoke({"messages": [SECRET]})
    assert seen.unit().reason == "token_limit"


@pytest.mark.parametrize(("tools", "verdict"), [({}, "working"), ({"retry": Tool(result=["value"])}, "stalled")])
def test_a_node_is_progress_by_its_update(install, seen, tools, verdict):
    def retry(state):
        seen.advance(300)
        found.append(seen.verdict())
        return {"value": "same", "results": [len(found)]}

    found = []
    install("graph", tools=tools, timeout=9000, estimate=60)
    with pytest.raises(GraphRecursionError):
        chain(retry=retry).add_edge("retry", "retry").compile().invoke({}, {"recursion_limit": 5})
    assert found[-1] == verdict
    assert stops(seen)[0][:2] == ("step_limit", "recursion_limit")


def test_a_node_over_many_items_is_no_loop(kind, seen):
    def work(item):
        seen.advance(300)
        found.append(seen.verdict())
        return {"results": ["ok"]}

    found = []
    graph = StateGraph(State).add_node(work).add_conditional_edges(START, lambda _: [Send("work", n) for n in range(5)])
    graph.compile().invoke({}, {"max_concurrency": 1})
    assert found == ["working"] * 5


@pytest.mark.parametrize("by", ["model", "tool"])
def test_a_long_node_and_one_that_repeats_a_lookup_are_no_loop(kind, seen, by):
    def summarise(state):
        for _ in range(4):
            model.invoke(SECRET)
            seen.advance(300)
        found.append(seen.verdict())

    def look_up(state):
        lookup.invoke(SECRET)
        seen.advance(300)
        found.append(seen.verdict())
        return Command(update={"value": len(found)}, goto="work" if len(found) < 5 else ())

    found, lookup = [], kind(Spec([], {"lookup": str})).tool("lookup")
    model = Scripted(turn=(f"Summary {number}" for number in itertools.count()).__next__)
    chain(work=summarise if by == "model" else look_up).compile().invoke({})
    assert set(found) == {"working"}


@pytest.mark.parametrize("awaited", [False, True])
def test_a_pause_that_was_answered_elsewhere_is_not_resumed_again(spans_unread, kind, seen, awaited):
    graph = chain(ask=lambda _: {"value": interrupt(SECRET)}).compile(InMemorySaver())
    graph.invoke({}, THREAD)
    kind.instrumentor().uninstrument()  # What follows stands for another worker.
    graph.invoke(Command(resume=True), THREAD)
    graph.invoke({}, THREAD)
    kind.instrumentor().instrument()
    answer = Command(resume=True)
    asyncio.run(graph.ainvoke(answer, THREAD)) if awaited else graph.invoke(answer, THREAD)
    assert len(seen.units()) == 2


def test_the_functional_apis_tasks_are_progress(kind, seen):
    @task
    def work(item):
        seen.advance(300)
        return seen.verdict()

    @entrypoint()
    def batch(count):
        return [work(item).result() for item in range(count)]

    assert batch.invoke(5) == ["working"] * 5


def test_a_breakpoint_is_a_pause(kind, seen):
    graph = chain(draft=lambda _: {"value": 1}, send=lambda _: {}).compile(InMemorySaver(), interrupt_before=["send"])
    graph.invoke({}, THREAD)
    assert seen.verdict() == "waiting"
    graph.invoke(None, THREAD)
    assert seen.verdict() == "unverified"


def test_parallel_interrupts_are_answered_one_at_a_time(kind, seen):
    graph = StateGraph(State)
    for name in ("legal", "finance"):
        graph.add_node(name, lambda _: {"results": [interrupt(SECRET)]}).add_edge(START, name)
    graph = graph.compile(InMemorySaver())
    first, second = graph.invoke({}, THREAD)["__interrupt__"]
    assert sorted(r["wait.name"] for r in seen.receipts if r["event"] == "waiting") == ["finance", "legal"]
    graph.invoke(Command(resume={first.id: True}), THREAD)
    assert seen.verdict() == "waiting"
    graph.invoke(Command(resume={second.id: True}), THREAD)
    assert seen.verdict() == "unverified"


@pytest.mark.parametrize(("leaves_at", "reason"), [("draft", "cancelled"), ("__interrupt__", "approval")])
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_breaking_out_of_a_stream(kind, seen, leaves_at, reason):
    graph = chain(draft=lambda _: {"value": 1}, ask=lambda _: interrupt(SECRET)).compile(InMemorySaver())

    async def main():
        async with od.run("async", expect=None) as run:
            async for chunk in graph.astream({}, THREAD):
                assert od.current() is run
                if leaves_at in chunk:
                    break

    asyncio.run(main())
    for chunk in graph.stream({}, {"configurable": {"thread_id": "2"}}):
        assert od.current() is None
        if leaves_at in chunk:
            break
    assert [unit.reason for unit in seen.units()] == [reason] * 2


def test_other_ways_in(kind, seen):
    graph = chain(draft=lambda _: {"value": 1}).compile(name="drafts")

    async def events():
        return [event async for event in graph.astream_events({})]

    assert graph.batch([{}, {}]) == [{"value": 1, "results": []}] * 2
    assert asyncio.run(events())
    assert (RunnableLambda(dict) | graph).invoke({})["value"] == 1
    assert [(unit.task, unit.verdict) for unit in seen.units()] == [("drafts", "unverified")] * 4
    assert seen.events.count("progress") == 4


def test_the_applications_callbacks_see_what_they_saw_before(kind):
    class Names(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, name, **about):
            names.append(name)

    names, config = [], {"callbacks": [Names()]}
    graph = chain(inner=chain(draft=lambda _: {"value": 1}).compile()).compile()
    graph.invoke({}, config)
    watched, names[:] = names[:], []
    kind.instrumentor().uninstrument()
    graph.invoke({}, config)
    kind.instrumentor().instrument()
    assert watched == names != []
    assert len(config["callbacks"]) == 1


def test_a_subgraph_with_no_name_goes_by_its_node(kind, seen):
    chain(review=chain(draft=lambda _: {"value": 1}).compile()).compile(name="outer").invoke({})
    assert sorted(unit.task for unit in seen.units()) == ["outer", "review"]


def test_a_blocking_model_call_gets_the_budget_and_shares_it_among_its_retries(kind, seen, api):
    agent = create_agent(ChatOpenAI(model="gpt", base_url=api.url, api_key="none", max_retries=1, timeout=600))
    with pytest.raises(Exception, match="timed out"), od.run("job", timeout=100, margin=99.5, expect=None):
        agent.invoke({"messages": [SECRET]})
    assert stops(seen)[0][0] == "timeout"
    assert not any(b"timeout" in request for request in api.requests)


def asking(**options):
    graph = chain(look=lambda _: {"value": 0}, ask=lambda _: {"value": True if options else interrupt(SECRET)})
    return graph.compile(InMemorySaver(), **options)


def endings(seen):
    return sorted((unit.verdict, unit.reason) for unit in seen.units(after=1000))


def test_an_interrupt_may_be_answered_in_the_loop_that_reads_it(kind, seen):
    graph = asking()
    for chunk in graph.stream({}, THREAD, durability="sync"):
        if "__interrupt__" in chunk:
            assert graph.invoke(Command(resume=7), THREAD)["value"] == 7
    assert endings(seen) == [("unverified", "nothing_expected")]


def test_an_interrupt_may_be_answered_before_its_stream_is_collected(kind, seen):
    async def main():
        async for chunk in graph.astream({}, THREAD, durability="sync"):
            if "__interrupt__" in chunk:
                break
        return await graph.ainvoke(Command(resume=7), THREAD)

    graph = asking()
    assert asyncio.run(main())["value"] == 7
    assert endings(seen) == [("unverified", "nothing_expected")]


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(("options", "answer"), [({}, Command(resume=7)), ({"interrupt_before": ["ask"]}, None)])
def test_editing_the_state_does_not_lose_the_pause(kind, seen, options, answer, awaited):
    graph = asking(**options)
    graph.invoke({}, THREAD)
    for edit in range(2):
        graph.update_state(THREAD, {"value": edit}, as_node="look")
    asyncio.run(graph.ainvoke(answer, THREAD)) if awaited else graph.invoke(answer, THREAD)
    assert endings(seen) == [("unverified", "nothing_expected")]


def test_new_input_drops_the_pause_of_its_own_graph_alone(kind, seen):
    graph = asking()
    graph.invoke({}, THREAD)
    chain(other=lambda _: None).compile(InMemorySaver()).invoke({}, THREAD)
    assert endings(seen) == [("unverified", "nothing_expected"), ("waiting", "approval")]
    graph.invoke({}, THREAD)
    graph.invoke(Command(resume=7), THREAD)
    assert endings(seen) == [("bounded_stop", "cancelled"), *[("unverified", "nothing_expected")] * 2]


def test_new_input_drops_a_pause_inside_a_run(kind, seen):
    graph = chain(ask=lambda state: interrupt(SECRET) if state["value"] else None).compile(InMemorySaver())
    with od.run("job", expect=None):
        graph.invoke({"value": True}, THREAD)
        graph.invoke({"value": False}, THREAD)
    assert endings(seen) == [("unverified", "nothing_expected")]


def test_a_run_that_leaves_its_events_early_has_not_finished(kind, seen):
    async def wait(_):
        await asyncio.Event().wait()

    async def main():
        async with od.run("job", expect="report"):
            async for event in chain(wait=wait).compile().astream_events({}, version="v2"):
                if event["name"] == "wait":
                    break

    asyncio.run(main())
    assert endings(seen) == [("bounded_stop", "cancelled")]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_timings_are_left_out_of_a_result_that_is_not_json(kind, seen, mode):
    def search(item):
        seen.advance(200)
        verdicts.append(seen.verdict())
        return {"hits": [], "as_of": date(2020, 1, 1), "duration_ms": len(verdicts)}

    verdicts = []
    kind(Spec([SEARCH] * 6 + [SECRET], {"search": search})).call(mode)
    assert verdicts[-1] == "stalled"


def test_unnamed_graphs_are_told_apart_by_their_nodes_and_tools(kind, seen):
    def search(query: str):
        """Search."""

    chain(send=lambda _: {}, draft_0f8e2a7c91b4=lambda _: {}).compile().invoke({})
    chain(plan=lambda _: {}).compile().invoke({})
    chain(plan=lambda _: {}).compile(name="planner").invoke({})
    create_agent(Scripted(turn=lambda: SECRET), [search]).invoke({"messages": [SECRET]})
    tasks = ["LangGraph(draft, send)", "LangGraph(plan)", "planner", "LangGraph(search)"]
    assert [unit.task for unit in seen.units()] == tasks
