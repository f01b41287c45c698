"""A run leaves to wait for a person, and another process resumes it under the same deadline.

Start `otel-deadline serve`. `python approval.py case.json` ends `waiting`; the same command again ends `complete`.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od


def ask(case: Path) -> None:
    with od.run("refund", timeout=timedelta(days=2), estimate=30, expect="refund-record") as run:
        ticket = run.pause("large-refund", owner="finance", until=timedelta(hours=4), resume_ref=case)
        case.write_text(json.dumps({"ticket": ticket, "refunded": False}))
    print(f"Operation {run.operation_id}: waiting for finance")


def approve(case: Path) -> None:
    record = json.loads(case.read_text())
    with od.resume(record["ticket"]) as run:
        with run.effect("refund", idempotent=True):
            case.write_text(json.dumps(record | {"refunded": True}))
        run.verify(lambda: json.loads(case.read_text())["refunded"], source="destination")
    print(f"Operation {run.operation_id}: refunded")


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    case = Path(sys.argv[1] if sys.argv[1:] else "case.json")
    if case.exists():
        approve(case)
    else:
        ask(case)
