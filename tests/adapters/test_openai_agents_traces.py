"""Agent calls under one of the application's traces are one operation."""

import asyncio

import pytest
from agents import trace

import otel_deadline as od
from otel_deadline._runtime import jobs
from tests.servers import until

from .conftest import route
from .drivers import SECRET, Spec


def units(seen, after=0):
    return [(unit.task, unit.verdict) for unit in seen.units(after=after)]


@pytest.mark.parametrize("mode", ["sync", "async", "stream"])
def test_calls_under_a_trace_are_one_operation(seen, install, mode):
    kind = install("openai")
    with trace("story 123e4567-e89b-42d3-a456-426614174000"):
        for name in ("writer", "judge"):
            kind(Spec([SECRET], name=name)).call(mode)
    kind(Spec([SECRET])).call(mode)
    assert units(seen) == [(task, "unverified") for task in ("story", "writer", "judge", "researcher")]
    assert seen.events.count("started") == 2


@pytest.mark.parametrize("improves", [False, True])
def test_an_outer_loop_over_agents_is_seen(seen, install, improves):
    kind = install("openai")
    with trace("story"):
        for lap in range(8):
            kind(Spec([f"Draft {'x' * lap * improves}"], name="writer")).call("async")
            kind(Spec(["Not good enough"], name="judge")).call("async")
            seen.advance(1)
        assert (seen.units()[0].reason == "looping") != improves


def test_a_chat_is_quiet_while_idle_and_each_call_has_its_own_time(seen, install):
    kind, left = install("openai", timeout=300, enforce=True), []
    with trace("chat"):
        for _ in range(8):
            kind(Spec([[("look", 1)], SECRET], {"look": lambda item: left.append(od.current().remaining)})).call("sync")
            seen.advance(3600)
            assert {verdict for _, verdict in units(seen)} == {"waiting", "unverified"}
    assert left == [300] * 8
    assert {verdict for _, verdict in units(seen)} == {"unverified"}


def test_a_run_that_stays_idle_stops_until_the_next_call(seen, install, monkeypatch):
    monkeypatch.setattr(jobs, "_IDLE_SECONDS", 0.01)
    kind = install("openai")
    with trace("server"):
        for _ in range(2):
            kind(Spec([SECRET])).call("async")
            until(lambda: units(seen)[0] == ("server", "unverified"))
    assert [unit.executions for unit in seen.units()] == [2, 1, 1]


def test_a_server_does_not_grow_one_operation_for_ever(seen, install, monkeypatch):
    monkeypatch.setattr(jobs, "_MOST_CALLS", 2)
    kind = install("openai")

    async def serve():
        with trace("server"):
            await asyncio.gather(*(kind(Spec([f"Answer {'x' * n}"])).acall("async") for n in range(5)))

    asyncio.run(serve())
    assert sorted(units(seen)) == [("researcher", "unverified")] * 5 + [("server", "unverified")] * 3


def test_a_failed_call_keeps_its_verdict_and_the_last_call_decides_the_run(seen, install):
    kind = install("openai")
    for goes_on in (True, False):
        with trace("job"):
            with pytest.raises(ValueError, match=SECRET):
                kind(Spec([ValueError(SECRET)])).call("async")
            if goes_on:
                kind(Spec([SECRET])).call("async")
    assert [verdict for _, verdict in units(seen)] == ["unverified", "failed", "unverified", "failed", "failed"]


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("leaves", [False, True])
def test_an_approval_under_a_trace(seen, install, mode, leaves):
    clerk = Spec([[("pay", 1)], SECRET], {"pay": str}, approve=("pay",), name="clerk")
    agent = install("openai", route=route)(Spec([[("ask", 1)], SECRET], helper=clerk))
    with trace("refund"):
        paused = agent.call(mode)
        if not leaves:
            agent.call(mode, paused)
    if leaves:
        assert units(seen, after=1000)[0] == ("refund", "waiting")
        with trace("refund"):
            agent.call(mode, paused)
    assert units(seen)[0] == ("refund", "unverified")
    assert {verdict for _, verdict in units(seen, after=9000)} == {"unverified", "bounded_stop"}
    assert seen.events.count("started") == 1


def test_the_applications_own_run_comes_before_its_trace(seen, install):
    kind = install("openai")
    with trace("story"), od.run("job", expect=None):
        kind(Spec([SECRET])).call("async")
    assert units(seen) == [("job", "unverified")]
