"""Loops and slow calls in each real framework, with default terms, and the look-alikes that must stay quiet."""

import asyncio
import itertools
import uuid
from contextlib import suppress

import pytest

from .conftest import stops
from .drivers import SECRET, Spec

SEARCH = [("search", 1)]
LOOPING = "stalled", "looping"
TURNS = 12
THESE_TWO = pytest.mark.parametrize("framework", ["pydantic", "openai"])


def state(seen, **when):
    unit = seen.unit(**when)
    return unit.verdict, unit.reason


def watched(seen, turns, found):
    """A script that takes three seconds for each of `turns`, notes the run's state after the last, and answers."""
    for turn in turns:
        seen.advance(3)
        yield turn
    found.append(state(seen))
    yield SECRET


@pytest.mark.parametrize(
    ("items", "answer", "loops"),
    [
        (lambda: itertools.repeat(1), lambda n: "Nothing found", True),
        (lambda: itertools.repeat(1), lambda n: f"Nothing found in {n + 1}.5 s (request {uuid.uuid4()})", True),
        (lambda: itertools.cycle("AB"), lambda n: "Nothing found", True),
        (itertools.count, lambda n: "Sent", False),
        (lambda: itertools.repeat(1), lambda n: f"{n} rows copied", False),
    ],
    ids=["same", "noise", "alternating", "batch", "counter"],
)
def test_repeated_calls(framework, seen, install, items, answer, loops):
    found, count = [], itertools.count()
    turns = ([("search", item)] for item in itertools.islice(items(), TURNS))
    install(framework)(Spec(watched(seen, turns, found), {"search": lambda item: answer(next(count))})).call("async")
    assert (found == [LOOPING]) if loops else (found[0][0] != "stalled")


def test_polling_with_pauses_is_no_loop(framework, seen, install):
    found, turns = [], [SEARCH, [("sleep", 30)]] * 6
    tools = {"search": lambda item: "Queued", "sleep": lambda item: seen.advance(30)}
    install(framework)(Spec(watched(seen, turns, found), tools)).call("async")
    assert found[0][0] != "stalled"


@THESE_TWO
def test_a_model_that_keeps_sending_a_call_that_no_tool_takes(framework, seen, install):
    found = []
    agent = install(framework)(Spec(watched(seen, [[("made_up", 1)]] * TURNS, found), {"search": str}))
    if framework == "openai":
        agent.more["run_config"] = {"tool_not_found_behavior": "return_error_to_model"}
    else:
        agent.agent = type(agent.agent)(agent.agent.model, name="researcher", retries=100)
    agent.call("async")
    assert found == [LOOPING]
    assert "made_up" not in repr(seen.receipts)


@pytest.mark.parametrize("same", [True, False])
def test_a_sub_agent_that_is_given_one_task_again_and_again(framework, seen, install, same):
    found = []
    helper = Spec(itertools.repeat("Nothing") if same else map("Found {}".format, itertools.count()), name="helper")
    install(framework)(Spec(watched(seen, [[("ask", 1)]] * TURNS, found), helper=helper)).call("async")
    assert (found == [LOOPING]) if same else (found[0][0] != "stalled")


def test_agents_that_hand_back_and_forth(seen, install):
    from agents import handoff

    found = []
    script = watched(seen, [[("transfer", 1)]] * TURNS, found)
    kind = install("openai")
    sales, billing = kind(Spec(script, name="sales")), kind(Spec(script, name="billing"))
    sales.agent.handoffs, billing.agent.handoffs = ([handoff(to.agent, "transfer")] for to in (billing, sales))
    sales.call("async")
    assert found == [LOOPING]


def test_delegation_that_only_goes_deeper(framework, seen, install):
    kind, found = install(framework), []
    spec = Spec(watched(seen, [], found), name="planner")
    for _ in range(TURNS):
        spec = Spec([[("ask", 1)], SECRET], helper=spec, name="planner")
    kind(spec).call("async")
    assert found == [LOOPING]


def test_a_loop_that_ends_at_the_step_limit_has_looped(framework, seen, install):
    with suppress(Exception):
        install(framework)(Spec(itertools.repeat(SEARCH), {"search": str}, limit=10)).call("async")
    assert (state(seen), list(seen.unit().findings)) == (("bounded_stop", "step_limit"), ["looped"])


def test_stop_loops_ends_a_run_that_is_not_enforced(framework, seen, install):
    kind = install(framework, stop_loops=True)
    for mode in kind.modes:
        calls = []
        with pytest.raises(Exception, match="loop"):
            kind(Spec([*[SEARCH] * 30, SECRET], {"search": calls.append}, recovers=True)).call(mode)
        assert len(calls) < TURNS
    assert {stop[:2] for stop in stops(seen)} == {("cancelled", "loop")}


@THESE_TWO
def test_a_hung_tool_is_named_with_its_function(framework, seen, install):
    async def fetch_rows(item):
        hanging.set()
        await asyncio.sleep(600)

    async def main():
        task = asyncio.create_task(install(framework)(Spec([SEARCH], {"search": fetch_rows})).acall("async"))
        await hanging.wait()
        seen.advance(700)
        unit = seen.unit()
        task.cancel()
        await asyncio.wait([task])
        return unit

    hanging = asyncio.Event()
    unit = asyncio.run(main())
    assert (unit.verdict, unit.reason) == ("stalled", "silent")
    assert "in tool search" in unit.explain() and "fetch_rows" in unit.explain()


@THESE_TWO
def test_a_tool_is_not_stalled_within_the_timeout_that_its_framework_has(framework, seen, install):
    def search(item):
        for seconds in (1500, 400):
            seen.advance(seconds)
            found.append(seen.verdict())

    found = []
    agent = install(framework)(Spec([SEARCH, SECRET], {"search": search}))
    if framework == "openai":
        agent.agent.tools[0].timeout_seconds = 1800
    else:
        agent.agent = type(agent.agent)(agent.agent.model, name="researcher", tools=[search], tool_timeout=1800)
    agent.call("async")
    assert found == ["uncertain", "stalled"]


@THESE_TWO
@pytest.mark.parametrize(("timeout", "takes"), [(30, 200), (900, 800)])
def test_a_models_timeout_excuses_a_long_request_and_allows_for_retries(framework, seen, install, timeout, takes):
    def script():
        seen.advance(takes)
        found.append(seen.verdict())
        yield SECRET

    found = []
    agent = install(framework)(Spec(script()))
    if framework == "openai":
        agent.agent.model_settings.timeout = timeout
    else:
        agent.agent.model_settings = {"timeout": timeout}
    agent.call("async")
    assert found == ["uncertain"]


def long_reply(seen, found):
    """A token every 100 seconds for 20 minutes, and then silence."""
    for _ in range(12):
        yield "word "
        seen.advance(100)
    found.append(seen.verdict())
    seen.advance(700)
    found.append(seen.verdict())


@pytest.mark.parametrize("mode", ["stream", "events"])
def test_streaming_tokens_keep_a_pydantic_ai_reply_from_stalling(seen, install, mode):
    async def stream(messages, info):
        for token in long_reply(seen, found):
            yield token

    found = []
    agent = install("pydantic")(Spec([]))
    agent.agent.model.stream_function = stream
    agent.call(mode)
    assert found == ["uncertain", "stalled"]


def test_streaming_tokens_keep_an_openai_agents_reply_from_stalling(seen, install):
    async def stream_response(*arguments, **settings):
        events = [event async for event in scripted(*arguments, **settings)]
        for _ in long_reply(seen, found):
            yield events[0]
        for event in events[1:]:
            yield event

    found = []
    agent = install("openai")(Spec([SECRET]))
    scripted, agent.model.stream_response = agent.model.stream_response, stream_response
    agent.call("stream")
    assert found == ["uncertain", "stalled"]
