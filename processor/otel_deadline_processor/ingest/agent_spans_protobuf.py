"""One agent span from OTLP's binary encoding."""

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from otel_deadline.spans import EVENT_NAMES, SpanView
from otel_deadline_processor.ingest.agent_spans import Attributes, Finished, is_wanted
from otel_deadline_processor.ingest.descriptors import CLASSES

_span, _key_value = CLASSES["AgentSpan"].FromString, CLASSES["KeyValue"].FromString
_ERROR = 2


class ProtobufSpans:
    def __init__(self) -> None:
        self._attributes = Attributes(_attribute)

    def parse(self, encoded: bytes, scope: str) -> Finished | None:
        """None if the bytes are not a span."""
        try:
            span = _span(encoded)
            events = _events(span.events) if span.events else ()
            attributes = self._attributes.read(span.attributes[:])
            failed, description = _status(encoded_status) if (encoded_status := span.status) else (False, "")
        except DecodeError:
            return None
        view = SpanView(span.name.decode("utf-8", "replace"), scope, attributes, events, failed, description)
        return Finished(span.trace_id, span.span_id, span.parent_span_id, span.start, span.end, view)


def _events(events: Iterable[Any]) -> list[tuple[str, dict[str, object]]]:
    return [
        (name, dict(_attribute(each, every=True) for each in event.attributes))
        for event in events
        if (name := _text(event.name)) in EVENT_NAMES
    ]


def _status(encoded: bytes) -> tuple[bool, str]:
    status = CLASSES["Status"].FromString(encoded)
    return status.code == _ERROR, _text(status.message)


def _text(value: bytes) -> str:
    return value.decode("utf-8", "replace")


def _attribute(encoded: bytes, every: bool = False) -> tuple[str, object]:
    pair = _key_value(encoded)
    key = pair.key.decode("utf-8", "replace")
    if not (every or is_wanted(key)):
        return "", None
    if text := pair.value.string_value:
        return key, text.decode("utf-8", "replace")
    return key, _plain(KeyValue.FromString(encoded).value)


def _plain(value: Any) -> object:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _plain(pair.value) for pair in value.kvlist_value.values}
        case kind:
            return getattr(value, kind)
