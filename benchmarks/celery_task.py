"""What our instrumentor adds to sending and executing one task, beside `opentelemetry-instrumentation-celery`.

The broker is Celery's own, in memory. Spans go to a BatchSpanProcessor that discards them, and the peer's histogram to
a meter provider. Our three receipts are written to the spool. Neither side's export thread is counted.
"""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any
from unittest import mock

from celery import Celery
from celery.app.trace import build_tracer
from opentelemetry.instrumentation.celery import CeleryInstrumentor as Usual
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_deadline as od
from benchmarks import Row
from benchmarks._cpu import microseconds
from benchmarks.receipt import _Discard
from otel_deadline.adapters.celery import CeleryInstrumentor


def _provider() -> TracerProvider:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(_Discard(), max_queue_size=10**6))
    return provider


def _ship(order: int) -> None:
    pass


def _contender(instrumentor: Any = None, **options: Any) -> Callable[[int], None]:
    app = Celery(broker="memory://localhost", set_as_current=False)
    task = app.task(shared=False, ignore_result=True)(_ship)
    execute = build_tracer(task.name, task, app=app)
    channel = app.connection_for_read().default_channel
    watched = isinstance(instrumentor, CeleryInstrumentor)

    def work(times: int) -> None:
        if instrumentor:
            instrumentor.instrument(skip_dep_check=True, **options)
        with od.run("export", timeout=3600, expect=None) if watched else nullcontext():
            for order in range(times):
                task.delay(order)
        for _ in range(times):
            message = channel.basic_get("celery", no_ack=True)
            assert ("oteldeadline" in message.headers) == watched
            args, kwargs, canvas = message.decode()
            execute(message.headers["id"], args, kwargs, {**message.headers, **canvas})
        if instrumentor:
            instrumentor.uninstrument()

    return work


def measure() -> Iterator[Row]:
    peer, provider = _provider(), _provider()
    meters = MeterProvider([InMemoryMetricReader()])
    # Nothing listens on the port, so every receipt is written to the spool and stays there.
    with tempfile.TemporaryDirectory() as spool, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with mock.patch.dict(os.environ, OTEL_DEADLINE_SPOOL=spool, OTEL_DEADLINE_ENDPOINT=endpoint):
            provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
        usual = _contender(Usual(), tracer_provider=peer, meter_provider=meters)
        bare, ours, theirs = microseconds(_contender(), _contender(CeleryInstrumentor()), usual, times=50)
        provider.shutdown()
    peer.shutdown()
    yield Row("Celery, one task sent and executed", ours - bare, "µs", "the usual instrumentation", theirs - bare)
