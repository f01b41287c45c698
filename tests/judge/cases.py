"""The scenarios in data/*.yaml, for any test that wants receipts with known verdicts.

A scenario has `receipts` and what to `expect` at given instants. All times are seconds from `ORIGIN`.

In a receipt, `handoff` names the unit (absent: the run) and `by` the execution (absent: the unit's own, or its
sender's). `lost` uses up a sequence number and sends nothing. A unit's task is its own unless `task` is given.
`arrived` and `trusted` are what a stage would add. Any other key is an attribute, less its prefix.

In an expectation, `is` is "verdict/reason", and findings that are not listed must be absent. `says` is the
explanation. `lost` gives the processes that have been given up, each with when it was last heard from; `behind` how
slow their clocks are; and `queue_moved` when another operation's handoff was last taken from the same queue.
"""

import hashlib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import yaml

from otel_deadline.contract.reading import read_receipt
from otel_deadline.contract.vocabulary import ATTRIBUTES, SECOND
from otel_deadline.judge import WorkerStatus

ORIGIN = 1_790_000_000 * SECOND
_NOTATION = {"at", "event", "handoff", "by", "lost", "arrived", "trusted"}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def at(seconds):
    return ORIGIN + round(seconds * 1000) * 1_000_000


def hex_id(name, digits=16):
    return None if name is None else hashlib.sha256(str(name).encode()).hexdigest()[:digits]


def _on_the_wire(name, value):
    kind = ATTRIBUTES[name].kind
    if kind == "instant":
        return datetime.fromtimestamp(ORIGIN // SECOND + value, UTC).isoformat()
    return hex_id(value) if kind == "id16" else value


def _numbered(steps):
    written = Counter()
    for step in steps:
        event, handoff = step["event"], step.get("handoff")
        unit = step.get("handoff.parent_id") if event in ("delegated", "cancel_requested") else handoff
        writer = step.get("by", unit or "run")
        attributes = {"operation.id": "0" * 31 + "1", "execution.id": hex_id(writer), "sequence": written[writer]}
        written[writer] += 1
        if handoff:
            attributes["handoff.id"] = hex_id(handoff)
        if event in ("started", "delegated"):
            attributes["task"] = f"task-{handoff or 'run'}"
        attributes |= {name: _on_the_wire(name, value) for name, value in step.items() if name not in _NOTATION}
        if not step.get("lost"):
            yield step, attributes


def parse(text):
    return yaml.load(text, _Loader)


def receipts_of(steps):
    """Receipts as the judge takes them, from a list of steps or its YAML."""
    return [
        read_receipt(step["event"], at(step["at"]), attributes)[1]._replace(
            service="cases",
            arrived=at(step["arrived"]) if "arrived" in step else None,
            trusted=step.get("trusted", True),
        )
        for step, attributes in _numbered(parse(steps) if isinstance(steps, str) else steps)
    ]


class Told(NamedTuple):
    """The surroundings that an expectation states."""

    lost: dict
    behind: dict
    queue_moved: int | None

    def worker(self, worker_id):
        for name in {*self.lost, *self.behind}:
            if hex_id(name) == worker_id:
                return WorkerStatus(
                    at(self.lost[name]) if name in self.lost else None, self.behind.get(name, 0) * SECOND
                )
        return None

    def queue_moved_at(self, handoff_id, task, delegated_at):
        return None if self.queue_moved is None else at(self.queue_moved)


class Case(NamedTuple):
    """One expectation of one scenario."""

    name: str
    steps: list
    now: int
    handoff_id: str | None
    verdict: str
    reason: str
    findings: list
    """Sorted."""
    says: str | None
    surroundings: Told

    @property
    def needs_stage(self):
        """It depends on arrival times or authentication, which a file of spans does not hold."""
        return any("arrived" in step or "trusted" in step for step in self.steps)

    def receipts(self):
        """Those that exist by `now`."""
        return [receipt for receipt in receipts_of(self.steps) if (receipt.arrived or receipt.time) <= self.now]


def load_cases(*, with_surroundings=False):
    cases = [
        Case(
            f"{name}-{expected.get('handoff', 'run')}-{expected['at']}{''.join(expected.get('lost', ()))}",
            scenario["receipts"],
            at(expected["at"]),
            hex_id(expected.get("handoff")),
            *expected["is"].split("/"),
            sorted(expected.get("findings", ())),
            expected.get("says"),
            Told(expected.get("lost", {}), expected.get("behind", {}), expected.get("queue_moved")),
        )
        for path in sorted(Path(__file__).with_name("data").glob("*.yaml"))
        for name, scenario in parse(path.read_text(encoding="utf-8")).items()
        for expected in scenario["expect"]
    ]
    return [case for case in cases if with_surroundings or not any(case.surroundings)]
