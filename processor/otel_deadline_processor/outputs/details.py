"""An operation as JSON: its units, the numbers behind their verdicts, and their history."""

from typing import Any

from otel_deadline._contract.vocabulary import SECOND
from otel_deadline._judge import Unit
from otel_deadline_processor.outputs.views import describe, instant
from otel_deadline_processor.reader import Operation


def describe_operation(operation: Operation) -> dict[str, Any]:
    units = operation.judgement.units.values()
    return {
        "operation_id": operation.id,
        "judged_at": instant(operation.judged_at),
        "receipts": len(operation.receipts),
        "receipts_dropped": operation.state.dropped,
        "units": [describe(operation.id, unit) for unit in units],
        "details": list(map(_details, units)),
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


def _details(unit: Unit) -> dict[str, Any]:
    return {
        "handoff_id": unit.handoff_id,
        "explanation": unit.explain(),
        "accepted_at": instant(unit.accepted_at),
        "last_movement": instant(unit.last_movement),
        "stopped_at": instant(unit.stopped_at),
        "stop_cause": unit.stop_cause,
        "work_left": None if unit.work_left is None else unit.work_left / SECOND,
        "margin": unit.margin / SECOND,
        "trace_ids": list(dict.fromkeys(each.context[:16].hex() for each in unit.receipts if any(each.context[:16]))),
    }
