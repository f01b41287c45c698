"""A real framework with its adapter, its usual spans and the span reader all at once."""

import asyncio
from contextlib import nullcontext

import pytest

from tests.adapters.drivers import FRAMEWORKS, Spec, driver

from .test_reader import application


def receipts_of(name, *, traced, calls=1, around=nullcontext):
    kind = driver(name)

    def search(item):
        app.seen.advance(1)  # Else its report is held back, for a real timer that may or may not fire in time.
        return "same"

    with application() as app:
        undo = kind.usual(app.provider) if traced else lambda: None
        kind.instrumentor().instrument(timeout=60, skip_dep_check=True)
        try:
            with around():
                for _ in range(calls):
                    agent = kind(Spec(iter([*[[("search", 1)]] * 3, "The answer"]), {"search": search}))
                    asyncio.run(agent.acall("async"))
        finally:
            kind.instrumentor().uninstrument()
            undo()
        facts = ("event", "task", "progress.repeats", "stop.cause", "steps.count")
        return [("deadline" in each, *map(each.get, facts)) for each in app.seen.receipts]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_spans_add_nothing_to_what_the_adapter_reports(name):
    assert receipts_of(name, traced=True) == receipts_of(name, traced=False)


def test_nor_does_the_span_of_a_trace():
    from agents import trace

    options = {"calls": 2, "around": lambda: trace("job")}
    assert receipts_of("openai", traced=True, **options) == receipts_of("openai", traced=False, **options)
