"""The public integration API, and the adapter on its page of the docs."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

import otel_deadline as od
from otel_deadline.integration import AgentCall, Options, Stop

from .conftest import route, stops
from .drivers import SECRET, Spec

PAGE = Path(__file__).parents[2] / "docs" / "adapters.md"


@dataclass
class Agent:
    """A small framework. Its model's turns are a tool's name, "transfer" or "done"."""

    turns: object
    tools: dict = field(default_factory=dict)
    max_turns: int = 10
    name: str = "researcher"

    def run(self, session, hooks):
        for number in range(self.max_turns):
            hooks.model_started(number, "scripted")
            hooks.returned(number, turn := next(self.turns))
            if turn == "done":
                return SimpleNamespace(answer="report", out_of_turns=False)
            if turn == "transfer":
                hooks.handed_over("writer")
            elif turn == "pay" and not session.approved:
                hooks.needs_approval("call-1", turn)
                return SimpleNamespace(answer=None, out_of_turns=False)
            else:
                hooks.tool_started(number, turn, {"item": 1})
                try:
                    hooks.returned(number, self.tools[turn]())
                except Exception as error:
                    hooks.raised(number, error)
                    raise
        return SimpleNamespace(answer=None, out_of_turns=True)


@pytest.fixture
def documented(seen):
    names, saved = {}, {}
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(example, names)

    def call(turns, tools=(), approved=False, **options):
        session = SimpleNamespace(id="1", approved=approved, saved=saved)
        return names["watch"](Agent(iter(turns), dict(tools)), **options)(session)

    return call


def test_the_documented_adapter_sees_a_loop_and_then_the_limit(documented, seen):
    verdicts = []

    def search():
        seen.advance(100)
        verdicts.append(seen.unit().reason)

    documented(itertools.repeat("search"), {"search": search}, timeout=3600, estimate=60)
    assert (verdicts[1], verdicts[-1]) == ("on_track", "looping")
    assert stops(seen) == [("step_limit", "max_turns", 10, 10)]


def test_the_documented_adapter_names_a_tools_failure(documented, seen):
    with pytest.raises(ZeroDivisionError):
        documented(["divide"], {"divide": lambda: 1 / 0})
    assert seen.unit().reason == "tool_error"


def test_the_documented_adapter_pauses_resumes_and_hands_over(documented, seen):
    documented(["pay"], route=route)
    assert seen.verdict() == "waiting"
    documented(["pay", "transfer", "done"], {"pay": str}, approved=True)
    assert {unit.task: unit.verdict for unit in seen.units()} == {"researcher": "unverified", "writer": "unverified"}


def test_the_documented_adapter_keeps_the_budget(documented, seen):
    with pytest.raises(od.BudgetExhausted):
        documented(["search", "done"], {"search": lambda: seen.advance(60)}, timeout=30, enforce=True)
    assert stops(seen) == [("budget_refused", "model", 1, 10)]


def test_callbacks_in_other_threads_need_nothing_current(seen):
    outer = AgentCall("manager").begin()
    inner = AgentCall("clerk").begin(outer)
    tool = inner.begin_tool("search", {"item": 1})
    assert od.current() is None
    with ThreadPoolExecutor() as pool:
        pool.submit(tool.end, "found").result()
        tool.end("a second end is ignored")
        pool.submit(inner.end).result()
    outer.end()
    assert seen.events == ["started", "delegated", "accepted", "progress", "stopped", "stopped"]
    assert (tool.result, inner.run.operation_id) == ("found", outer.run.operation_id)


def test_a_call_with_no_outcome_is_not_progress(seen):
    with od.run("job", expect=None):
        with AgentCall("agent") as call:
            call.begin_tool("put off").discard()
            with suppress(KeyboardInterrupt), call.begin_tool("cancelled"):
                raise KeyboardInterrupt
            left_open = call.begin_tool("left open")
        assert not left_open.is_open
        left_open.end("late")
        call.begin_tool("begun late").end("late")
    assert seen.events == ["started", "stopped"]


def test_only_admitted_calls_are_refused(seen):
    with AgentCall("agent", Options(timeout=10, enforce=True)) as call:
        seen.advance(10)
        assert call.begin_tool("search", admit=False).is_open
        assert call.begin_model("scripted", admit=False).is_open
        with pytest.raises(od.BudgetExhausted):
            call.begin_tool("search")


def test_an_unknown_ending_is_contained(seen, faults, warnings):
    faults.expect("tell how an agent ended")
    warnings.append("otel-deadline could not tell how an agent ended: ValueError")
    with AgentCall("agent") as call:
        call.ending = Stop("bored")
    assert stops(seen) == [("natural_finish", None, 0, None)]


def test_each_adapter_keeps_its_calls_open_while_they_run(framework, seen, install, monkeypatch):
    begun, open_now = [], []

    def recording(begin):
        return lambda *args, **kwargs: begun.append(begin(*args, **kwargs)) or begun[-1]

    def look(result):
        open_now.append([type(call).__name__ for call in begun if call.is_open])
        return result

    for name in ("begin_model", "begin_tool"):
        monkeypatch.setattr(AgentCall, name, recording(getattr(AgentCall, name)))
    kind = install(framework)
    for mode in kind.modes:
        del begun[:], open_now[:]
        kind(Spec(map(look, [[("search", 1)], SECRET]), {"search": lambda item: look("found")})).call(mode)
        assert open_now == [["ModelCall"], ["ToolCall"], ["ModelCall"]]
        model, tool, _ = begun
        assert (tool.name, tool.result) == ("search", "found")
        assert f"{SECRET}-1" in str(tool.arguments)
        assert model.result is not None
        assert not any(call.is_open for call in begun)


def test_an_adapter_that_keeps_no_reference_resumes_in_the_same_process(seen):
    with AgentCall("clerk") as call:
        call.pause_key = "session-1"
        call.pause("call-1", "pay")
    AgentCall("clerk", resumes="session-1").begin().end()
    assert [(unit.verdict, unit.executions) for unit in seen.units()] == [("unverified", 2)]
