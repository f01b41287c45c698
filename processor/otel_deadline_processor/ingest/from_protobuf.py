"""OTLP's binary encoding, read by protobuf's native decoder through descriptors cut down to what a receipt needs.

A nested message and a `bytes` field look alike on the wire, so whatever is declared as bytes here goes unparsed:
ordinary spans, and with them all nesting. `benchmarks/decoding.py` compares this with the generated classes.
"""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from otel_deadline.contract.vocabulary import SCOPE
from otel_deadline_processor.ingest.batch import MAX_ATTRIBUTES, BadRequest, Batch, limit_fields
from otel_deadline_processor.ingest.keys import Keys
from otel_deadline_processor.ingest.spans import NOT_A_SCALAR, BatchBuilder, Encoding, Pair

_MESSAGES = {
    "Request": {1: "repeated ResourceSpans resource_spans"},
    "ResourceSpans": {1: "bytes resource", 2: "repeated ScopeSpans scope_spans"},
    "Resource": {1: "repeated bytes attributes"},
    "ScopeSpans": {1: "Scope scope", 2: "repeated bytes spans"},
    "Scope": {1: "bytes name"},
    "Receipts": {2: "repeated Span spans"},
    "Span": {
        1: "bytes trace_id",
        2: "bytes span_id",
        4: "bytes parent_span_id",
        5: "bytes name",
        7: "fixed64 start_time_unix_nano",
        9: "repeated bytes attributes",
    },
    "KeyValue": {1: "bytes key", 2: "AnyValue value"},
    "AnyValue": {
        1: "oneof bytes string_value",
        2: "oneof bool bool_value",
        3: "oneof int64 int_value",
        4: "oneof double double_value",
        5: "oneof bytes array_value",
        6: "oneof bytes kvlist_value",
        7: "oneof bytes bytes_value",
    },
}
"""Fields by their numbers in opentelemetry-proto. Text is bytes too, so that bad UTF-8 cannot spoil a whole request."""


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="trimmed.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *label, kind, name = declaration.split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if label == ["repeated"] else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
            if label == ["oneof"]:
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
    return message_factory.GetMessages([file], pool=DescriptorPool())


_CLASSES = _message_classes()
_request, _resource, _receipts, _key_value = (
    _CLASSES[name].FromString for name in ("Request", "Resource", "Receipts", "KeyValue")
)
_SCOPE = SCOPE.encode()
_REPEATED_TAGS = b"\x0a\x12\x4a\x8a\x92\xca"
"""The first byte of the repeated fields (1, 2 and 9), with the tag in one byte or padded to more."""


def _parse_attribute(encoded: bytes) -> Pair:
    pair = _key_value(encoded)
    key, value = pair.key.decode("utf-8", "replace"), pair.value
    if text := value.string_value:
        return key, text.decode("utf-8", "replace")
    match value.WhichOneof("value"):
        case None:
            return key, None
        case "string_value":
            return key, ""
        case "bool_value" | "int_value" | "double_value" as kind:
            return key, getattr(value, kind)
    return key, NOT_A_SCALAR


_ENCODING = Encoding(_parse_attribute)


def decode_protobuf(body: bytes, arrived: int | None, keys: Keys | None = None) -> Batch:
    """Read an `ExportTraceServiceRequest` that came at the instant `arrived`, checking signatures against any `keys`.

    Raises `BadRequest` if the body as a whole cannot be read. A malformed receipt is only counted in the batch.
    """
    limit_fields(body, _REPEATED_TAGS)
    builder = BatchBuilder(_ENCODING, arrived, keys)
    try:
        resources = _request(body).resource_spans
        builder.expect(len(resources), "resources")
        for resource in resources:
            _read_resource(resource, builder)
    except DecodeError:
        raise BadRequest("the body is not an ExportTraceServiceRequest in protobuf, or is cut short") from None
    return builder.batch


def _read_resource(resource: Any, builder: BatchBuilder) -> None:
    service = None
    scopes = resource.scope_spans
    builder.expect(len(scopes), "scopes")
    for scope in scopes:
        if scope.scope.name != _SCOPE:
            builder.batch.skipped += len(scope.spans)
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
