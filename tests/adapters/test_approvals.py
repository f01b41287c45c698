"""A resume continues its operation through the reference in the framework's own state, with no ticket."""

import asyncio
import pickle
import re
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import pytest

import otel_deadline as od
from otel_deadline.contract.ticket import NAME, read
from otel_deadline.integration import AgentCall, Options
from tests.servers import ROOT, until

from .approver import build, call_durable
from .conftest import route, stops
from .drivers import SECRET, Spec

REFERENCE = re.compile(rb"1\.([0-9a-f]{32})\.([0-9a-f]{32})\.[0-9a-f]*\.([0-9]*)\.")
INVALID = "An agent's saved state has a pause reference that is not valid, so it goes on as a new operation."


def payer(kind):
    return kind(Spec([[("pay", 1)], SECRET, SECRET], {"pay": str}, approve=("pay",)))


def verdicts(seen):
    return [unit.verdict for unit in seen.units() if unit.handoff_id is None]


def approve_elsewhere(framework, cases):
    command = [sys.executable, "-m", "tests.adapters.approver"]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps((framework, cases)), cwd=ROOT))


def wait_for(stage, unit, verdict):
    def found():
        return [(one["verdict"], one["findings"]) for one in stage.operation(unit.operation) or ()][:1]

    until(lambda: found() == [(verdict, [])] if verdict == "unverified" else found()[0][0] == verdict)


@pytest.fixture
def asked(stage, monkeypatch):
    """Sends receipts to the stage, with no secret. It is the list of the units that have paused."""
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
    monkeypatch.delenv("OTEL_DEADLINE_SECRET", raising=False)
    return []


@pytest.mark.parametrize("framework", ["pydantic", "openai", "create_agent"])
def test_another_process_needs_no_ticket(framework, install, stage, asked):
    kind = install(framework, timeout=3600, route=lambda one: asked.append(read(one.ticket)))
    cases, units = [], []
    names = ["one", "several", "second pause", "own run", *["nested"] * (framework != "pydantic")]
    for case in [*names, *["trace"] * (framework == "openai")]:
        around = od.run("job", timeout=7200, expect=None) if case == "own run" else nullcontext()
        with sys.modules["agents"].trace("refunds") if case == "trace" else around:
            cases.append((case, build(kind, case, str).call("async")))
        units.append(asked[-1])
    for unit in units:
        wait_for(stage, unit, "waiting_unrouted")
    for unit, (case, _), (deadlines, again) in zip(units, cases, approve_elsewhere(framework, cases), strict=True):
        ((operation, deadline),) = deadlines
        assert (operation, deadline.timestamp()) == (unit.operation, pytest.approx(unit.deadline / 1e9, abs=1e-3))
        if case == "second pause":
            build(kind, "one", str, resuming=True).call("async", again)
        wait_for(stage, unit, "unverified")


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgres", marks=pytest.mark.integration)])
def test_another_process_resumes_a_graph_from_its_database(engine, install, stage, asked, tmp_path):
    from langgraph.types import Command

    from tests.servers.postgres import Postgres

    install("graph", timeout=3600, route=lambda one: asked.append(read(one.ticket)))
    with ExitStack() as stack:
        location = stack.enter_context(Postgres(fsync="off")).url() if engine == "postgres" else str(tmp_path / "db")
        threads = [(location, wait, f"{kind} {wait}") for wait in (False, True) for kind in ("sync", "async", "exit")]
        for thread in threads:
            shown = call_durable(*thread, {"messages": []}, str)
            assert SECRET in shown and "otel_deadline" not in shown and not REFERENCE.search(shown.encode())
        found = approve_elsewhere("graph", [("durable", (*thread, Command(resume=True))) for thread in threads])
    for unit, (deadlines, _) in zip(asked, found, strict=True):
        assert [operation for operation, _ in deadlines] == [unit.operation]
        wait_for(stage, unit, "unverified")


def test_the_state_has_a_reference_but_no_ticket_and_spans_have_neither(framework, seen, install, spans):
    asked = []
    kind = install(framework, route=asked.append)
    for mode in kind.modes:
        agent = payer(kind)
        stored = pickle.dumps(paused := agent.call(mode))
        ticket = asked[-1].ticket
        assert REFERENCE.search(stored)[1].decode() == read(ticket).operation
        assert ticket[NAME].encode() not in stored and read(ticket).key[32:].encode() not in stored
        agent.call(mode, paused)
        told = repr([seen.receipts, [dict(span.attributes) for span in spans.get_finished_spans()]])
        assert REFERENCE.search(stored)[2].decode() not in told


def test_a_forged_state_cannot_reach_another_operation(framework, seen, install, warnings):
    kind = install(framework, route=route)
    victim = REFERENCE.search(pickle.dumps(payer(kind).call("async")))[1]
    agent = payer(kind)
    stored = pickle.dumps(agent.call("async"))
    agent.call("async", pickle.loads(stored.replace(REFERENCE.search(stored)[1], victim)))
    assert verdicts(seen) == ["waiting", "waiting", "unverified"]
    warnings.append(INVALID)


def test_an_edited_deadline_gains_no_time(seen):
    options = Options(timeout=60, enforce=True)
    with AgentCall("clerk", options) as call:
        call.pause("1", "pay")
    fields = call.reference.split(".")
    resumed = AgentCall("clerk", options)
    resumed.continues = ".".join([*fields[:4], "", *fields[5:]])
    with resumed:
        assert resumed.run.available <= 60
        assert seen.verdict(after=61) == "deadline_exceeded"


@pytest.mark.parametrize("reference", ["", "1.", "2." + "0" * 32, 7, {"a": 1}, "1." * 100_000], ids=range(6))
def test_a_damaged_reference_begins_a_new_operation(seen, warnings, reference):
    call = AgentCall("clerk")
    call.continues = reference
    call.begin().end()
    assert verdicts(seen) == ["unverified"]
    warnings.append(INVALID)


def test_a_state_that_is_resumed_twice_stays_in_its_operation(framework, seen, install):
    kind = install(framework, route=route)
    stored = pickle.dumps(payer(kind).call("async"))
    for _ in range(2):
        build(kind, "one", str, resuming=True).call("async", pickle.loads(stored))
    assert [(unit.verdict, unit.executions) for unit in seen.units()] == [("unverified", 3)]


def test_a_state_with_no_reference_begins_an_operation_that_its_next_resume_continues(framework, seen, install):
    kind = install(framework)
    kind.instrumentor().uninstrument()
    agent = build(kind, "second pause", str)
    paused = agent.call("async")
    before = len(seen.units())  # Its spans may have made a run.
    kind.instrumentor().instrument()
    agent.call("async", agent.call("async", paused))
    assert [(unit.verdict, unit.executions) for unit in seen.units()[before:]] == [("unverified", 2)]


def test_a_resume_in_another_run_leaves_nothing_waiting(framework, seen, install):
    agent = payer(install(framework))
    with od.run("job", expect=None):
        paused = agent.call("async")
    with od.run("job", expect=None):
        agent.call("async", paused)
    assert verdicts(seen) == ["bounded_stop", "unverified"]
    assert ("cancelled", "resumed_in_another_run", None, None) in stops(seen)


@pytest.mark.parametrize("again", [False, True])
def test_a_run_with_a_key_is_continued(framework, seen, install, again):
    agent, job = payer(install(framework)), od.run("job", expect=None, key=17)
    with job:
        paused = agent.call("async")
    with job if again else nullcontext():
        agent.call("async", paused)
    assert verdicts(seen) == ["unverified"]


def test_a_handoff_that_was_accepted_is_continued(framework, seen, install):
    agent = payer(install(framework))
    with od.run("job", expect=None) as run:
        handoff = run.delegate("refund", expect=None)
    with od.accept(handoff.ticket):
        paused = agent.call("async")
    agent.call("async", paused)
    assert [unit.verdict for unit in seen.units()] == ["unverified"] * 2


def test_a_resume_from_outside_joins_a_run_that_has_stayed_open(framework, seen, install):
    agent, run = payer(install(framework)), od.run("job", expect="report").open()
    with run.use():
        paused = agent.call("async")
    agent.call("async", paused)
    run.verify(True)
    run.close()
    assert [(unit.verdict, unit.executions) for unit in seen.units()] == [("complete", 1)]


@pytest.mark.parametrize("framework", ["pydantic", "openai", "create_agent"])
def test_a_rejection_continues_the_operation(framework, seen, install):
    paid = []
    agent = build(install(framework), "one", paid.append)
    paused = agent.call("async")
    if framework == "pydantic":
        given = agent.arguments(paused)
        given["deferred_tool_results"].approvals = dict.fromkeys(given["deferred_tool_results"].approvals, False)
        agent.agent.run_sync(**given)
    elif framework == "openai":
        agents = sys.modules["agents"]
        state = asyncio.run(agents.RunState.from_string(agent.agent, paused))
        state.reject(state.get_interruptions()[0])
        agents.Runner.run_sync(agent.agent, state)
    else:
        agent.call("async", (paused[0], {"decisions": [{"type": "reject"}]}, paused[2]))
    assert (paid, verdicts(seen)) == ([], ["unverified"])


def test_pydantic_ai_drops_a_pause_only_if_it_takes_the_new_prompt(seen, install):
    from pydantic_ai import UserError
    from pydantic_ai.messages import ModelRequest, ToolReturnPart

    agent = payer(install("pydantic"))
    history = agent.arguments(agent.call("async"))["message_history"]
    with pytest.raises(UserError):
        agent.agent.run_sync("Never mind", message_history=history)
    assert verdicts(seen) == ["waiting_unrouted", "failed"]
    skipped = ModelRequest([ToolReturnPart("pay", "Skipped", history[-1].tool_calls[0].tool_call_id)])
    agent.agent.run_sync("Never mind", message_history=[*history, skipped])
    assert verdicts(seen) == ["bounded_stop", "failed", "unverified"]


def test_pydantic_ai_marks_an_approval_that_a_tool_asks_for(seen, install):
    from pydantic_ai import ApprovalRequired

    def pay(item):
        if next(first, False):
            raise ApprovalRequired

    kind = install("pydantic")
    for mode in kind.modes:
        first, agent = iter([True]), kind(Spec([[("pay", 1)], SECRET], {"pay": pay}, approve=("another",)))
        agent.call(mode, agent.call(mode))
    assert verdicts(seen) == ["unverified"] * len(kind.modes)


@pytest.mark.parametrize("mode", ["async", "stream"])
def test_openai_keeps_the_reference_with_tracing_off(seen, install, mode):
    agent = payer(install("openai"))
    agent.more["run_config"] = sys.modules["agents"].RunConfig(tracing_disabled=True)
    agent.call(mode, agent.call(mode))
    assert verdicts(seen) == ["unverified"]


NEVER_MIND = {"role": "user", "content": "Never mind"}


@pytest.mark.parametrize("answers", [False, True])
@pytest.mark.parametrize("around", ["nothing", "run", "trace"])
def test_openai_drops_a_pause_when_the_application_goes_on_from_its_history(seen, install, around, answers):
    agent, agents = payer(install("openai")).agent, sys.modules["agents"]
    blocks = {"nothing": nullcontext, "run": lambda: od.run("job", expect=None), "trace": lambda: agents.trace("chat")}
    with blocks[around]():
        history = agents.Runner.run_sync(agent, SECRET).to_input_list()
        declined = {"type": "function_call_output", "call_id": history[-1]["call_id"], "output": "Declined"}
        agents.Runner.run_sync(agent, [*history, *[declined] * answers, NEVER_MIND])
    assert (
        verdicts(seen)
        == {"nothing": ["bounded_stop", "unverified"], "run": ["unverified"], "trace": ["bounded_stop"]}[around]
    )
    assert (("cancelled", "new_input", None, None) in stops(seen)) == (around != "run")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_openai_does_not_drop_a_pause_that_was_resumed(seen, install, monkeypatch, elsewhere):
    agent, agents = payer(install("openai")).agent, sys.modules["agents"]
    if elsewhere:
        monkeypatch.setattr("otel_deadline.adapters._openai_pauses.forget", lambda key: None)
    paused = agents.Runner.run_sync(agent, SECRET)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    history = paused.to_input_list()
    resumed = agents.Runner.run_sync(agent, state)
    agents.Runner.run_sync(agent, [*(resumed.to_input_list() if elsewhere else history), NEVER_MIND])
    assert verdicts(seen) == ["unverified"] * 2
