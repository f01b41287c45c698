"""Spans as dicts, their OTLP, and the verdicts that `replay --read-spans` gives them."""

import io
import json
from contextlib import redirect_stdout

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue

from otel_deadline_processor.cli.replaying import replay_files

START = 1_790_000_000 * 10**9
MILLISECOND = 10**6


def from_recording(play, trace=1):
    """The finished spans of one play of tests/spans. Those with no parent get that of a request's span."""
    return [
        span["end"]
        | {"trace": trace, "id": _number(span["id"]), "parent": _number(span["parent"] or 7)}
        | {"times": [int(time) for time in span["times"]]}
        for span in play["spans"]
        if "end" in span
    ]


def _number(span_id):
    return int(span_id, 16) if isinstance(span_id, str) else span_id


def _json_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [_json_value(item) for item in value]}}
    kind = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}


def _json_pairs(attributes):
    return [{"key": key, "value": _json_value(value)} for key, value in attributes.items() if value is not None]


def as_json(spans):
    scopes = {}
    for span in spans:
        scopes.setdefault(span["scope"], []).append(
            {
                "traceId": f"{span['trace']:032x}",
                "spanId": f"{span['id']:016x}",
                "parentSpanId": f"{span['parent']:016x}" if span["parent"] else "",
                "name": span["name"],
                "startTimeUnixNano": str(span["times"][0]),
                "endTimeUnixNano": str(span["times"][1]),
                "attributes": _json_pairs(span["attributes"]),
                "events": [{"name": name, "attributes": _json_pairs(found)} for name, found in span["events"]],
                "status": {"code": 2, "message": span["status"]} if span["failed"] else {},
            }
        )
    resource = {"attributes": _json_pairs({"service.name": "agents"})}
    scope_spans = [{"scope": {"name": name}, "spans": some} for name, some in scopes.items()]
    return {"resourceSpans": [{"resource": resource, "scopeSpans": scope_spans}]}


def _value(value):
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=[_value(item) for item in value]))
    kind = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}[type(value)]
    return AnyValue(**{kind: value})


def _pairs(attributes):
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items() if value is not None]


def as_protobuf(spans):
    request, scopes = ExportTraceServiceRequest(), {}
    resource = request.resource_spans.add(resource={"attributes": _pairs({"service.name": "agents"})})
    for span in spans:
        if span["scope"] not in scopes:
            scopes[span["scope"]] = resource.scope_spans.add(scope={"name": span["scope"]})
        scopes[span["scope"]].spans.add(
            trace_id=span["trace"].to_bytes(16),
            span_id=span["id"].to_bytes(8),
            parent_span_id=span["parent"].to_bytes(8) if span["parent"] else b"",
            name=span["name"],
            start_time_unix_nano=span["times"][0],
            end_time_unix_nano=span["times"][1],
            attributes=_pairs(span["attributes"]),
            events=[{"name": name, "attributes": _pairs(found)} for name, found in span["events"]],
            status={"code": 2, "message": span["status"]} if span["failed"] else {},
        )
    return request.SerializeToString()


def replayed(spans, folder, now=2**62 - 1, **options):
    """The units, as `--json` prints them."""
    (folder / "spans.jsonl").write_text(json.dumps(as_json(spans)))
    with redirect_stdout(io.StringIO()) as printed:
        replay_files([str(folder / "spans.jsonl")], now, keys=None, as_json=True, read_spans=True, **options)
    return [json.loads(line) for line in printed.getvalue().splitlines()]


def rulings(units):
    return [" ".join([f"{unit['verdict']}/{unit['reason']}", *unit["findings"]]) for unit in units]
