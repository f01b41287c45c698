"""Requests as dicts in OTLP/JSON's shape, and their bytes by the stock encoders."""

import base64
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_deadline_processor.ingest import decode_json, decode_protobuf

OPERATION, EXECUTION, HANDOFF = "0a" * 16, "0b" * 8, "0c" * 8
TIME = 1_790_000_000_000_000_000
AT = "2026-09-21T14:13:20Z"
ARRIVED = TIME + 5
IDENTITY = {"operation.id": OPERATION, "execution.id": EXECUTION, "sequence": 0}


def pair(key, value):
    """A dict stands for an `AnyValue` as it is."""
    if not isinstance(value, dict):
        kind = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}[type(value)]
        value = {kind: str(value) if kind == "intValue" else value}
    return {"key": key, "value": value}


def span(event="started", attributes=None, time=TIME, **fields):
    attributes = IDENTITY | ({"task": "export"} if event == "started" else {}) | (attributes or {})
    return {
        "traceId": "11" * 16,
        "spanId": "22" * 8,
        "name": f"agent_run.{event}",
        "startTimeUnixNano": str(time),
        "endTimeUnixNano": str(time),
        "attributes": [pair(f"agent_run.{name}", value) for name, value in attributes.items() if value is not None],
    } | fields


def heartbeat(worker, time=TIME, **attributes):
    values = dict.fromkeys(IDENTITY) | {"worker.id": worker} | attributes
    return span("", values, time, name="otel_deadline.heartbeat")


def request(*spans, ordinary=(), service="agent"):
    scopes = [{"scope": {"name": "app"}, "spans": [*ordinary]}, {"scope": {"name": "otel_deadline"}, "spans": [*spans]}]
    resource = {"attributes": [pair("host.name", "box"), pair("service.name", service)]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]}


def as_json(request):
    return json.dumps(request).encode()


def as_protobuf(request):
    request = json.loads(as_json(request))
    for resource in request.get("resourceSpans", ()):
        for scope in resource["scopeSpans"]:
            for span in scope["spans"]:
                for field in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[field] = base64.b64encode(bytes.fromhex(span[field])).decode()
    return json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()


def through_json(request, keys=None):
    return decode_json(as_json(request), ARRIVED, keys)


def through_protobuf(request, keys=None):
    return decode_protobuf(as_protobuf(request), ARRIVED, keys)


def only(batch):
    assert not batch.refused
    [[receipt]] = batch.receipts.values()
    return receipt


def field(number, payload):
    """One length-delimited protobuf field, for bodies that the stock encoder would not write."""
    size, prefix = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + payload
