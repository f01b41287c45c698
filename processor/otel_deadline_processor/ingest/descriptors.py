"""OTLP's messages, cut down to the fields that the stage reads. `from_protobuf` says why."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool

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
    "AgentSpan": {
        1: "bytes trace_id",
        2: "bytes span_id",
        4: "bytes parent_span_id",
        5: "bytes name",
        7: "fixed64 start",
        8: "fixed64 end",
        9: "repeated bytes attributes",
        11: "repeated Event events",
        15: "bytes status",
    },
    "Event": {2: "bytes name", 3: "repeated bytes attributes"},
    "Status": {2: "bytes message", 3: "int64 code"},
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


CLASSES = _message_classes()
