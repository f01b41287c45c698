"""What reading spans adds to one step, a model call and a tool call, beside the instrumentation that makes them.

The same scripted agent runs bare and with its usual instrumentation, which gives that instrumentation's cost. Ours is
the CPU time spent in the processor's hooks meanwhile, stamps and receipts included.
"""

import asyncio
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any
from unittest import mock

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otel_deadline as od
from benchmarks import Row
from benchmarks.adapters import PEERS, ROUNDS, STEPS, Nowhere, one_step
from tests.adapters.drivers import FRAMEWORKS, driver


def _compare(kind: Any, loop: asyncio.AbstractEventLoop) -> tuple[float, float]:
    theirs, ours = TracerProvider(), TracerProvider()
    for provider in (theirs, ours):
        provider.add_span_processor(SimpleSpanProcessor(Nowhere()))
    processor, spent = od.DeadlineSpanProcessor(Nowhere(), tracer_provider=ours), []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            start = time.thread_time()
            hook(*args, **kwargs)
            spent.append(time.thread_time() - start)

        return call

    for hook in ("on_start", "_on_ending", "on_end"):
        setattr(processor, hook, timed(getattr(processor, hook)))
    ours.add_span_processor(processor)
    reading, instrumenting = [], []
    for _ in range(ROUNDS):
        bare = one_step(kind, loop)
        undo = kind.usual(theirs)
        instrumenting.append(one_step(kind, loop) - bare)
        undo()
        undo = kind.usual(ours)
        spent.clear()
        one_step(kind, loop)
        reading.append(sum(spent) / STEPS * 1e6)
        undo()
    ours.shutdown()
    return median(reading), median(instrumenting)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as spool, mock.patch.dict(os.environ, OTEL_DEADLINE_SPOOL=spool):
        for name, (title, _, _) in FRAMEWORKS.items():
            kind = driver(name)
            gc.collect()
            gc.freeze()
            with asyncio.Runner() as runner:
                ours, theirs = _compare(kind, runner.get_loop())
            gc.unfreeze()
            yield Row(f"One step read from spans: {title}", ours, "µs", PEERS.get(name, "OpenInference"), theirs)
