import asyncio
import itertools

import pytest
from pydantic_ai import Agent, RunContext, UsageLimits, exceptions
from pydantic_ai.models.test import TestModel as Model
from pydantic_ai.usage import RunUsage

import otel_deadline as od

from .conftest import stops
from .drivers import CUT_OFF, Spec

SEARCH = [("search", 1)]


@pytest.fixture
def kind(seen, install):
    return install("pydantic")


def test_an_agent_with_no_name_is_still_named_after_its_variable(kind, seen):
    async def main():
        stepped = Agent(Model())
        async with stepped.iter("prompt") as run:
            async for _ in run:
                pass

    support = Agent(Model())
    support.run_sync("prompt")
    asyncio.run(main())
    assert sorted(unit.task for unit in seen.units()) == ["stepped", "support"]
    assert stops(seen) == [("natural_finish", None, 1, 50)] * 2


@pytest.mark.parametrize(
    ("asked", "enforce", "given"), [(None, True, 90), (500, True, 90), (30, True, 30), (None, False, None)]
)
def test_the_budget_feeds_the_agents_own_timeout(kind, asked, enforce, given):
    agent, left = Agent(Model()), []

    @agent.tool
    def look(context: RunContext):
        left.append(context.remaining_time())

    with od.run("job", timeout=100, expect=None, enforce=enforce):
        agent.run_sync("prompt", timeout=asked)
    assert left == [given and pytest.approx(given, abs=20)]


def test_each_usage_limit_is_told_apart(kind, seen):
    for limits, usage in [
        (UsageLimits(tool_calls_limit=2), None),
        (UsageLimits(output_tokens_limit=1), None),
        (UsageLimits(request_limit=3), RunUsage(requests=7)),
    ]:
        agent = kind(Spec(itertools.repeat(SEARCH), {"search": str})).agent
        with pytest.raises(exceptions.UsageLimitExceeded):
            agent.run_sync("prompt", usage_limits=limits, usage=usage)
    assert [stop[:3] for stop in stops(seen)] == [
        ("step_limit", "tool_calls_limit", 2),
        ("token_limit", "output_tokens_limit", 1),
        ("step_limit", "request_limit", None),
    ]
    assert {unit.verdict for unit in seen.units()} == {"bounded_stop"}


def test_a_reply_that_is_cut_off_is_a_token_limit(kind, seen):
    kind(Spec([CUT_OFF])).call("sync")
    assert seen.unit().reason == "token_limit"


def test_a_tool_that_uses_up_its_retries_is_a_tool_error(kind, seen):
    agent = Agent(Model())

    @agent.tool_plain
    def look():
        raise exceptions.ModelRetry("again")

    with pytest.raises(exceptions.UnexpectedModelBehavior):
        agent.run_sync("prompt")
    assert seen.unit().reason == "tool_error"


def test_leaving_an_iteration_early_is_a_cancel(kind, seen):
    async def main():
        async with Agent(Model()).iter("prompt") as run:
            await anext(run)

    asyncio.run(main())
    assert seen.unit().reason == "cancelled"


def test_a_sub_agents_approval_that_reaches_nobody_is_seen(kind, seen):
    clerk = Spec([[("pay", 1)]], {"pay": str}, approve=("pay",), name="clerk")
    kind(Spec([[("ask", 1)], "All done"], helper=clerk)).call("async")
    assert (seen.verdict("researcher"), seen.verdict("clerk")) == ("unverified", "waiting_unrouted")


def test_a_stream_in_a_generator_that_is_left_early(kind, seen):
    async def answer():
        async with kind(Spec(["A long answer"])).agent.run_stream("prompt") as result:
            async for text in result.stream_text(debounce_by=None):
                yield text

    async def main():
        stream = answer()
        await anext(stream)
        await stream.aclose()
        assert od.current() is None

    asyncio.run(main())
    assert seen.unit().reason == "cancelled"
