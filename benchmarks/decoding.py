"""Why the stage has decoders of its own: each beside the plain way to get the same receipts, by this thread's CPU.

The plain way parses the whole request with OTLP's generated classes, and gives each receipt to `read_receipt`. The last
row shows what the cache of validated attributes saves, by reading every receipt as a signed one is read.
"""

from collections.abc import Callable, Iterator
from functools import partial

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import Row
from benchmarks._cpu import microseconds
from benchmarks._load import interleaved, requests
from benchmarks.transports import as_json
from benchmarks.unfiltered import traffic
from otel_deadline.contract.reading import read_receipt
from otel_deadline.contract.vocabulary import PREFIX, SCOPE
from otel_deadline_processor.ingest import Keys, decode_json, decode_protobuf

_BATCH = 500
_REQUESTS = 10


def _read_plainly(request: ExportTraceServiceRequest) -> None:
    for scope in (scope for resource in request.resource_spans for scope in resource.scope_spans):
        for span in scope.spans if scope.scope.name == SCOPE else ():
            attributes = {
                pair.key.removeprefix(PREFIX): getattr(pair.value, pair.value.WhichOneof("value"))
                for pair in span.attributes
            }
            read_receipt(span.name.removeprefix(PREFIX), span.start_time_unix_nano, attributes)


def _plain_protobuf(body: bytes) -> None:
    _read_plainly(ExportTraceServiceRequest.FromString(body))


def _plain_json(body: bytes) -> None:
    _read_plainly(json_format.Parse(body, ExportTraceServiceRequest()))


def _row(name: str, bodies: list[bytes], ours: Callable[..., object], peer: str, theirs: Callable[..., object]) -> Row:
    def timed(decode: Callable[[bytes], object]) -> Callable[[int], object]:
        return lambda _: [*map(decode, bodies)]

    first, second = microseconds(
        timed(partial(ours, arrived=None)), timed(theirs), times=len(bodies) * _BATCH, rounds=3
    )
    return Row(f"Decoding {name}", first, "µs a span", peer, second)


def measure() -> Iterator[Row]:
    bodies = [*requests(interleaved(_REQUESTS * _BATCH, at_once=200), _BATCH)]
    generated = "the generated classes"
    yield _row("receipts in protobuf", bodies, decode_protobuf, generated, _plain_protobuf)
    yield _row("unfiltered traffic in protobuf", traffic(_REQUESTS), decode_protobuf, generated, _plain_protobuf)
    yield _row("receipts in JSON", [*map(as_json, bodies)], decode_json, "protobuf's JSON parser", _plain_json)
    as_sent = partial(decode_protobuf, arrived=None, keys=Keys({}))
    yield _row("receipts in protobuf", bodies, decode_protobuf, "validating each anew", as_sent)
