"""One agent's work, written once as a run and once as spans. Each is a generator that pauses after every step.

The steps are the start, each tool call, and the check with the stop that follows it at once.
"""

import contextvars
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry.trace import Tracer

import otel_deadline as od

Steps = Iterator[None]


def _tool_calls(calls: int) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each call's name, arguments and result of 500 characters. None repeats."""
    for number in range(calls):
        yield f"tool-{number % 5}", {"query": os.urandom(16).hex()}, os.urandom(250).hex()


def as_run(calls: int) -> Steps:
    with od.run("research", timeout=3600, expect="report") as run:
        yield
        for name, arguments, result in _tool_calls(calls):
            with run.tool(name, arguments) as call:
                call.result = result
            yield
        run.verify(True, source="destination")
    yield


def as_spans(tracer: Tracer, calls: int) -> Steps:
    with tracer.start_as_current_span("invoke_agent research", attributes={"gen_ai.operation.name": "invoke_agent"}):
        yield
        for name, _, _ in _tool_calls(calls):
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
            with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes):
                pass
            yield
        tracer.start_span("check", attributes={"verified": True}).end()
    yield


@contextmanager
def agents(run: Callable[[], Steps], *, at_once: int, steps: int) -> Iterator[Callable[[], None]]:
    """Gives a function that moves one of the agents a step on. Each begins at another point of its `steps`."""
    chance = random.Random(0)

    def run_after_run() -> Iterator[None]:
        while True:
            yield from run()

    running = [(contextvars.Context(), run_after_run()) for _ in range(at_once)]
    for context, agent in running:
        for _ in range(chance.randrange(steps)):
            context.run(next, agent)
    turns: list[tuple[contextvars.Context, Steps]] = []

    def step() -> None:
        if not turns:
            turns.extend(chance.sample(running, at_once))
        context, agent = turns.pop()
        context.run(next, agent)

    yield step
    for context, agent in running:
        context.run(agent.close)  # type: ignore[attr-defined]
