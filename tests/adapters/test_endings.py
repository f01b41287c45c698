"""Each ending, through each real framework in each of its modes, to a running stage."""

import asyncio
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import otel_deadline as od
from otel_deadline._export import Pipeline
from otel_deadline.adapters import Tool
from tests.servers import until

from .conftest import route
from .drivers import CUT_OFF, FRAMEWORKS, SECRET, Spec
from .endings import ENDINGS

SEARCH = [("search", 1)]
STALL = 1.5


def search(item):
    return {"found": item}


def fails(item):
    raise ValueError(f"no such file: /home/{item}")


class Play:
    """One ending in one mode. A method named after the ending plays it; a plain `Spec` in `SPECS` will do for most."""

    def __init__(self, kind, mode):
        self.kind, self.mode = kind, mode
        self.over = threading.Event()
        self.run = self.raised = None
        self.tool_calls = []

    def go(self, spec, *, check=True, block=None, paused=None, prepare=None, **terms):
        self.agent = self.kind(spec)
        if prepare:
            prepare(self.agent)
        try:
            with block or od.run("job", expect="report", **{"timeout": 600, "estimate": 60, **terms}) as self.run:
                if "margin" in terms:
                    self.run.progress("begun")
                if not (paused := self.agent.call(self.mode, paused)) and check is not None:
                    self.run.verify(check)
                return paused
        except BaseException as error:
            self.raised = error

    def natural(self, **terms):
        self.go(Spec([SEARCH, SECRET], {"search": search}), **terms)

    def natural_unchecked(self):
        self.natural(check=None, verify_within=0)

    def done(self, check=True):
        self.go(Spec([SEARCH, [("submit", 1)]], {"search": search, "submit": search}, done="submit"), check=check)

    def done_missing(self):
        self.done(check=False)

    def step_limit(self):
        self.go(Spec(([("search", n)] for n in itertools.count()), {"search": search}, limit=3), check=None)

    def token_limit(self):
        spec = Spec([SEARCH, CUT_OFF], {"search": search})
        self.go(spec, check=None, prepare=lambda agent: setattr(agent, "tokens", 70))

    def routed(self):
        return self.go(Spec([SEARCH, [("pay", 1)]], {"search": search, "pay": search}, approve=("pay",)))

    unrouted = routed

    def resumed(self):
        paused = self.routed()
        spec = Spec([SECRET], {"search": search, "pay": self.tool_calls.append}, approve=("pay",))
        self.go(spec, block=od.resume(self.run.ticket), paused=paused)
        assert len(self.tool_calls) == 1

    resumed_unrouted = resumed

    def tool_error(self):
        self.go(Spec([SEARCH, [("read", 1)]], {"search": search, "read": fails}))

    def recovered(self):
        self.go(Spec([[("read", 1)], SEARCH, SECRET], {"search": search, "read": fails}, recovers=True))

    def model_error(self):
        self.go(Spec([SEARCH, RuntimeError(SECRET)], {"search": search}))

    def timeout(self):
        async def hang(item):
            await asyncio.sleep(600)

        self.go(Spec([[("hang", 1)]], {"hang": hang}), margin=596)
        assert isinstance(self.raised, TimeoutError | od.BudgetExhausted)

    def cancel(self):
        async def cancelled(item):
            self.agent.cancel()
            await asyncio.sleep(600)

        self.go(Spec([SEARCH, [("hang", 1)]], {"search": search, "hang": cancelled}), check=None)

    def handoff(self):
        writer = Spec([SEARCH, SECRET], {"search": search}, name="writer")
        self.go(Spec([[("transfer", 1)], SECRET], successor=writer))

    def sub_agent(self):
        self.go(Spec([[("ask", 1)], SECRET], helper=Spec([SEARCH, SECRET], {"search": search}, name="writer")))

    def parallel(self):
        async def meet(item):
            self.tool_calls.append(item)
            while len(self.tool_calls) < 3:  # It ends only if the three are under way together.
                await asyncio.sleep(0.01)

        self.go(Spec([[("meet", n) for n in range(3)], SECRET], {"meet": meet}))

    def going(self, tool, items, **terms):
        async def slow(item):
            self.tool_calls.append(time.monotonic())
            await asyncio.sleep(0.2)
            return {"state": "queued", "elapsed_ms": time.monotonic()}

        turns = itertools.takewhile(lambda _: not self.over.is_set(), ([(tool, item)] for item in items))
        self.go(Spec(itertools.chain(turns, [SECRET]), {tool: slow}), stall_after=STALL)

    def loop(self):
        self.going("search", itertools.cycle("AB"))

    def batch(self):
        self.going("search", itertools.count())

    def polling(self):
        self.going("status", itertools.repeat(1))


@pytest.fixture
def receipts(monkeypatch):
    """What is sent to the stage."""
    sent, send = [], Pipeline.send
    monkeypatch.setattr(Pipeline, "send", lambda pipeline, record: (sent.append(record), send(pipeline, record)))
    return sent


@pytest.mark.parametrize("name", ENDINGS)
def test_an_ending(name, framework, install, stage, spans, receipts, monkeypatch):
    ending = ENDINGS[name]
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
    kind = install(framework, route=None if "unrouted" in name else route, tools={"status": Tool(polling=True)})
    plays = [Play(kind, mode) for mode in kind.modes]

    def judged(play):
        assert play.run
        if ending.cause is None:  # Long enough for a wrong verdict to be due.
            assert play.tool_calls and play.tool_calls[-1] - play.tool_calls[0] > STALL + 0.5
        units = stage.operation(play.run.operation_id)
        top = [(unit["verdict"], unit["reason"], unit["findings"]) for unit in units if unit["handoff_id"] is None]
        assert top == [(ending.verdict, ending.reason, [])], (play.mode, play.raised)
        return units

    with ThreadPoolExecutor(len(plays)) as pool, contextlib.ExitStack() as stack:
        futures = [pool.submit(getattr(play, name)) for play in plays]
        for play in plays:
            stack.callback(play.over.set)
            if ending.cause is None:
                until(lambda play=play: judged(play))
    for play, future in zip(plays, futures, strict=True):
        future.result()
        own = [
            r.attributes | {"event": r.event} for r in receipts if r.attributes["operation.id"] == play.run.operation_id
        ]
        stop = [receipt for receipt in own if receipt["event"] == "stopped" and "handoff.id" not in receipt][-1]
        cause = ending.cause or "natural_finish"
        condition = ending.conditions[list(FRAMEWORKS).index(framework)]
        assert (stop["stop.cause"], stop.get("stop.condition")) == (cause, condition), (play.mode, play.raised)
        if name == "step_limit":
            assert stop["steps.count"] == stop["steps.limit"] == (6 if framework == "graph" else 3)
        elif name in ("natural", "done", "tool_error", "routed"):
            assert stop["steps.count"] == 2
        if ending.cause:
            until(lambda play=play: judged(play))
        if name in ("handoff", "sub_agent"):
            units = {unit["task"]: unit["verdict"] for unit in judged(play)}
            assert units["writer"] == "unverified"
            assert set(units.values()) == {"complete", "unverified"}

        theirs = [
            span.attributes
            for span in spans.get_finished_spans()
            if span.instrumentation_scope.name != "otel_deadline.run"
            and span.attributes.get("agent_run.operation.id") == play.run.operation_id
            and "agent_run.handoff.id" not in span.attributes
        ]
        assert [span["agent_run.stop.cause"] for span in theirs if "agent_run.stop.cause" in span][-1:] == [cause], (
            play.mode
        )

    assert [span.name for span in spans.get_finished_spans() if "agent_run.deadline" not in span.attributes] == []
    assert SECRET not in repr(receipts)
    ours = [span for span in spans.get_finished_spans() if span.instrumentation_scope.name == "otel_deadline.run"]
    assert ours and not any(SECRET in span.to_json() for span in ours)
