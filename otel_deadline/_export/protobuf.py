"""The OTLP messages, for both protocols.

The stock encoder needs a `ReadableSpan` for each receipt, and takes several times as much of the host's CPU: see
"Encoding a receipt" in benchmarks/sender.py. A test checks that both give the same bytes.
"""

from collections.abc import Sequence

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags

from otel_deadline._export.record import Record, span_name
from otel_deadline._export.report import Report
from otel_deadline.contract.vocabulary import PREFIX, SCOPE

_INTERNAL = Span.SPAN_KIND_INTERNAL
_LOCAL = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def encode(resource: dict[str, str], records: Sequence[Record]) -> bytes:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    for name, text in resource.items():
        group.resource.attributes.add(key=name).value.string_value = text
    scope = group.scope_spans.add()
    scope.scope.name = SCOPE
    for event, time, trace_id, span_id, parent_id, link, attributes in records:
        span = scope.spans.add(
            trace_id=trace_id.to_bytes(16),
            span_id=span_id.to_bytes(8),
            parent_span_id=parent_id.to_bytes(8) if parent_id else b"",
            name=span_name(event),
            kind=_INTERNAL,
            start_time_unix_nano=time,
            end_time_unix_nano=time,
            flags=_LOCAL,
        )
        span.status.SetInParent()
        add = span.attributes.add
        for name, value in attributes.items():
            setattr(add(key=PREFIX + name).value, _FIELDS[type(value)], value)
        if link:
            span.links.add(trace_id=link[0].to_bytes(16), span_id=link[1].to_bytes(8), flags=_REMOTE)
    return request.SerializeToString()


def read_response(body: bytes, report: Report) -> bool:
    """Whether `body` is an OTLP response. Receipts that it rejects are logged, since OTLP forbids retrying them."""
    try:
        answer = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError:
        return False
    if answer.rejected_spans:
        report.once("The destination rejected %d receipts: %.300r", answer.rejected_spans, answer.error_message)
    return True
