"""OTLP/JSON, read by msgspec into structures cut down to what a receipt needs. Whatever is `Raw` goes unparsed.

protobuf's own JSON parser does not serve: it reads OTLP's hex IDs as base64, and refuses a whole request for one bad
value. `benchmarks/decoding.py` shows how much slower it is.
"""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Raw

from otel_deadline.contract.vocabulary import SCOPE
from otel_deadline_processor.ingest.agent_spans import SpanReader
from otel_deadline_processor.ingest.agent_spans_json import parse_json_span
from otel_deadline_processor.ingest.batch import MAX_ATTRIBUTES, MAX_RECEIPTS, BadRequest, Batch, NotJson, limit_fields
from otel_deadline_processor.ingest.json_forms import Message, whole_number
from otel_deadline_processor.ingest.keys import Keys
from otel_deadline_processor.ingest.spans import NOT_A_SCALAR, BatchBuilder, Encoding, Pair, Service, Span

_T = TypeVar("_T")


class _AnyValue(Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | str | None = None
    double_value: float | str | None = None
    array_value: Message | None = None
    kvlist_value: Message | None = None
    bytes_value: str | None = None


class _Key(Message):
    key: str | None = None


class _KeyValue(_Key):
    value: _AnyValue | None = None


class _Span(Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | float | str | None = None
    attributes: list[Raw] | None = None


class _Scope(Message):
    name: str | None = None


class _ScopeSpans(Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None


class _Resource(Message):
    attributes: list[Raw] | None = None


class _ResourceSpans(Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(Message):
    resource_spans: list[_ResourceSpans] | None = None


class _SavedRequest(_Request):
    """One file exporter may serve the pipelines of every signal."""

    resource_metrics: list[Message] | None = None
    resource_logs: list[Message] | None = None
    resource_profiles: list[Message] | None = None


_saved_requests = msgspec.json.Decoder(_SavedRequest | list[_SavedRequest]).decode_lines
_request = msgspec.json.Decoder(_Request).decode
_span = msgspec.json.Decoder(_Span).decode
_key_value = msgspec.json.Decoder(_KeyValue).decode
_key = msgspec.json.Decoder(_Key).decode

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_EMPTY = re.compile(rb"[\s\[\]{},]*")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"\\u(?:%b(?!\\u%b)|(?<!\\u%b\\u)%b)" % (_HIGH, _LOW, _HIGH, _LOW))


def decode_json(body: bytes, arrived: int | None, keys: Keys | None = None, span_secret: bytes | None = None) -> Batch:
    """Read an `ExportTraceServiceRequest` that came at the instant `arrived`, checking signatures against any `keys`.

    With a `span_secret` for their digests, agent spans are read too.
    Raises `BadRequest` if the body as a whole cannot be read. A malformed receipt is only counted in the batch.
    """
    limit_fields(body, b",")
    request = _parse(_request, body.removeprefix(codecs.BOM_UTF8))
    return _read(request.resource_spans or [], BatchBuilder(_ENCODING, arrived, keys), span_secret)


def decode_saved(body: bytes, keys: Keys | None = None, span_secret: bytes | None = None) -> Batch:
    """Read requests, or arrays of them, from a file, with the notes of `encode_json`. Raises `BadRequest`."""
    resources = []
    for value in _parse(_saved_requests, body):
        for request in value if isinstance(value, list) else [value]:
            if request == _SavedRequest() and not _EMPTY.fullmatch(body):
                raise BadRequest("the JSON is not an OTLP request: it has no resourceSpans")
            resources += request.resource_spans or []
    return _read(resources, BatchBuilder(_ENCODING, None, keys, saved=True), span_secret, saved=True)


def _read(
    resources: list[_ResourceSpans], builder: BatchBuilder, secret: bytes | None, *, saved: bool = False
) -> Batch:
    reader = SpanReader(secret, parse_json_span, builder.batch, saved=saved) if secret else None
    builder.expect(len(resources), "resources")
    for resource in resources:
        service = None
        builder.expect(len(resource.scope_spans or ()), "scopes")
        for scope in resource.scope_spans or ():
            spans = scope.spans or []
            if scope.scope is None or scope.scope.name != SCOPE:
                builder.batch.skipped += len(spans)
                if reader:
                    service = service or _service(resource)
                    reader.take(spans, (scope.scope and scope.scope.name) or "", service)
                continue
            builder.expect(len(spans), "receipts")
            service = service or _service(resource)
            builder.take(_parse_spans(spans, builder.batch.refused), service)
    if reader:
        reader.finish()
    return builder.batch


def _service(resource: _ResourceSpans) -> Service:
    return _ENCODING.service(_encoded(resource.resource.attributes) if resource.resource else [])


def _parse(decode: Callable[[bytes], _T], body: bytes) -> _T:
    try:
        try:
            return decode(body)
        except msgspec.DecodeError:
            if not _SURROGATE.search(body):
                raise
        return decode(_mend_surrogates(body))
    except msgspec.ValidationError as error:
        raise BadRequest(f"the JSON is not an OTLP request: {error}") from None
    except msgspec.DecodeError as error:
        cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        raise NotJson(cause, int(offset[:-1]) if offset else len(body)) from None
    except UnicodeDecodeError:
        raise BadRequest("the JSON is not in UTF-8") from None
    except RecursionError:
        raise BadRequest("the JSON is nested too deeply") from None


def _mend_surrogates(body: bytes) -> bytes:
    """Replace each half of a surrogate pair that stands alone, which msgspec will not even skip.

    A JavaScript SDK sends one when it cuts a prompt in the middle of an emoji, and the receipts beside it must not be
    lost for that. Escaped backslashes are put aside meanwhile, as bytes that UTF-8 never uses.
    """
    mended = _LONE_SURROGATE.sub(rb"\\ufffd", body.replace(rb"\\", b"\xfe\xff"), count=MAX_RECEIPTS)
    return mended.replace(b"\xfe\xff", rb"\\")


def _parse_spans(spans: list[Raw], refused: Counter[str]) -> Iterator[Span]:
    for encoded in spans:
        try:
            span = _span(encoded)
        except _UNREADABLE:
            refused["the span is not an OTLP/JSON span: a field has the wrong type"] += 1
            continue
        time = whole_number(span.start_time_unix_nano or 0)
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
    except _UNREADABLE:
        try:
            return _key(encoded).key or "", NOT_A_SCALAR
        except _UNREADABLE:
            return "", None
    return pair.key or "", pair.value and _scalar(pair.value)


def _scalar(value: _AnyValue) -> object:
    if value.string_value is not None:
        return value.string_value
    if value.bool_value is not None:
        return value.bool_value
    if value.int_value is not None:
        number = whole_number(value.int_value)
        return NOT_A_SCALAR if number is None else number
    if value.double_value is not None:
        try:
            return float(value.double_value)
        except ValueError:
            return NOT_A_SCALAR
    return None if value == _AnyValue() else NOT_A_SCALAR


_ENCODING = Encoding(_parse_attribute)
