"""OTLP/JSON, read by msgspec into structures cut down to what a receipt needs. Whatever is `Raw` goes unparsed."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

import msgspec
from msgspec import Raw, Struct

from otel_deadline._contract.vocabulary import SCOPE
from otel_deadline_processor.otlp.batch import MAX_ATTRIBUTES, BadRequest, Batch
from otel_deadline_processor.otlp.export import NOTES
from otel_deadline_processor.otlp.keys import Keys
from otel_deadline_processor.otlp.spans import NOT_A_SCALAR, Encoding, Pair, Reader, Span


class _Message(Struct, rename="camel", gc=False):
    """In protobuf's JSON, any field may be left out or null, and unknown ones are ignored."""


class _AnyValue(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | str | None = None
    double_value: float | str | None = None
    array_value: _Message | None = None
    kvlist_value: _Message | None = None
    bytes_value: str | None = None


class _Key(_Message):
    key: str | None = None


class _KeyValue(_Key):
    value: _AnyValue | None = None


class _Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | float | str | None = None
    attributes: list[Raw] | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None


class _Resource(_Message):
    attributes: list[Raw] | None = None


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Message):
    resource_spans: list[_ResourceSpans] | None = None


_request = msgspec.json.Decoder(_Request).decode
_span = msgspec.json.Decoder(_Span).decode
_key_value = msgspec.json.Decoder(_KeyValue).decode
_key = msgspec.json.Decoder(_Key).decode

_ESCAPES = re.compile(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.I)
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?")


def decode_json(body: bytes, arrived: int | None, keys: Keys | None = None) -> Batch:
    """Read an `ExportTraceServiceRequest` from the network."""
    return _decode(body, Reader(_ENCODING, arrived, keys), noted=False)


def decode_saved(body: bytes, keys: Keys | None = None) -> Batch:
    """Read a request from the operator's own file, believing the notes that `encode_json` leaves."""
    return _decode(body, Reader(_ENCODING, None, keys, saved=True), noted=NOTES.encode() in body)


def _decode(body: bytes, reader: Reader, *, noted: bool) -> Batch:
    resources = _parse_request(body).resource_spans or []
    reader.expect(len(resources), "resources")
    for resource in resources:
        service = None
        reader.expect(len(resource.scope_spans or ()), "scopes")
        for scope in resource.scope_spans or ():
            spans = scope.spans or []
            if scope.scope is None or scope.scope.name != SCOPE:
                reader.batch.skipped += len(spans)
                continue
            reader.expect(len(spans), "receipts")
            if service is None:
                service = _ENCODING.service(_encoded(resource.resource and resource.resource.attributes))
            reader.take(_parse_spans(spans, reader.batch.refused), service, noted=noted)
    return reader.batch


def _parse_request(body: bytes) -> _Request:
    try:
        try:
            return _request(body)
        except msgspec.DecodeError:
            # A JavaScript SDK that cuts a prompt in the middle of an emoji sends half a surrogate pair, which msgspec
            # will not even skip. The receipts beside it must not be lost for that.
            return _request(_ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], body))
    except msgspec.ValidationError as error:
        raise BadRequest(f"the JSON is not an ExportTraceServiceRequest: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise BadRequest("the JSON is nested too deeply") from None


def _parse_spans(spans: list[Raw], refused: Counter[str]) -> Iterator[Span]:
    for encoded in spans:
        try:
            span = _span(encoded)
        except (ValueError, RecursionError):
            refused["the span is not an OTLP/JSON span: a field has the wrong type"] += 1
            continue
        time = _integer(span.start_time_unix_nano or 0)
        if time is None or time < 0:
            refused["the span's startTimeUnixNano must be a whole number, not negative"] += 1
            continue
        try:
            context = bytes.fromhex(f"{span.trace_id}{span.span_id}{span.parent_span_id or ''}")
        except ValueError:
            context = b""
        yield span.name or "", time, _encoded(span.attributes), context


def _encoded(attributes: list[Raw] | None) -> list[bytes]:
    return list(map(bytes, attributes[: MAX_ATTRIBUTES + 1])) if attributes else []


def _parse_attribute(encoded: bytes) -> Pair:
    try:
        pair = _key_value(encoded)
    except (ValueError, RecursionError):
        try:
            return _key(encoded).key or "", NOT_A_SCALAR
        except (ValueError, RecursionError):
            return "", None
    return pair.key or "", pair.value and _scalar(pair.value)


def _scalar(value: _AnyValue) -> object:
    if value.string_value is not None:
        return value.string_value
    if value.bool_value is not None:
        return value.bool_value
    if value.int_value is not None:
        number = _integer(value.int_value)
        return NOT_A_SCALAR if number is None else number
    if value.double_value is not None:
        try:
            return float(value.double_value)
        except ValueError:
            return NOT_A_SCALAR
    return None if value == _AnyValue() else NOT_A_SCALAR


def _integer(value: int | float | str) -> int | None:
    """A 64-bit integer comes as a number or a string, and either may have a point or an exponent."""
    number: int | float | Decimal
    if not isinstance(value, str):
        number = value
    elif value.isdecimal() and len(value) <= 20:
        number = int(value)
    elif _NUMBER.fullmatch(value):
        number = Decimal(value)
    else:
        return None
    return int(number) if -(2**63) <= number < 2**64 and number == int(number) else None


_ENCODING = Encoding(_parse_attribute)
