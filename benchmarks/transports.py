"""The same receipts by each way in, received, durably stored and judged, at two sizes. Times are the stage's CPU."""

import gzip
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import Row
from benchmarks._load import GZIP, PROTOBUF, all_taken, cost, interleaved, judged, post_all, requests, scaled
from tests.servers import Stage

_KINDS = {f"{kind}_value": f"{kind}Value" for kind in ("string", "int", "bool", "double")}


def _pair(pair: KeyValue) -> dict[str, Any]:
    kind = pair.value.WhichOneof("value")
    value = getattr(pair.value, kind)
    return {"key": pair.key, "value": {_KINDS[kind]: str(value) if kind == "int_value" else value}}


def _span(span: Span) -> dict[str, Any]:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_time_unix_nano),
        "endTimeUnixNano": str(span.end_time_unix_nano),
        "attributes": [*map(_pair, span.attributes)],
    }


def as_json(body: bytes) -> bytes:
    """`json_format` would write IDs in base64, and take longer than the measurement."""
    [group] = ExportTraceServiceRequest.FromString(body).resource_spans
    scopes = [{"scope": {"name": each.scope.name}, "spans": [*map(_span, each.spans)]} for each in group.scope_spans]
    resource = {"attributes": [*map(_pair, group.resource.attributes)]}
    return msgspec.json.encode({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]})


def _over_http(stage: Stage, bodies: list[bytes], headers: dict[str, str] = PROTOBUF, clients: int = 4) -> None:
    post_all([stage.http], bodies, headers, clients)


def _over_grpc(stage: Stage, bodies: list[bytes]) -> None:
    with grpc.insecure_channel(stage.grpc, [("grpc.enable_http_proxy", 0)]) as channel, ThreadPoolExecutor(4) as pool:
        list(pool.map(TraceServiceStub(channel).Export, map(ExportTraceServiceRequest.FromString, bodies)))


_WAYS = (
    ("HTTP and protobuf", 100_000, 512, bytes, _over_http),
    ("gRPC", 100_000, 512, bytes, _over_grpc),
    ("HTTP and gzip", 100_000, 512, partial(gzip.compress, compresslevel=6), partial(_over_http, headers=GZIP)),
    ("HTTP and JSON", 100_000, 512, as_json, partial(_over_http, headers={"Content-Type": "application/json"})),
    ("200 clients, one to a request", 20_000, 1, bytes, partial(_over_http, clients=200)),
)


def _microseconds(
    receipts: int, batch: int, encode: Callable[[bytes], bytes], send: Callable[[Stage, list[bytes]], None]
) -> float:
    bodies = [*map(encode, requests(interleaved(receipts, at_once=200), batch))]
    with Stage() as stage:
        judged(stage)  # The first reading costs more than later ones.
        took = cost(lambda: (send(stage, bodies), judged(stage)), stage.pid)
        all_taken(stage, receipts)
    return took.cpu_seconds / receipts * 1e6


def measure() -> Iterator[Row]:
    for name, receipts, *way in _WAYS:
        large, small = (_microseconds(scaled(size), *way) for size in (receipts, receipts // 10))
        yield Row(f"{scaled(receipts):,} receipts by {name}", large, "µs each", "a tenth as many", small)
