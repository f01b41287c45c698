"""All the CPU that watching a run of 20 tool calls takes: the SDK and the stage, beside spans and a Collector.

The peer sends the run as 22 spans through `BatchSpanProcessor` to a Collector with span metrics. Its spans carry no
arguments or results, which is its cheapest form, while we fingerprint both. We also write to disk twice, and judge.

Runs go back to back, so that quick progress is merged, and then at an agent's pace: many at once, each with a tool
call about every 2 s. The time counts until the last run is judged or counted.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_deadline as od
from benchmarks import Row
from benchmarks._agents import Steps, agents, as_run, as_spans
from benchmarks._load import cost, judged, scaled
from benchmarks._peers import beside
from benchmarks.unfiltered import span_metrics
from tests.servers import Stage, until

CALLS = 20
_STEPS = CALLS + 2
_AT_ONCE = 500
_PACE = 2.0
"""Seconds between one agent's steps."""

Workload = Callable[[Callable[[], Steps], Callable[[Callable[[], None]], float]], float]
"""Given a way to make a run and a way to measure work, returns the CPU seconds for each run."""


def _back_to_back(run: Callable[[], Steps], measured: Callable[[Callable[[], None]], float]) -> float:
    runs = scaled(3000)

    def work() -> None:
        for _ in range(runs):
            list(run())

    return measured(work) / runs


def _paced(run: Callable[[], Steps], measured: Callable[[Callable[[], None]], float]) -> float:
    steps = scaled(_AT_ONCE * _STEPS)
    with agents(run, at_once=_AT_ONCE, steps=_STEPS) as step:

        def work() -> None:
            began = time.monotonic()
            for number in range(steps):
                step()
                if number % 10 == 0:  # Not after each, or the sleeping would be much of what is measured.
                    time.sleep(max(began + number * _PACE / _AT_ONCE - time.monotonic(), 0))

        return measured(work) / (steps / _STEPS)


def _cpu(work: Callable[[], None], provider: TracerProvider, server: int, settle: Callable[[], object]) -> float:
    """This process's CPU seconds and the server's. Asking the server whether it is done costs only the server."""
    own = 0.0

    def deliver() -> None:
        if not provider.force_flush():
            raise RuntimeError("not everything was delivered")

    def whole() -> None:
        nonlocal own
        began = time.process_time()
        work()
        deliver()
        own = time.process_time() - began
        settle()

    deliver()
    settle()
    return cost(whole, server).cpu_seconds + own


def _ours(workload: Workload) -> float:
    provider = TracerProvider()
    with Stage() as stage:
        with mock.patch.dict(os.environ, OTEL_DEADLINE_ENDPOINT=stage.url):
            provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
        list(as_run(CALLS))  # The first makes the imports.
        each = workload(partial(as_run, CALLS), lambda work: _cpu(work, provider, stage.pid, lambda: judged(stage)))
        provider.shutdown()
        if not stage.units(verdict="complete") or stage.units(verdict="stalled"):
            raise RuntimeError("the stage did not find these runs healthy")
    return each


def _theirs(workload: Workload) -> float:
    provider = TracerProvider()
    with span_metrics() as (collector, address, counted):
        # A queue so long that it drops nothing when runs go back to back.
        exporter = OTLPSpanExporter(f"http://{address}/v1/traces")
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=1_000_000))
        run = partial(as_spans, provider.get_tracer("benchmark"), CALLS)
        list(run())
        # The Collector counts a span before it answers.
        each = workload(run, lambda work: _cpu(work, provider, collector.pid, lambda: None))
        provider.shutdown()
        until(counted)
    return each


def measure() -> Iterator[Row]:
    workloads = {"back to back": _back_to_back, f"{_AT_ONCE} at once with a call every {_PACE:g} s": _paced}
    peer = "spans, BatchSpanProcessor and a Collector with span metrics"
    for name, workload in workloads.items():
        row = Row(f"A run of {CALLS} tool calls, SDK and stage, {name}", 1e6 * _ours(workload), "µs of CPU", peer)
        yield from beside([row], lambda workload=workload: [1e6 * _theirs(workload)])  # type: ignore[misc]
