"""OTLP's binary encoding, read by protobuf's native decoder through descriptors cut down to what a receipt needs.

A nested message and a `bytes` field look alike on the wire, so whatever is declared as bytes here goes unparsed:
ordinary spans, and with them all nesting. `benchmarks/decoding.py` compares this with the generated classes.
"""

from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from otel_deadline.contract.vocabulary import SCOPE
from otel_deadline_processor.ingest.agent_spans import SpanReader
from otel_deadline_processor.ingest.agent_spans_protobuf import ProtobufSpans
from otel_deadline_processor.ingest.batch import MAX_ATTRIBUTES, BadRequest, Batch, limit_fields
from otel_deadline_processor.ingest.descriptors import CLASSES
from otel_deadline_processor.ingest.keys import Keys
from otel_deadline_processor.ingest.spans import NOT_A_SCALAR, BatchBuilder, Encoding, Pair

_request, _resource, _receipts, _key_value = (
    CLASSES[name].FromString for name in ("Request", "Resource", "Receipts", "KeyValue")
)
_SCOPE = SCOPE.encode()
_REPEATED_TAGS = b"\x0a\x12\x4a\x8a\x92\xca"
"""The first byte of the repeated fields (1, 2 and 9), with the tag in one byte or padded to more."""


def _parse_attribute(encoded: bytes) -> Pair:
    pair = _key_value(encoded)
    key, value = pair.key.decode("utf-8", "replace"), pair.value
    if text := value.string_value:
        return key, text.decode("utf-8", "replace")
    if number := value.int_value:
        return key, number
    match value.WhichOneof("value"):
        case None:
            return key, None
        case "string_value":
            return key, ""
        case "bool_value" | "int_value" | "double_value" as kind:
            return key, getattr(value, kind)
    return key, NOT_A_SCALAR


def _encode_attribute(key: str, text: str) -> bytes:
    return KeyValue(key=key, value=AnyValue(string_value=text)).SerializeToString()


_ENCODING = Encoding(_parse_attribute, _encode_attribute)


def decode_protobuf(
    body: bytes, arrived: int | None, keys: Keys | None = None, span_secret: bytes | None = None
) -> Batch:
    """Read an `ExportTraceServiceRequest` that came at the instant `arrived`, checking signatures against any `keys`.

    With a `span_secret` for their digests, agent spans are read too.
    Raises `BadRequest` if the body as a whole cannot be read. A malformed receipt is only counted in the batch.
    """
    limit_fields(body, _REPEATED_TAGS)
    builder = BatchBuilder(_ENCODING, arrived, keys)
    reader = SpanReader(span_secret, ProtobufSpans().parse, builder.batch, saved=False) if span_secret else None
    try:
        resources = _request(body).resource_spans
        builder.expect(len(resources), "resources")
        for resource in resources:
            _read_resource(resource, builder, reader)
    except DecodeError:
        raise BadRequest("the body is not an ExportTraceServiceRequest in protobuf, or is cut short") from None
    if reader:
        reader.finish()
    return builder.batch


def _read_resource(resource: Any, builder: BatchBuilder, reader: SpanReader | None) -> None:
    service = None
    scopes = resource.scope_spans
    builder.expect(len(scopes), "scopes")
    for scope in scopes:
        if scope.scope.name != _SCOPE:
            builder.batch.skipped += len(scope.spans)
            if reader:
                service = service or _ENCODING.service(_resource(resource.resource).attributes)
                reader.take(scope.spans, scope.scope.name.decode("utf-8", "replace"), service)
            continue
        builder.expect(len(scope.spans), "receipts")
        if service is None:
            service = _ENCODING.service(_resource(resource.resource).attributes)
        spans = (
            (
                span.name.decode("utf-8", "replace"),
                span.start_time_unix_nano,
                span.attributes[: MAX_ATTRIBUTES + 1],
                span.trace_id + span.span_id + span.parent_span_id,
            )
            for span in _receipts(scope.SerializeToString()).spans
        )
        builder.take(spans, service)
