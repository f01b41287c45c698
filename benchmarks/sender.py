"""What delivery costs a host: the caller's thread, the sender's thread, and `import otel_deadline`.

The peer queues spans in memory and loses them with its process. We write each receipt to the spool and read it back.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_deadline as od
from benchmarks import Row
from benchmarks._agents import agents, as_run, as_spans
from benchmarks._cpu import microseconds
from benchmarks._load import scaled
from benchmarks._sink import sink
from otel_deadline._export import Pipeline, Record
from otel_deadline._export.protobuf import encode
from otel_deadline._export.record import to_span
from otel_deadline.contract.vocabulary import PREFIX

PEER = "BatchSpanProcessor, OTLP/HTTP"
BURST = 2000

_ATTRIBUTES: dict[str, str | int | float | bool] = {
    "operation.id": os.urandom(16).hex(),
    "execution.id": os.urandom(8).hex(),
    "sequence": 17,
    "progress.changed": True,
    "progress.fingerprint": os.urandom(8).hex(),
    "estimate": 41.372,
}
_RECORD = Record("progress", time.time_ns(), 2**127 + 1, 2**63 + 1, 2**63 + 2, None, _ATTRIBUTES)

Writer = tuple[Callable[[], None], Callable[[], bool]]


@contextmanager
def _pipeline(url: str, key: str = "") -> Iterator[Writer]:
    resource = {"service.name": "benchmark"}
    with tempfile.TemporaryDirectory() as spool:
        variables = {"OTEL_DEADLINE_ENDPOINT": url, "OTEL_DEADLINE_SPOOL": spool, "OTEL_DEADLINE_SIGNING_KEY": key}
        with mock.patch.dict(os.environ, variables):
            pipeline = Pipeline(None, lambda: resource)
        # A spool sends only one report of progress for each sequence number.
        records = itertools.cycle([_RECORD._replace(attributes=_ATTRIBUTES | {"sequence": n}) for n in range(BURST)])
        yield lambda: pipeline.send(next(records)), lambda: pipeline.flush(60)
        pipeline.close(1)


@contextmanager
def _peer(url: str) -> Iterator[Writer]:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url), max_queue_size=2 * BURST))
    tracer = provider.get_tracer("benchmark")
    attributes = {PREFIX + name: value for name, value in _ATTRIBUTES.items()}
    yield lambda: tracer.start_span("progress", attributes=attributes).end(), provider.force_flush
    provider.shutdown()


def _cpu(work: Callable[[], None], flush: Callable[[], bool]) -> tuple[float, float]:
    """CPU seconds on this thread for the work, and on all others until it is delivered."""
    process, thread = time.process_time(), time.thread_time()
    work()
    caller = time.thread_time() - thread
    if not flush():
        raise RuntimeError("the sink did not take everything")
    return caller, time.process_time() - process - (time.thread_time() - thread)


def _burst(writer: Writer) -> tuple[float, float]:
    write, flush = writer

    def work() -> None:
        for _ in range(BURST):
            write()

    callers, senders = zip(*(_cpu(work, flush) for _ in range(6)), strict=True)
    return min(callers) / BURST * 1e6, min(senders) / BURST * 1e6


def _share(writer: Writer, rate: int, seconds: int) -> float:
    """The host computes without a break, and writes `rate` times a second. Returns the other threads' share in %."""
    write, flush = writer

    def work() -> None:
        began = time.monotonic()
        for number in range(1, rate * seconds + 1):
            write()
            while time.monotonic() < began + number / rate:
                sum(range(1000))

    return 100 * _cpu(work, flush)[1] / seconds


def _agents_share(url: str, calls: int) -> Row:
    """Twenty agents take turns, so each starts a run, calls a tool, or checks and stops about every 2 s.

    Every thread but the host's counts: the sender with its heartbeats, the watcher and the timer for held progress.
    """
    ours, theirs = TracerProvider(), TracerProvider()
    with mock.patch.dict(os.environ, OTEL_DEADLINE_ENDPOINT=url):
        ours.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=ours))
    theirs.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
    shares = []
    for provider, run in (ours, as_run), (theirs, partial(as_spans, theirs.get_tracer("benchmark"))):
        with agents(partial(run, calls), at_once=20, steps=calls + 2) as step:
            provider.force_flush()
            shares.append(_share((step, provider.force_flush), 10, max(scaled(30), 5)))
        provider.shutdown()
    path = f"The SDK's threads' share of a busy host at 10 receipts a second, from runs of {calls} tool calls"
    return Row(path, shares[0], "% of CPU", PEER, shares[1])


def _encoding() -> Row:
    """This row is the reason for having an encoder of our own."""
    attributes = {"service.name": "benchmark"}
    resource = Resource(attributes)
    ours, stock = microseconds(
        lambda times: encode(attributes, [_RECORD] * times),
        lambda times: encode_spans([to_span(_RECORD, resource) for _ in range(times)]).SerializeToString(),
        times=500,
    )
    return Row("Encoding a receipt", ours, "µs", "the stock OTLP encoder", stock)


def _import(module: str) -> float:
    script = f"import time; start = time.process_time(); import {module}; print(time.process_time() - start)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def measure() -> Iterator[Row]:
    with sink() as base:
        url = f"{base}/v1/traces"
        with _pipeline(url) as pipeline, _peer(url) as peer:
            ours, theirs = _burst(pipeline), _burst(peer)
            yield Row("Spooling a built receipt, on the caller's thread", ours[0], "µs", PEER, theirs[0])
            yield Row("Sending a receipt, on the sender's thread", ours[1], "µs", PEER, theirs[1])
            for rate in 10, 1000:
                path = f"The sender's share of a busy host at {rate:,} receipts a second, none of which can wait"
                yield Row(path, _share(pipeline, rate, 10), "% of CPU", PEER, _share(peer, rate, 10))
        for calls in 200, 20, 5:
            yield _agents_share(url, calls)
        with _pipeline(url, key=os.urandom(32).hex()) as pipeline:
            yield Row("Signing and spooling a built receipt", _burst(pipeline)[0], "µs", PEER, theirs[0])
    yield _encoding()
    sdk = "opentelemetry.sdk.trace.export"
    yield Row("`import otel_deadline`", _import("otel_deadline"), "ms", f"`import {sdk}`", _import(sdk))
