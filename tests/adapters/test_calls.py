"""What the shared core promises, checked in every framework."""

import asyncio
import itertools
import pickle
import subprocess
import sys
from contextlib import suppress

import pytest

import otel_deadline as od
from otel_deadline.adapters import Route, Tool
from tests.servers import until

from .conftest import route, stops
from .drivers import SECRET, Spec

SEARCH, PAY = [("search", 1)], [("pay", 1)]
TOOLS = {"search": str.upper, "pay": str.upper}


def verdicts(seen, **when):
    return sorted((unit.task, unit.verdict, unit.reason) for unit in seen.units(**when))


def slow(seen, seconds, answers=None):
    def tool(item):
        seen.advance(seconds)
        return item if answers is None else next(answers)

    return tool


def test_a_call_outside_a_run_opens_one_named_after_the_agent(framework, seen, install, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_TIMEOUT", "90")
    kind, left = install(framework), []
    for mode in kind.modes:
        kind(Spec([SEARCH, SECRET], {"search": lambda item: left.append(od.current().remaining)})).call(mode)
        assert od.current() is None
    assert left == [90] * len(kind.modes)
    assert verdicts(seen) == [("researcher", "unverified", "nothing_expected")] * len(kind.modes)


def test_by_default_a_late_run_is_only_observed(framework, seen, install):
    kind = install(framework, timeout=10)
    for mode in kind.modes:
        kind(Spec([SEARCH, [("search", 2)], SECRET], {"search": slow(seen, 60)})).call(mode)
    assert [(stop[0], stop[2]) for stop in stops(seen)] == [("natural_finish", 3)] * len(kind.modes)
    assert {unit.verdict for unit in seen.units()} == {"deadline_exceeded"}


@pytest.mark.parametrize(
    ("needs", "refused"), [({"tools": {"pay": Tool(needs=50)}}, "pay"), ({"model_needs": 50}, "model")]
)
def test_an_enforced_run_refuses_a_call_that_cannot_fit(framework, seen, install, needs, refused):
    kind, paid = install(framework, timeout=100, enforce=True, **needs), []
    for mode in kind.modes:
        with pytest.raises(Exception) as raised:
            kind(Spec([SEARCH, PAY, SECRET], {"search": slow(seen, 60), "pay": paid.append})).call(mode)
        assert isinstance(
            raised.value.__cause__ if framework == "openai" and refused == "pay" else raised.value, od.BudgetExhausted
        )
    assert paid == []
    assert {stop[:2] for stop in stops(seen)} == {("budget_refused", refused)}


def test_a_run_with_no_time_left_calls_no_model(framework, seen, install):
    kind = install(framework)
    for mode in kind.modes:
        with pytest.raises(od.BudgetExhausted), od.run("job", timeout=10, margin=10, expect=None):
            kind(Spec([AssertionError()])).call(mode)
    assert {unit.reason for unit in seen.units()} == {"budget_refused"}


@pytest.mark.parametrize("mode", ["async", "stream"])
def test_a_timeout_leaves_the_margin_to_the_code_around_the_call(framework, processor, install, mode):
    async def hang(item):
        await asyncio.sleep(600)

    async def main():
        async with od.run("job", timeout=600, margin=599.5, expect=None):
            with suppress(TimeoutError, od.BudgetExhausted):
                await agent.acall(mode)
            await asyncio.sleep(0.05)
            return "cleaned up"

    agent = install(framework)(Spec([[("hang", 1)]], {"hang": hang}))
    assert asyncio.run(main()) == "cleaned up"


def test_the_last_call_in_a_run_gives_its_ending(framework, seen, install):
    kind = install(framework)
    endless = Spec(([("search", n)] for n in itertools.count()), TOOLS, limit=2)
    with od.run("retried", expect="report") as run:
        with suppress(Exception):
            kind(endless).call("sync")
        kind(Spec([SECRET])).call("sync")
        run.verify(True)
    with od.run("gave-up", expect="report"), suppress(Exception):
        kind(endless).call("sync")
    with od.run("fell-back", expect="report") as run:
        with suppress(Exception):
            kind(endless).call("sync")
        run.stop("natural_finish")
        run.verify(True)
    with pytest.raises(KeyError), od.run("crashed", expect="report"):
        kind(Spec([SECRET])).call("sync")
        raise KeyError
    assert verdicts(seen) == [
        ("crashed", "failed", "error"),
        ("fell-back", "complete", "verified"),
        ("gave-up", "bounded_stop", "step_limit"),
        ("retried", "complete", "verified"),
    ]


def test_the_loser_of_a_race_does_not_end_the_run(framework, seen, install):
    kind = install(framework)

    async def main():
        async def hang(item):
            hanging.set()
            await asyncio.sleep(600)

        hanging = asyncio.Event()
        async with od.run("race", expect="report") as run:
            loser = asyncio.create_task(kind(Spec([[("hang", 1)]], {"hang": hang})).acall("async"))
            await hanging.wait()
            await kind(Spec([SECRET])).acall("async")
            loser.cancel()
            await asyncio.wait([loser])
            run.verify(True)

    asyncio.run(main())
    assert verdicts(seen) == [("race", "complete", "verified")]


def test_agents_that_use_no_tool_still_move_their_run(framework, seen, install):
    kind = install(framework)
    with od.run("batch", timeout=3600, estimate=60, expect=None):
        for number in range(3):
            seen.advance(400)
            kind(Spec([f"answer {number}"])).call("sync")
        assert seen.verdict() == "working"


@pytest.mark.parametrize(
    ("tool", "answers", "verdict"),
    [
        (Tool(), ({"state": "queued", "meta": {"requestId": n, "took": n}} for n in itertools.count()), "stalled"),
        (Tool(), ({"state": "queued", "tries": n} for n in itertools.count()), "working"),
        (Tool(), ({"timestamp": n} for n in itertools.count()), "working"),
        (Tool(result=["state"]), ({"state": "queued", "tries": n} for n in itertools.count()), "stalled"),
        (Tool(result=lambda text: text[:6]), (f"queued at {n}" for n in itertools.count()), "stalled"),
        (Tool(polling=True), itertools.repeat("queued"), "waiting"),
        (Tool(polling=3000), itertools.repeat("queued"), "waiting"),
        (Tool(polling=60), itertools.repeat("queued"), "stalled"),
    ],
)
def test_what_counts_as_a_repeat(framework, seen, install, tool, answers, verdict):
    kind, found = install(framework, timeout=3600, estimate=60, tools={"search": tool}), []

    def script():
        yield from [SEARCH] * 4
        found.append(seen.verdict())
        yield SECRET

    kind(Spec(script(), {"search": slow(seen, 300, answers)})).call("async")
    assert found == [verdict]
    assert seen.verdict() == "unverified"


def test_polling_ends_with_a_new_answer_so_that_a_later_hang_is_seen(framework, seen, install):
    kind, found = install(framework, timeout=9000, estimate=60, tools={"search": Tool(polling=True)}), []

    def script():
        yield from [SEARCH] * 3
        found.append(seen.unit(after=601))
        yield SECRET

    kind(Spec(script(), {"search": slow(seen, 30, iter(["queued", "queued", "built"]))})).call("async")
    assert (found[0].verdict, found[0].reason) == ("stalled", "silent")


def test_an_argument_can_be_left_out(framework, seen, install):
    kind = install(framework, tools={"search": Tool(arguments=[])})
    kind(Spec([[("search", 1)], [("search", 2)], SECRET], {"search": slow(seen, 5, itertools.repeat("none"))})).call(
        "sync"
    )
    assert [r["progress.changed"] for r in seen.receipts if r["event"] == "progress"][:2] == [True, False]


def test_a_fault_in_the_users_functions_does_not_reach_the_agent(framework, seen, install, warnings, faults):
    faults.expect("choose a tool's fields", "route an approval")

    def broken(value):
        raise KeyError(SECRET)

    kind = install(framework, route=broken, tools={"search": Tool(result=broken)})
    assert kind(Spec([SEARCH, PAY], TOOLS, approve=("pay",))).call("sync")
    assert seen.verdict() == "waiting_unrouted"
    assert "progress" in seen.events
    warnings += [f"otel-deadline could not {do}: KeyError" for do in ("choose a tool's fields", "route an approval")]


@pytest.mark.parametrize("framework", ["pydantic", "openai"])
def test_parallel_approvals_each_have_their_route(framework, seen, install):
    asked = []
    kind = install(framework, route=lambda approval: asked.append(approval) or (route(approval) if asked[1:] else None))
    kind(Spec([[("pay", 1), ("pay", 2)]], TOOLS, approve=("pay",))).call("sync")
    assert len({approval.id for approval in asked}) == 2
    assert seen.verdict() == "waiting_unrouted"
    assert SECRET not in repr(asked)


def test_a_resume_in_the_same_process_needs_no_ticket(framework, seen, install):
    kind = install(framework, route=route, timeout=3600)
    for mode in kind.modes:
        agent = kind(Spec([PAY, SECRET], TOOLS, approve=("pay",)))
        paused = agent.call(mode)
        assert "waiting" in {unit.verdict for unit in seen.units()}
        seen.advance(1000)
        agent.call(mode, paused)
    assert [(unit.verdict, list(unit.findings)) for unit in seen.units()] == [("unverified", [])] * len(kind.modes)


def test_an_approval_may_be_answered_without_leaving_the_run(framework, seen, install):
    agent = install(framework, route=route)(Spec([PAY, SECRET], TOOLS, approve=("pay",)))
    with od.run("job", expect="report") as run:
        paused = agent.call("sync")
        seen.advance(1000)
        assert seen.verdict() == "waiting"
        agent.call("sync", paused)
        assert seen.verdict() == "uncertain"  # No longer waiting, and it has no deadline.
        run.verify(True)
    assert seen.verdict() == "complete"


@pytest.mark.parametrize("framework", ["openai", "create_agent", "graph"])
@pytest.mark.parametrize("leaves", [True, False])
def test_an_approval_deep_in_sub_agents_is_routed_once_and_leaves_nothing_waiting(framework, seen, install, leaves):
    asked = []
    kind = install(framework, route=lambda approval: asked.append(approval) or route(approval))
    clerk = Spec([PAY, SECRET], TOOLS, approve=("pay",), name="clerk")
    agent = kind(Spec([[("ask", 1)], SECRET], helper=Spec([[("ask", 1)], SECRET], helper=clerk, name="manager")))
    with od.run("job", timeout=3600, expect=None) as run:
        paused = agent.call("async")
        assert {unit.verdict for unit in seen.units(after=1000)} == {"waiting", "bounded_stop"}
        if not leaves:
            agent.call("async", paused)
    assert [(approval.agent, approval.ticket) for approval in asked] == [("clerk", run.ticket)]
    if leaves:
        with od.resume(asked[0].ticket):
            agent.call("async", paused)
    assert seen.verdict(after=9000) == "unverified"
    assert {unit.verdict for unit in seen.units(after=9000)} == {"unverified", "bounded_stop"}


@pytest.mark.parametrize("framework", ["pydantic", "openai", "create_agent"])
def test_another_process_resumes_the_operation_under_its_deadline(framework, install, stage, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
    asked = []
    kind = install(framework, timeout=3600, route=lambda one: asked.append(one) or Route(owner="finance", until=600))
    deadlines = []
    tools = {"search": lambda item: deadlines.append(od.current()), "pay": str}
    paused = kind(Spec([SEARCH, PAY], tools, approve=("pay",))).call("async")
    run = deadlines[0]
    until(lambda: [unit["verdict"] for unit in stage.operation(run.operation_id)] == ["waiting"])
    said = subprocess.check_output(
        [sys.executable, "-m", "tests.adapters.resumer"], input=pickle.dumps((framework, asked[0].ticket, paused))
    )
    assert said.decode().split() == [run.operation_id, run.deadline.isoformat()]
    until(lambda: [(u["verdict"], u["findings"]) for u in stage.operation(run.operation_id)] == [("complete", [])])


def test_spans_in_a_handoff_carry_its_id(framework, seen, install, spans):
    inside = []
    writer = Spec([SEARCH, SECRET], {"search": lambda item: inside.append(od.current())}, name="writer")
    install(framework)(Spec([[("transfer", 1)], SECRET], successor=writer)).call("async")
    assert inside[0].task == "writer"
    (tool,) = [span for span in spans.get_finished_spans() if span.name.endswith("search")]
    assert tool.attributes["agent_run.handoff.id"] == inside[0].handoff_id
    agents = [span for span in spans.get_finished_spans() if span.name in ("writer", "invoke_agent writer")]
    assert [span.attributes.get("agent_run.stop.cause") for span in agents] == [
        "natural_finish"
    ] * 2  # Theirs and ours.


def test_uninstrument_undoes_it(spans_unread, framework, seen, install):
    kind = install(framework)
    kind.instrumentor().uninstrument()
    kind(Spec([SEARCH, SECRET], TOOLS)).call("sync")
    assert seen.receipts == []
    kind.instrumentor().instrument()
    kind(Spec([SEARCH, SECRET], TOOLS)).call("sync")
    assert seen.events.count("started") == len(seen.units()) == 1
