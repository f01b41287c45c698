"""The spool's format: a line of JSON for the writer's resource, then one for each receipt."""

import json
import math
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as _quoted
from typing import NamedTuple

from otel_deadline._export.record import Record, encodable, shareable

SUFFIX = ".v1.jsonl"
"""The version is in the file's name, so that a release leaves alone what a later one wrote."""

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_ID_LIMIT = 1 << 64
_INT_LIMIT = 1 << 63


class Contents(NamedTuple):
    resource: dict[str, str]
    records: list[Record]
    damaged: int


def header(resource: Mapping[str, str]) -> bytes:
    return (_to_json({"resource": resource}) + "\n").encode()


def line(record: Record) -> bytes:
    """The record as `json.dumps` would write it, in half the time. Event and attribute names need no escaping."""
    event, time, trace_id, span_id, parent_id, link, attributes = record
    pairs = []
    for name, value in attributes.items():
        if type(value) is str:
            value = _quoted(value)
        elif type(value) is bool:
            value = "true" if value else "false"
        elif not (type(value) is int or (type(value) is float and math.isfinite(value))):
            value = _to_json(value)
        pairs.append(f'"{name}":{value}')
    linked = f"[{link[0]},{link[1]}]" if link else "null"
    return f'["{event}",{time},{trace_id},{span_id},{parent_id},{linked},{{{",".join(pairs)}}}]\n'.encode()


def count(data: bytes) -> int:
    """The receipts in a segment, without reading them."""
    return max(data.count(b"\n") - 1, 0)


def read(data: bytes) -> Contents:
    """Every receipt that is whole. A damaged line costs only itself, and progress that was replaced is left out."""
    resource: dict[str, str] = {}
    records: dict[object, Record] = {}
    damaged = 0
    lines = data.decode("utf-8-sig", "replace").split("\n")
    for number, text in enumerate(lines, 1):
        try:
            value = json.loads(text)
            if isinstance(value, dict):
                resource = shareable(value["resource"])
            else:
                record = _record(Record(*value))
                records[_identity(record) if record.event == "progress" else number] = record
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            # An unfinished last line is not counted: its writer died in the call, or kept that receipt in memory.
            damaged += number < len(lines) and bool(text.strip())
    return Contents(resource, list(records.values()), damaged)


def _identity(record: Record) -> tuple[object, ...]:
    get = record.attributes.get
    return get("operation.id"), get("execution.id"), get("sequence")


def _record(record: Record) -> Record:
    """Refuses whatever OTLP cannot carry, which would fail the whole batch."""
    event, time, trace_id, span_id, parent_id, link, attributes = record
    link_trace_id, link_span_id = (0, 0) if link is None else link
    # `|` takes only integers, and is negative or too wide if any operand is.
    if not 0 <= time | span_id | parent_id | link_span_id | (trace_id | link_trace_id) >> 64 < _ID_LIMIT:
        raise ValueError("an ID or the time is out of range")
    if bool in map(type, (time, trace_id, span_id, parent_id, link_trace_id, link_span_id)):
        raise TypeError("an ID or the time is not a number")
    if not (event + "".join(attributes)).isascii():
        raise ValueError("a name is not ASCII")
    for name, value in attributes.items():
        if isinstance(value, str):
            if not value.isascii():
                attributes[name] = encodable(value)
        elif not isinstance(value, float) and not -_INT_LIMIT <= value < _INT_LIMIT:
            raise ValueError("a count is out of range")
    return record if link is None else record._replace(link=(link_trace_id, link_span_id))
