"""Operations for a real stage, written as in the judge's cases, with second 0 a while ago."""

import json
import time

from otel_deadline.contract.vocabulary import ATTRIBUTES, SECOND
from otel_deadline_processor.ingest import encode_json
from tests.judge.cases import ORIGIN, hex_id, receipts_of
from tests.servers import until

TRACE_URL = "http://traces.invalid/trace/{trace_id}"
HOSTILE = '"><script>alert(1)</script>\x1b[2J\u202e[bold]{{7*7}}\n&x=1 日本語'
SPELLED_OUT = r'"><script>alert(1)</script>\x1b[2J\u202e[bold]{{7*7}}\n&x=1 日本語'

CHECKED = {"event": "outcome_checked", "outcome.verified": True, "outcome.source": "destination"}
FINISHED = {"event": "stopped", "stop.cause": "natural_finish"}

VERIFIED = [
    {"at": 0, "event": "started", "task": "fine", "deadline": 5000},
    {"at": 5, **CHECKED},
    {"at": 6, **FINISHED},
]
AT_RISK = [{"at": 0, "event": "started", "task": "slow", "deadline": 3000, "estimate": 9000, "margin": 15}]
HANDED_OFF = """
- {at: 0, event: started, task: report, deadline: 2000, estimate: 300, outcome.expected: none}
- {at: 5, event: delegated, handoff: good, task: fetch, estimate: 30}
- {at: 15, event: accepted, handoff: good}
- {at: 20, event: progress, handoff: good, progress.changed: true}
- {at: 25, event: waiting, handoff: good, wait.id: w, wait.kind: dependency, wait.name: build}
- {at: 45, event: resumed, handoff: good, wait.id: w}
- {at: 50, event: outcome_checked, handoff: good, outcome.verified: true, outcome.source: destination}
- {at: 52, event: stopped, handoff: good, stop.cause: natural_finish}
- {at: 55, event: delegated, handoff: dead, task: charge, estimate: 30, stall_after: 20}
- {at: 56, event: stopped, stop.cause: natural_finish}
- {at: 60, event: accepted, handoff: dead}
- {at: 62, event: effect, handoff: dead, effect.key: abcdef0123456789, effect.state: started}
"""
LABELLED = [
    {"at": 0, "event": "started", "task": HOSTILE, "outcome.expected": HOSTILE, "policy.version": HOSTILE},
    {"at": 1, "event": "delegated", "handoff": "h", "task": "W" * 128},
    {"at": 2, "event": "rejected", "handoff": "h", "reason": HOSTILE},
    {"at": 3, **CHECKED, "outcome.verified": False, "reason": HOSTILE},
    {"at": 4, "event": "waiting", "wait.id": "w", "wait.kind": "approval", "wait.name": HOSTILE, "wait.owner": HOSTILE},
]


def fan_out(handoffs, orphan):
    """All are verified but the one with the number `orphan`."""
    steps = [{"at": 0, "event": "started", "task": "batch", "deadline": 5000, "estimate": 100}]
    for n in range(handoffs):
        at, unit = n * 60 / handoffs, {"handoff": f"h{n}"}
        steps.append({"at": at, "event": "delegated", "task": f"part-{n}", "accept_within": 10, **unit})
        if n != orphan:
            steps.append({"at": at + 5, "event": "accepted", **unit})
            steps += [{"at": at + 20, **CHECKED, **unit}, {"at": at + 21, **FINISHED, **unit}]
    return steps


def trace_of(execution):
    return hex_id(execution) * 2


def send(stage, name, steps, *, ago=100, service="agents", progress=0):
    """Return the operation's ID, once it is judged. `progress` adds that many reports to the run's first execution."""
    shift = time.time_ns() - ago * SECOND - ORIGIN
    receipts = receipts_of(steps)
    first = receipts[0]
    receipts += [
        first._replace(time=first.time + n * 500_000, sequence=n, event="progress", facts={"progress.changed": True})
        for n in range(1, progress + 1)
    ]
    moved = [
        each._replace(
            time=each.time + shift,
            facts={k: v + shift if ATTRIBUTES[k].kind == "instant" else v for k, v in each.facts.items()},
            service=service,
            context=bytes.fromhex(each.execution * 3),
        )
        for each in receipts
    ]
    operation_id = hex_id(name, 32)
    for start in range(0, len(moved), 20_000):
        reply = stage.post(json.loads(encode_json(operation_id, moved[start : start + 20_000])))
        assert (reply.status, reply.json().get("partialSuccess") or {}) == (200, {}), reply
    until(lambda: stage.get(f"/api/operations/{operation_id}").json().get("receipts") == len(moved), pause=0.2)
    return operation_id


def populate(stage):
    return {
        "fine": send(stage, "fine", VERIFIED),
        "old": send(stage, "old", VERIFIED, ago=4000, service="archive"),
        "slow": send(stage, "slow", AT_RISK),
        "report": send(stage, "report", HANDED_OFF),
        "hostile": send(stage, "hostile", LABELLED, service=HOSTILE),
    }
