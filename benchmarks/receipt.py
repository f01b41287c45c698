"""What the agent's own thread pays for a receipt and for a fingerprint.

The peer's span goes into a queue in memory, and its exporter discards it. Our receipt is encoded and written to a file.
"""

import hashlib
import json
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from unittest import mock

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import otel_deadline as od
from benchmarks import Row
from benchmarks._cpu import microseconds
from otel_deadline.contract.vocabulary import PREFIX
from otel_deadline.testing import capture

_TEN_MB = 10_000_000


class _Discard(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS


def _repeated(work: Callable[[], object]) -> Callable[[int], None]:
    def repeat(times: int) -> None:
        for _ in range(times):
            work()

    return repeat


def _check(run: od.Run) -> None:
    run.verify(True, source="destination")


def _receipts() -> Iterator[Row]:
    with capture() as seen, od.run("export", expect="report") as run:
        _check(run)
        same = {PREFIX + name: value for name, value in seen.receipts[-1].items() if name not in ("event", "time")}
    peer, ours = TracerProvider(), TracerProvider()
    peer.add_span_processor(BatchSpanProcessor(_Discard()))
    start = peer.get_tracer("benchmark").start_span

    # Nothing listens on the port, so every receipt is written to the spool and stays there.
    with tempfile.TemporaryDirectory() as spool, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with mock.patch.dict(os.environ, OTEL_DEADLINE_SPOOL=spool, OTEL_DEADLINE_ENDPOINT=endpoint):
            ours.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=ours))
        with od.run("export", timeout=3600, expect="report") as run:
            span = _repeated(lambda: start("checked", attributes=same).end())
            receipt, theirs = microseconds(_repeated(lambda: _check(run)), span, times=200, rounds=50)
            yield Row("A spooled receipt, on the caller's thread", receipt, "µs", "a span, BatchSpanProcessor", theirs)
            states = iter(range(10**9))
            (coalesced,) = microseconds(_repeated(lambda: run.progress(next(states))), times=1000)
            yield Row("Progress that is coalesced", coalesced, "µs")
        ours.shutdown()
    peer.shutdown()


def _fingerprints() -> Iterator[Row]:
    text = os.urandom(_TEN_MB // 2).hex()
    rows = [{"id": row, "title": os.urandom(30).hex(), "tags": ["a", "b"]} for row in range(_TEN_MB // 105)]
    with od.run("export", expect=None) as run:
        for name, value, plain in (
            ("text", text, lambda: text),
            ("records", rows, lambda: json.dumps(rows, sort_keys=True)),
        ):
            ours, theirs = microseconds(
                lambda _, value=value: run.progress(value),  # type: ignore[misc]
                lambda _, plain=plain: hashlib.sha256(plain().encode()).digest(),  # type: ignore[misc]
                times=1,
                rounds=5,
            )
            peer = "SHA-256 alone" if name == "text" else "`json.dumps` with sorted keys, and SHA-256"
            yield Row(f"Fingerprinting 10 MB of {name}", ours / 1000, "ms", peer, theirs / 1000)


def measure() -> Iterator[Row]:
    yield from _receipts()
    yield from _fingerprints()
