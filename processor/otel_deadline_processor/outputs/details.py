"""An operation as JSON: its units, the numbers behind their verdicts, and their history."""

from collections.abc import Mapping
from typing import Any

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import Call, Unit, Wait
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.engine.search import MOST_MATCHES, Calls, Match
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.repeats import streaks
from otel_deadline_processor.outputs.views import describe, describe_row, instant

_MOST_CALLS = 100


def describe_stage(stage: Stage, judged_at: int) -> dict[str, Any]:
    """The clock's fields, for an answer whose timers have reached `judged_at`."""
    return {
        "now": instant(stage.clock.now()),
        "judged_at": instant(judged_at),
        "holding": stage.holding,
        "awaiting_backlog": stage.awaiting_backlog,
        "store_down": stage.fault is not None,
    }


def describe_operation(operation: Operation, stage: Stage) -> dict[str, Any]:
    """The answer to `/api/operations/ID`."""
    units = operation.judgement.units.values()
    return {
        "operation_id": operation.id,
        **describe_stage(stage, operation.judged_at),
        "receipts": len(operation.receipts),
        "receipts_dropped": operation.state.dropped,
        "trace_url": stage.settings.trace_url,
        "units": [describe(operation.id, unit) for unit in units],
        "details": [_details(unit, operation.last_heard) for unit in units],
        **_calls(operation.calls),
        "resolutions": [
            {"at": instant(each.time), "note": each.facts.get("reason")}
            for each in operation.judgement.resolutions
            if each.sequence == 0
        ],
        "history": [
            {
                "handoff_id": transition.handoff or None,
                "at": instant(transition.at),
                "verdict": transition.verdict,
                "reason": transition.reason,
                "findings": transition.findings.split(),
            }
            for transition in operation.history
        ],
    }


def describe_matches(matches: list[Match]) -> dict[str, Any]:
    """The answer to `/api/search`."""
    listed = [describe_row(row) | {"matched_by": by} for by, row in matches[:MOST_MATCHES]]
    return {"matches": listed, "more": len(matches) > MOST_MATCHES}


def _calls(calls: Calls) -> dict[str, Any]:
    caller = None
    if calls.caller:
        unit = describe_row(calls.caller_row) if calls.caller_row else None
        caller = {"operation_id": calls.caller[0], "handoff_id": calls.caller[1], "unit": unit}
    callees = [describe_row(row) | {"called_from": handoff} for handoff, row in calls.callees]
    return {"caller": caller, "callees": callees, "more_callees": calls.more_callees}


def _details(unit: Unit, last_heard: Mapping[str, int]) -> dict[str, Any]:
    latest = {receipt.event: receipt for receipt in unit.receipts}
    stop = unit.ending.facts if unit.ending else {}
    traces = dict.fromkeys([receipt.context[:16] for receipt in unit.receipts])
    sender = latest["delegated"].context[:16] if "delegated" in latest else b""
    return {
        "handoff_id": unit.handoff_id,
        "explanation": unit.explain(),
        "accepted_at": instant(unit.accepted_at),
        "worker_service": unit.worker_service,
        "rejected_because": latest["rejected"].facts.get("reason") if "rejected" in latest else None,
        "last_movement": instant(unit.last_movement),
        "progress": _progress(unit) if "progress" in latest else None,
        "loops_unseen": _loops_unseen(unit, latest),
        "open_call": _open_call(unit),
        "calls": list(map(_call, unit.calls[-_MOST_CALLS:])),
        "worker": _worker(unit, last_heard),
        "waits": list(map(_wait, unit.waits)),
        "stopped_at": instant(unit.stopped_at),
        "stop_cause": unit.stop_cause,
        "stop_condition": stop.get("stop.condition"),
        "stop_error": stop.get("stop.error"),
        "steps": stop.get("steps.count"),
        "check": _check(latest["outcome_checked"]) if "outcome_checked" in latest else None,
        "work_left": None if unit.work_left is None else unit.work_left / SECOND,
        "margin": unit.margin / SECOND,
        "terms": {name: _term(value) for name, value in unit.terms.items() if name != "deadline" and value is not None},
        "trace_ids": [trace.hex() for trace in traces if any(trace)],
        "sender_trace_id": sender.hex() if any(sender) else None,
    }


def _loops_unseen(unit: Unit, latest: Mapping[str, Receipt]) -> bool:
    """The SDK says so on each report. The stage, reading finished spans, says so on the unit's first receipt."""
    flagged = (latest[event] for event in ("started", "delegated", "progress") if event in latest)
    looped = unit.reason == "looping" or "looped" in unit.findings
    return not looped and any(receipt.facts.get("loops.unseen") for receipt in flagged)


def _term(value: object) -> object:
    """A term as JSON. Every number among the terms is a duration, which is shown in seconds."""
    if isinstance(value, dict):
        return {name: _term(each) for name, each in value.items()}
    return value / SECOND if type(value) is int else value


def _progress(unit: Unit) -> dict[str, Any]:
    reports = [receipt for receipt in unit.receipts if receipt.event == "progress"]
    changes = [receipt.time for receipt in reports if receipt.facts["progress.changed"]]
    every = list(streaks(unit.receipts))
    streak = every[-1] if every and every[-1].unbroken else None
    return {
        "changes": len(changes),
        "repeats": sum(each.size for each in every),
        "in_a_row": streak.size if streak else 0,
        "tool": streak.tool if streak else None,
        "last_change": instant(changes[-1]) if changes else None,
    }


def _open_call(unit: Unit) -> dict[str, Any] | None:
    """The innermost call that is open, with the innermost function that any open one reported."""
    calls = [call for call in reversed(unit.calls) if call.ended_at is None]
    if not calls:
        return None
    function = next((call.function for call in calls if call.function), None)
    call = next((call for call in calls if call.kind), calls[0])
    return _call(call._replace(function=call.function or function))


def _call(call: Call) -> dict[str, Any]:
    return {
        "kind": call.kind,
        "name": call.name,
        "function": call.function,
        "began_at": instant(call.began_at),
        "ended_at": instant(call.ended_at),
        "timeout": None if call.timeout is None else call.timeout / SECOND,
    }


def _worker(unit: Unit, last_heard: Mapping[str, int]) -> dict[str, Any] | None:
    if unit.worker_id is None:
        return None
    heard = unit.lost_since or last_heard.get(unit.worker_id)
    return {"worker_id": unit.worker_id, "last_heard": instant(heard), "lost": unit.lost_since is not None}


def _wait(wait: Wait) -> dict[str, Any]:
    return wait._asdict() | {name: instant(getattr(wait, name)) for name in ("until", "opened_at", "closed_at")}


def _check(receipt: Receipt) -> dict[str, Any]:
    return {
        "at": instant(receipt.time),
        "verified": receipt.facts["outcome.verified"],
        "source": receipt.facts["outcome.source"],
        "reason": receipt.facts.get("reason"),
    }
