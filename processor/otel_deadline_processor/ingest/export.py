"""An operation's receipts as OTLP/JSON that `replay` judges as the stage did.

A verdict also rests on what only the stage knows: when a receipt arrived, whether it was authentic, the terms that the
policy supplied, and how its workers and queues stood. These travel as *notes*, attributes that the network receivers
drop like any unknown one.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, Final

import msgspec

from otel_deadline.contract.reading import MalformedReceipt, read_attribute, read_instant
from otel_deadline.contract.receipt import Deployment, Receipt
from otel_deadline.contract.vocabulary import ATTRIBUTES, PREFIX, SCOPE, SECOND, TERMS
from otel_deadline.judge import TOOL_TIMEOUTS
from otel_deadline.judge.budget import RISK_AFTER
from otel_deadline_processor.answers import Answers, WorkerAnswer

NOTES: Final = PREFIX + "replay."

_ARRIVED = "replay.arrived"
_UNTRUSTED = "replay.untrusted"
_QUEUE_MOVED = "replay.queue.moved_at"
_WORKER = {
    "replay.worker.lost_since": "deadline",
    "replay.worker.behind": "margin",
    "replay.worker.lost_at": "deadline",
}
"""The fields of a `WorkerAnswer`, each with an attribute of the same type."""
_PINNED = {term: term for term in (*TERMS, "accept_within") if term != "deadline"}
"""Each term that a policy can give, and an attribute of the same type."""
_PINNED |= {"timeout": "margin", RISK_AFTER: "margin"}
_TOOL_TIMEOUT = f"replay.pinned.{TOOL_TIMEOUTS}."
"""Followed by a tool's name."""


def encode_json(
    operation_id: str,
    receipts: Iterable[Receipt],
    pinned: Mapping[str | None, Mapping[str, Any]] = MappingProxyType({}),
    answers: Answers | None = None,
) -> bytes:
    """Return an operation's receipts as one request on one line.

    `pinned` holds the policy's terms by handoff, and `answers` what the judge was told of workers and queues.
    """
    unwritten = dict(pinned)
    by_service: dict[tuple[str, Deployment | None], list[msgspec.Raw]] = {}
    for receipt in receipts:
        span = _span(operation_id, receipt, unwritten.pop(receipt.handoff, {}), answers)
        by_service.setdefault((receipt.service, receipt.deployment), []).append(msgspec.Raw(msgspec.json.encode(span)))
    resources = [
        {
            "resource": {"attributes": _resource(service, deployment)},
            "scopeSpans": [{"scope": {"name": SCOPE}, "spans": spans}],
        }
        for (service, deployment), spans in by_service.items()
    ]
    return msgspec.json.encode({"resourceSpans": resources}) + b"\n"


def _resource(service: str, deployment: Deployment | None) -> list[dict[str, object]]:
    keys = ("service.version", "deployment.environment.name", "service.instance.id")
    values = {"service.name": service} | {
        key: value for key, value in zip(keys, deployment or Deployment(), strict=True) if value
    }
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def read_notes(attributes: Mapping[str, object]) -> tuple[int | None, bool, dict[str, Any]]:
    """Return when the receipt arrived, whether it was authentic, and the terms pinned to its unit."""
    try:
        arrived = read_instant(attributes[_ARRIVED]) if _ARRIVED in attributes else None
    except ValueError as error:
        raise MalformedReceipt(f"{PREFIX}{_ARRIVED} {error}") from None
    terms = {
        term: read_attribute(like, attributes[note])
        for term, like in _PINNED.items()
        if (note := f"replay.pinned.{term}") in attributes
    }
    if tools := [note for note, value in attributes.items() if note.startswith(_TOOL_TIMEOUT) and value is not None]:
        terms[TOOL_TIMEOUTS] = {
            note.removeprefix(_TOOL_TIMEOUT): read_attribute("call.timeout", attributes[note]) for note in tools
        }
    return arrived, not attributes.get(_UNTRUSTED), {term: value for term, value in terms.items() if value is not None}


def read_answers(
    attributes: Mapping[str, object], operation_id: str, receipt: Receipt, into: dict[str, Answers]
) -> None:
    """Add to `into` what the receipt's notes say of its worker or its queue. Raises `MalformedReceipt`."""
    if "worker.id" in receipt.facts:
        lost_since, behind, lost_at = (read_attribute(like, attributes.get(note)) for note, like in _WORKER.items())
        if lost_since or behind:
            answer = WorkerAnswer(lost_since, behind or 0, lost_at)
            into.setdefault(operation_id, Answers()).workers[receipt.facts["worker.id"]] = answer
    elif receipt.handoff and (moved_at := read_attribute("deadline", attributes.get(_QUEUE_MOVED))):
        into.setdefault(operation_id, Answers()).queues[receipt.handoff] = moved_at


def _answer_notes(receipt: Receipt, answers: Answers) -> dict[str, dict[str, object]]:
    if answer := answers.workers.get(receipt.facts.get("worker.id", "")):
        fields = zip(_WORKER.items(), answer, strict=True)
        return {note: _any_value(ATTRIBUTES[like].kind, value) for (note, like), value in fields if value}
    if receipt.event == "delegated" and (moved_at := answers.queues.get(receipt.handoff or "")):
        return {_QUEUE_MOVED: _any_value("instant", moved_at)}
    return {}


def _span(operation_id: str, receipt: Receipt, pinned: Mapping[str, Any], answers: Answers | None) -> dict[str, object]:
    stated = {
        "operation.id": operation_id,
        "execution.id": receipt.execution,
        "sequence": receipt.sequence,
        "handoff.id": receipt.handoff,
        **receipt.facts,
    }
    values = {name: _any_value(ATTRIBUTES[name].kind, value) for name, value in stated.items() if value is not None}
    if receipt.arrived is not None:
        values[_ARRIVED] = _any_value("instant", receipt.arrived)
    if not receipt.trusted:
        values[_UNTRUSTED] = _any_value("flag", True)
    if answers:
        values |= _answer_notes(receipt, answers)
    for term, value in pinned.items():
        if term == TOOL_TIMEOUTS:
            values |= {_TOOL_TIMEOUT + tool: _any_value("seconds", timeout) for tool, timeout in value.items()}
        elif value is not None:
            values[f"replay.pinned.{term}"] = _any_value(ATTRIBUTES[_PINNED[term]].kind, value)
    return {
        "traceId": receipt.context[:16].hex(),
        "spanId": receipt.context[16:24].hex(),
        "parentSpanId": receipt.context[24:].hex(),
        "name": PREFIX + receipt.event,
        "kind": 1,
        "startTimeUnixNano": str(receipt.time),
        "endTimeUnixNano": str(receipt.time),
        "attributes": [{"key": PREFIX + name, "value": value} for name, value in values.items()],
    }


def _any_value(kind: str, value: Any) -> dict[str, object]:
    match kind:
        case "flag":
            return {"boolValue": value}
        case "count":
            return {"intValue": str(value)}
        case "seconds":
            return {"doubleValue": value / SECOND}
        case "instant":
            seconds, nanoseconds = divmod(value, SECOND)
            return {"stringValue": f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z"}
    return {"stringValue": value}
