"""Graphs that loop, hang or are slow, and healthy ones that look like them. All with the default terms."""

import asyncio
import itertools
import os
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphRecursionError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send
from pydantic import BaseModel

import otel_deadline as od

from .drivers import SECRET
from .drivers.graph_parts import ASK, Replying, State, Streaming, asks, calling, chain, ending, saying, search

TURNS = 30


class Watch:
    """Moves the fake clock, and notes at which tick any unit was first stalled."""

    def __init__(self, seen):
        self.seen, self.ticks, self.alarm = seen, 0, None

    def tick(self, seconds=1):
        self.seen.advance(seconds)
        self.ticks += 1
        if not self.alarm:
            self.alarm = next(
                ((unit.reason, self.ticks) for unit in self.seen.units() if unit.verdict == "stalled"), None
            )

    @property
    def over(self):
        return self.alarm or self.ticks >= TURNS

    def model(self, reply):
        """One that gives `reply()` until the watch is over."""

        def turn():
            self.tick()
            return "Done" if self.over else reply()

        return Replying(turn=turn)

    def cycle(self, **nodes):
        graph = chain(**nodes)
        graph.add_conditional_edges([*nodes][-1], lambda state: END if self.over else next(iter(nodes)))
        graph.compile().invoke(ASK, {"recursion_limit": 1000})

    def assert_looped(self, within=12):
        assert self.alarm
        assert self.alarm[0] == "looping"
        assert self.alarm[1] <= within
        assert SECRET not in str(self.seen.receipts)

    def assert_quiet(self):
        assert (self.alarm, self.ticks >= TURNS) == (None, True)


@pytest.fixture
def watch(seen, install):
    install("create_agent")
    return Watch(seen)


class Answer(BaseModel):
    total: int


@pytest.mark.parametrize(
    ("reply", "settings"),
    [
        (lambda: calling("search"), {}),
        (lambda: calling(SECRET), {}),
        (lambda: calling("search", query=[SECRET]), {}),
        (lambda: calling("search"), {"middleware": [ToolCallLimitMiddleware(run_limit=1)]}),
    ],
    ids=["same result", "unknown tool", "invalid arguments", "blocked"],
)
def test_a_model_that_keeps_sending_one_call(watch, reply, settings):
    create_agent(watch.model(reply), [search], **settings).invoke(ASK)
    watch.assert_looped()


def test_a_structured_answer_that_is_never_valid(watch):
    model = watch.model(lambda: calling("Answer", total=SECRET))
    create_agent(model, [search], response_format=ToolStrategy(Answer)).invoke(ASK)
    watch.assert_looped()


def test_a_graph_that_asks_again_after_each_unparsable_call(watch):
    def broken():
        call = {"name": SECRET, "args": "{oops", "id": os.urandom(4).hex(), "error": None}
        return AIMessage(os.urandom(4).hex(), invalid_tool_calls=[call])

    watch.cycle(think=asks(watch.model(broken)))
    watch.assert_looped()


@pytest.mark.parametrize("batch", [False, True])
def test_tools_that_are_plain_functions(watch, batch):
    def act(state):
        return {"messages": [ToolMessage("ok", tool_call_id=call["id"]) for call in state["messages"][-1].tool_calls]}

    watch.cycle(think=asks(watch.model(lambda: calling(SECRET, item=batch and watch.ticks))), act=act)
    watch.assert_quiet() if batch else watch.assert_looped()


def test_agents_that_hand_back_and_forth(watch):
    def member(name, other):
        transfer = tool("transfer", description="Transfer")(lambda: Command(goto=other, graph=Command.PARENT))
        return create_agent(watch.model(lambda: calling("transfer")), [transfer], name=name)

    team = chain(sales=member("sales", "billing")).add_node("billing", member("billing", "sales"))
    team.compile().invoke(ASK)
    watch.assert_looped()


@pytest.mark.parametrize("batch", [False, True])
def test_a_supervisor(watch, batch):
    worker = create_agent(Replying(turn=lambda: "Done"), name="worker")

    @tool
    def delegate(task: str) -> str:
        """Delegates."""
        return worker.invoke({"messages": [task]})["messages"][-1].text

    create_agent(watch.model(lambda: calling("delegate", task=str(batch and watch.ticks))), [delegate]).invoke(ASK)
    watch.assert_quiet() if batch else watch.assert_looped()


def test_delegation_that_only_goes_deeper(watch):
    @tool
    def delegate() -> str:
        """Delegates."""
        return agent.invoke(ASK)["messages"][-1].text

    agent = create_agent(watch.model(lambda: calling("delegate")), [delegate], name="helper")
    agent.invoke(ASK)
    watch.assert_looped()


@pytest.mark.parametrize("update", [None, {"value": "rejected"}])
def test_nodes_that_cycle(watch, update):
    watch.cycle(write=lambda state: update, review=lambda state: watch.tick())
    watch.assert_looped()


def test_a_loop_that_ends_at_the_recursion_limit(watch, seen):
    with pytest.raises(GraphRecursionError):
        chain(retry=lambda state: None).add_edge("retry", "retry").compile().invoke(ASK, {"recursion_limit": 20})
    assert "looped" in seen.unit().findings


def test_constant_nodes_beside_a_rising_counter(watch):
    flags = {f"flag{n}": lambda state: {"value": True} for n in range(4)}
    logs = {f"log{n}": lambda state: None for n in range(4)}
    watch.cycle(count=lambda state: {"value": watch.ticks}, **flags, **logs, look=lambda state: watch.tick())
    watch.assert_quiet()


@pytest.mark.parametrize("items", [range(TURNS), ["vote"] * TURNS], ids=["different items", "one item, sampled"])
def test_a_batch_by_send(watch, items):
    model = Replying(turn=lambda: watch.tick() or "yes")
    graph = StateGraph(State).add_node("work", lambda item: {"messages": [model.invoke(str(item))]})
    graph.add_conditional_edges(START, lambda state: [Send("work", item) for item in items])
    graph.compile().invoke(ASK, {"max_concurrency": 1})
    watch.assert_quiet()


def test_one_node_that_gives_many_items_the_same_label(watch):
    model = Replying(turn=lambda: watch.tick() or "yes")
    chain(label=lambda state: {"value": [model.invoke(f"Item {n}").text for n in range(TURNS)]}).compile().invoke(ASK)
    watch.assert_quiet()


def test_polling_with_pauses(watch):
    watch.cycle(check=lambda state: {"value": "pending"}, wait=lambda state: watch.tick(15))
    watch.assert_quiet()


async def drain(events):
    async for _ in events:
        pass


@pytest.mark.parametrize(
    "call",
    [
        lambda model: create_agent(model.model_copy(update={"streaming": True})).invoke(ASK),
        lambda model: asyncio.run(create_agent(model.model_copy(update={"streaming": True})).ainvoke(ASK)),
        lambda model: list(create_agent(model).stream(ASK, stream_mode="messages")),
        lambda model: asyncio.run(drain(create_agent(model).astream(ASK, stream_mode="messages"))),
        lambda model: asyncio.run(drain(create_agent(model).astream_events(ASK))),
        lambda model: chain(write=lambda state: {"value": list(model.stream(SECRET))}).compile().invoke(ASK),
        lambda model: list(
            chain(inner=create_agent(model)).compile().stream(ASK, stream_mode="messages", subgraphs=True)
        ),
    ],
    ids=["invoke", "ainvoke", "stream", "astream", "events", "in a node", "in a subgraph"],
)
def test_a_long_reply_whose_tokens_are_coming(watch, call):
    call(Streaming(turn=lambda: (watch.tick(30) or "word " for _ in range(TURNS))))
    watch.assert_quiet()


def test_a_stream_that_has_stopped(watch):
    model = Streaming(turn=lambda: (watch.tick(seconds) or "word " for seconds in (1, 1, 700)), streaming=True)
    create_agent(model).invoke(ASK)
    assert watch.alarm == ("silent", 3)


@wrap_model_call
def apologise(request, handler):
    try:
        return handler(request)
    except Exception:
        return calling("search")


@pytest.mark.parametrize(
    "middleware",
    [
        [],
        [ModelRetryMiddleware(initial_delay=0), ToolRetryMiddleware(initial_delay=0)],
        [ModelFallbackMiddleware(saying())],
        [apologise],
    ],
    ids=["alone", "retries", "fallback", "catching"],
)
def test_stop_loops(watch, seen, install, middleware):
    install("create_agent", stop_loops=True)
    turns = itertools.count()
    model = Replying(turn=lambda: calling("search") if next(turns) < TURNS else "Done")
    with pytest.raises(od.BudgetExhausted):
        create_agent(model, [search], middleware=middleware).invoke(ASK, {"recursion_limit": 100})
    assert ending(seen)[:2] == ("cancelled", "loop")
    assert next(turns) < 12


def test_stop_loops_in_a_plain_graph(watch, seen, install):
    install("graph", stop_loops=True)
    graph = StateGraph(State).add_node("retry", lambda state: None, retry_policy=RetryPolicy(initial_interval=0))
    with pytest.raises(od.BudgetExhausted):
        graph.add_edge(START, "retry").add_edge("retry", "retry").compile().invoke(ASK, {"recursion_limit": TURNS})
    assert ending(seen)[:2] == ("cancelled", "loop")


def test_a_task_that_the_functional_api_keeps_repeating(watch):
    check = task(name="check")(lambda: watch.tick())

    @entrypoint()
    def work(given):
        while not watch.over:
            check().result()

    work.invoke(1)
    watch.assert_looped()


@pytest.mark.parametrize("mode", ["sync", "async", "sync under async"])
@pytest.mark.parametrize(("where", "words"), [("tool", "in tool query"), ("node", "in step query")])
def test_a_hung_tool_or_node_is_named_with_its_function(watch, seen, where, words, mode):
    began, release, found, loops = threading.Event(), threading.Event(), [], []

    async def invoke():
        loops.append(asyncio.get_running_loop())
        await graph.ainvoke(ASK)

    def fetch_rows():
        # Through the event loop, so that the task which started this thread is waiting for it by then.
        loops[0].call_soon_threadsafe(began.set) if loops else began.set()
        release.wait()

    async def await_rows():
        asyncio.get_running_loop().call_soon(began.set)
        while not release.is_set():
            await asyncio.sleep(0.01)

    def blocking(state: str = ""):
        fetch_rows()

    async def awaiting(state: str = ""):
        await await_rows()

    def look():
        began.wait(30)
        try:
            seen.advance(700)
            found.append(seen.unit())
        finally:
            release.set()

    function = awaiting if mode == "async" else blocking
    if where == "tool":
        graph = create_agent(saying(calling("query"), "Done"), [tool("query", description="Query")(function)])
    else:
        graph = chain(query=function).compile()
    (looker := threading.Thread(target=look)).start()
    graph.invoke(ASK) if mode == "sync" else asyncio.run(invoke())
    looker.join()
    assert (found[0].verdict, found[0].reason) == ("stalled", "silent")
    assert words in found[0].explain()
    assert ("await_rows" if mode == "async" else "fetch_rows") in found[0].explain()


def test_a_model_is_allowed_its_own_timeout_for_each_try(watch, seen):
    class Slow(ChatOpenAI):
        def _generate(self, *args, **settings):
            watch.tick(1700)
            watch.tick(300)
            return saying("Done")._generate([])

    create_agent(Slow(model="m", api_key="none", timeout=900, max_retries=1)).invoke(ASK)
    assert watch.alarm == ("silent", 2)
