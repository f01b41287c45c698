"""One agent span from OTLP/JSON."""

import base64
from typing import Any

import msgspec
from msgspec import Raw

from otel_deadline.spans import EVENT_NAMES, SpanView
from otel_deadline_processor.ingest.agent_spans import Finished, is_wanted
from otel_deadline_processor.ingest.json_forms import Message, whole_number


class _KeyValue(Message):
    key: str | None = None
    value: Raw = Raw(b"null")


class _Event(Message):
    name: str | None = None
    attributes: list[_KeyValue] | None = None


class _Status(Message):
    code: int | float | str | None = None
    message: str | None = None


class _Span(_Event):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | float | str | None = None
    end_time_unix_nano: int | float | str | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


_span = msgspec.json.Decoder(_Span).decode


def parse_json_span(encoded: Raw, scope: str) -> Finished | None:
    """None if the JSON is not a span."""
    try:
        span = _span(encoded)
        status = span.status or _Status()
        view = SpanView(
            span.name or "",
            scope,
            _attributes([pair for pair in span.attributes or () if is_wanted(pair.key or "")]),
            [(each.name, _attributes(each.attributes or [])) for each in span.events or () if each.name in EVENT_NAMES],
            status.code in (2, "2", "STATUS_CODE_ERROR"),
            status.message or "",
        )
        start, end = (whole_number(time or 0) or 0 for time in (span.start_time_unix_nano, span.end_time_unix_nano))
        return Finished(_id(span.trace_id), _id(span.span_id), _id(span.parent_span_id), start, end, view)
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        return None


def _id(text: str | None) -> bytes:
    """OTLP asks for hex. Protobuf's own JSON printer, with which people save spans too, writes base64."""
    return base64.b64decode(text) if text and text.endswith("=") else bytes.fromhex(text or "")


def _attributes(pairs: list[_KeyValue]) -> dict[str, object]:
    return {pair.key or "": _plain(msgspec.json.decode(pair.value)) for pair in pairs}


def _plain(value: Any) -> object:
    match value:
        case {"stringValue": str(text)} | {"bytesValue": str(text)}:
            return text
        case {"intValue": str(number)}:
            return whole_number(number)
        case {"intValue": int(found) | float(found)} | {"doubleValue": found} | {"boolValue": found}:
            return found
        case {"arrayValue": {"values": list(items)}}:
            return [_plain(item) for item in items]
        case {"kvlistValue": {"values": list(pairs)}}:
            return {str(pair.get("key")): _plain(pair.get("value")) for pair in pairs if isinstance(pair, dict)}
        case {"arrayValue": {}}:
            return []
        case {"kvlistValue": {}}:
            return {}
    return None
