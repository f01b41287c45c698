"""Decoding beside the stock parsers, and `otel-deadline replay` from 10 MB to 1 GB.

`REPLAY_MEGABYTES=10,100` chooses other sizes. Times are CPU time.
"""

import base64
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import Row
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.ingest import decode_json, decode_protobuf, encode_json

START = 1_790_000_000 * SECOND
BATCH = 500
ROUND = "00000000"
"""How every operation ID starts, until `many_requests` replaces it."""
Json = dict[str, Any]


def operation(number: int, rng: random.Random) -> list[Json]:
    """The spans of a run and one handoff. Every ID, deadline and fingerprint is new, as in real traffic."""
    run, worker, handoff = (rng.randbytes(8).hex() for _ in range(3))
    began = START + number * 10**7 + rng.randrange(10**6)
    terms = {"deadline": began + 300 * SECOND, "estimate": 90 * SECOND, "margin": 15 * SECOND}

    def progress() -> Json:
        return {"progress.changed": True, "progress.fingerprint": rng.randbytes(8).hex()}

    events = [
        (run, None, "started", {"task": f"task-{number % 20}", "outcome.expected": "report", **terms}),
        (run, None, "progress", progress()),
        (run, handoff, "delegated", {"task": "check-sources", "outcome.expected": "none", **terms}),
        (worker, handoff, "accepted", {}),
        (worker, handoff, "progress", progress()),
        (worker, handoff, "progress", progress()),
        (worker, handoff, "stopped", {"stop.cause": "natural_finish"}),
        (run, None, "progress", progress()),
        (run, None, "outcome_checked", {"outcome.verified": True, "outcome.source": "destination"}),
        (run, None, "stopped", {"stop.cause": "natural_finish"}),
    ]
    sequence = {run: itertools.count(), worker: itertools.count()}
    receipts = [
        Receipt(began + i * SECOND, by, next(sequence[by]), event, unit, facts, "agent", rng.randbytes(32))
        for i, (by, unit, event, facts) in enumerate(events)
    ]
    request = msgspec.json.decode(encode_json(ROUND + rng.randbytes(12).hex(), receipts))
    return list(request["resourceSpans"][0]["scopeSpans"][0]["spans"])


def ordinary_span(rng: random.Random) -> Json:
    texts = {f"gen_ai.attribute.{n}": "value" for n in range(12)}
    texts["gen_ai.input.messages"] = json.dumps([{"role": "user", "content": "Check the sources.\n" * 100}])
    return {
        "traceId": rng.randbytes(16).hex(),
        "spanId": rng.randbytes(8).hex(),
        "name": "chat",
        "startTimeUnixNano": str(START),
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in texts.items()],
    }


def requests(receipts_in_each: int) -> Iterator[bytes]:
    """Endless OTLP/JSON requests, each filled up to `BATCH` spans with ordinary ones."""
    rng = random.Random(0)
    receipts = itertools.chain.from_iterable(operation(number, rng) for number in itertools.count())
    ordinary = [ordinary_span(rng) for _ in range(BATCH - receipts_in_each)]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "agent"}}]}
    while True:
        scopes = [
            {"scope": {"name": "framework"}, "spans": ordinary},
            {"scope": {"name": "otel_deadline"}, "spans": list(itertools.islice(receipts, receipts_in_each))},
        ]
        yield msgspec.json.encode({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]})


def many_requests(receipts_in_each: int) -> Iterator[bytes]:
    """Quicker to make: a hundred, far more than the decoder's cache holds, over and over as new operations."""
    pool = list(itertools.islice(requests(receipts_in_each), 100))
    for turn in itertools.count():
        yield from (body.replace(f'"{ROUND}'.encode(), b'"%08x' % turn) for body in pool)


def as_protobuf(body: bytes) -> bytes:
    request = json.loads(body)
    for scope in request["resourceSpans"][0]["scopeSpans"]:
        for span in scope["spans"]:
            for field in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[field] = base64.b64encode(bytes.fromhex(span[field])).decode()
    return json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()


def stock_protobuf(body: bytes) -> object:
    return [
        {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        if scope.scope.name == "otel_deadline"
        for span in scope.spans
    ]


def stock_json(body: bytes) -> object:
    return [
        {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}
        for resource in json.loads(body)["resourceSpans"]
        for scope in resource["scopeSpans"]
        if scope["scope"]["name"] == "otel_deadline"
        for span in scope["spans"]
    ]


def rates(bodies: Sequence[bytes], *decoders: Callable[[bytes], object]) -> list[float]:
    """Spans for each CPU second. The decoders take turns, and each sees a body once, so no cache is flattered."""
    spent = [0.0] * len(decoders)
    for body in bodies:
        for index, decode in enumerate(decoders):
            began = time.process_time()
            decode(body)
            spent[index] += time.process_time() - began
    return [len(bodies) * BATCH / seconds for seconds in spent]


def decoding() -> Iterator[Row]:
    for traffic, receipts_in_each in (("receipts", BATCH), ("95% ordinary spans", BATCH // 20)):
        bodies = list(itertools.islice(requests(receipts_in_each), 20))
        ours, theirs = rates([*map(as_protobuf, bodies)], lambda body: decode_protobuf(body, START), stock_protobuf)
        yield Row(f"Decoding protobuf, {traffic}", ours, "spans/s", "stock protobuf into dicts, unvalidated", theirs)
        ours, theirs = rates(bodies, lambda body: decode_json(body, START), stock_json)
        yield Row(f"Decoding JSON, {traffic}", ours, "spans/s", "`json.loads` into dicts, unvalidated", theirs)


def replay(path: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes. A small parent measures, since a child's peak starts from its parent's."""
    parent = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True);"
        "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
    )
    command = [sys.executable, "-m", "otel_deadline_processor", "replay", str(path), "--json"]
    user, system, peak = map(float, subprocess.check_output([sys.executable, "-c", parent, *command]).split())
    return user + system, peak / (1e6 if sys.platform == "darwin" else 1e3)


def replaying(traffic: str, receipts_in_each: int, sizes: Sequence[int]) -> Iterator[Row]:
    lines = many_requests(receipts_in_each)
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "traces.jsonl")).open("wb") as file:
        for megabytes in sizes:
            while file.tell() < megabytes * 10**6:
                file.write(next(lines) + b"\n")
            file.flush()
            seconds, peak = replay(path)
            yield Row(f"`replay` of {megabytes:,} MB, {traffic}", seconds, "s")
            yield Row(f"`replay` of {megabytes:,} MB, {traffic}: peak memory", peak, "MB")


def measure() -> Iterator[Row]:
    sizes = sorted(map(int, os.environ.get("REPLAY_MEGABYTES", "10,100,1000").split(",")))
    yield from decoding()
    yield from replaying("receipts", BATCH, sizes)
    yield from replaying("95% ordinary spans", BATCH // 20, sizes[-1:])
