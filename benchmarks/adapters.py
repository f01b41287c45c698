"""What an adapter adds to one step, a model call and a tool call, beside the framework's usual instrumentation.

Each contender runs the same scripted agent, ours in an enforced run. The bare framework's time is taken off.
"""

import asyncio
import gc
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any
from unittest import mock

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

import otel_deadline as od
from benchmarks import Row
from tests.adapters.drivers import FRAMEWORKS, Spec, driver

STEPS = 10
ROUNDS = 40
PEERS = {"pydantic": "its own instrumentation"}


class Nowhere(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS


def one_step(kind: Any, loop: asyncio.AbstractEventLoop) -> float:
    """CPU microseconds on every thread, with a tenth of the cost of opening and closing the call."""
    script = itertools.chain(([("search", n)] for n in range(STEPS - 1)), ["The answer"])
    agent = kind(Spec(script, {"search": lambda item: {"item": item, "text": "A line of the result. " * 10}}))
    gc.collect(1)
    start = time.process_time()
    loop.run_until_complete(agent.acall("async"))
    return (time.process_time() - start) / STEPS * 1e6


def _compare(kind: Any, loop: asyncio.AbstractEventLoop) -> tuple[float, float]:
    theirs, ours = TracerProvider(), TracerProvider()
    for provider in (theirs, ours):
        provider.add_span_processor(SimpleSpanProcessor(Nowhere()))
    ours.add_span_processor(od.DeadlineSpanProcessor(Nowhere(), tracer_provider=ours))

    def adapter() -> Callable[[], object]:
        kind.instrumentor().instrument(timeout=3600, enforce=True, skip_dep_check=True)
        return kind.instrumentor().uninstrument  # type: ignore[no-any-return]

    contenders = [lambda: lambda: None, adapter, lambda: kind.usual(theirs)]
    rounds = []
    for _ in range(ROUNDS):
        times = []
        for install in contenders:
            undo = install()
            times.append(one_step(kind, loop))
            undo()
        rounds.append(times)
    ours.shutdown()
    return median(with_ours - bare for bare, with_ours, _ in rounds), median(usual - bare for bare, _, usual in rounds)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as spool, mock.patch.dict(os.environ, OTEL_DEADLINE_SPOOL=spool):
        for name, (title, _, _) in FRAMEWORKS.items():
            kind = driver(name)
            gc.collect()
            gc.freeze()  # A full collection of the frameworks' modules would land on one contender or another.
            with asyncio.Runner() as runner:
                ours, theirs = _compare(kind, runner.get_loop())
            gc.unfreeze()
            yield Row(f"One agent step: {title}", ours, "µs", PEERS.get(name, "OpenInference"), theirs)
