"""Whether an operation needs a person, and which of its units is the cause.

A unit counts if the page would list it (`needs_person`), with three exceptions: its verdict is only inherited from a
handoff; its parent has dealt with it; or it awaits an approval that somebody may still be reading.
"""

from enum import IntEnum
from typing import Any, Final, NamedTuple

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import SUCCESSES, URGENT_FINDINGS, VERDICTS, Unit
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.outputs.views import describe
from otel_deadline_processor.outputs.wording import RANK, needs_person
from otel_deadline_processor.store.records import NEVER, unrouted_since

TIME_TO_ANSWER: Final = 600 * SECOND
"""How long an approval with no route may stay open before it pages. `alerts.yaml` has the same figure."""


class Level(IntEnum):
    """How bad a problem is. An operation gets a further message only when its level rises."""

    FORECAST = 1
    WARNING = 2
    PAGE = 3


class Cause(NamedTuple):
    level: Level
    unit: dict[str, Any]
    """The API's object, with `explanation`, `run_task`, `severity`, and the verdict or finding as `problem`."""
    listed: bool
    """Whether the page and the gauges still count it."""
    settled_at: int | None


class Standing(NamedTuple):
    """How an operation stands."""

    cause: Cause | None
    run: dict[str, Any]
    """The API's object for the run, with `explanation`."""
    settled: bool
    """Whether all of its units have settled, or a person has resolved it."""
    wait: int
    """How long until an open approval has used up its time to answer, or `NEVER`."""
    resolved_at: int
    """When a person last resolved it, even if it has gone wrong again since; 0 if nobody has."""


def assess(operation: Operation) -> Standing:
    """How `operation`, which has at least one unit, stands at the instant at which it was judged."""
    units = operation.judgement.units
    replaced = {receipt.facts.get("handoff.replaces") for receipt in operation.receipts if receipt.trusted}
    depths: dict[str | None, int] = {}
    problems: dict[str | None, str] = {}
    wait = NEVER
    for key, unit in units.items():  # Parents come first.
        depths[key] = depths.get(unit.parent_id, 0) + 1 if key else 0
        if not needs_person(describe(operation.id, unit)):
            continue
        names = [name for name in unit.findings if name in URGENT_FINDINGS]
        if (opened := unrouted_since(unit)) is not None and opened + TIME_TO_ANSWER > operation.judged_at:
            wait = min(wait, opened + TIME_TO_ANSWER - operation.judged_at)
        elif VERDICTS[unit.verdict].needs_person and unit.reason != "handoff":
            names.insert(0, unit.verdict)
        if key and (key in replaced or _absorbed(unit, units.get(unit.parent_id), problems.get(unit.parent_id), names)):
            # Whatever its parent did next, a doubtful side effect remains.
            names = [name for name in names if name in URGENT_FINDINGS and name != "looped"]
        if names:
            problems[key] = max(names, key=_level)

    def blame(key: str | None) -> tuple[int, ...]:
        return _level(problems[key]), depths[key], -RANK[units[key].verdict], -units[key].began_at

    first = units.get(None) or next(iter(units.values()))
    run = describe(operation.id, first) | {"explanation": first.explain()}
    cause = None
    if problems:
        key = max(problems, key=blame)
        cause = _cause(operation, units[key], problems[key], run)
    settled = all(unit.settled_at is not None for unit in units.values())
    run["resolved"] = cause is None and any(unit.resolved_at is not None for unit in units.values())
    resolved_at = max((receipt.time for receipt in operation.judgement.resolutions), default=0)
    return Standing(cause, run, settled or bool(run["resolved"]), wait, resolved_at)


def _absorbed(unit: Unit, parent: Unit | None, parents_problem: str | None, problems: list[str]) -> bool:
    """Whether `unit` is an inline handoff whose ending is its parent's business, and did not end the parent too."""
    if not (unit.inline and parent):
        return False
    if unit.stopped_at is None:
        return parent.verdict in SUCCESSES
    return parents_problem not in problems or parent.last_movement > unit.stopped_at


def _level(problem: str) -> Level:
    if problem in VERDICTS and VERDICTS[problem].page:
        return Level.PAGE
    return Level.FORECAST if problem == "timeout_risk" else Level.WARNING


def _cause(operation: Operation, unit: Unit, problem: str, run: dict[str, Any]) -> Cause:
    level, described = _level(problem), describe(operation.id, unit)
    described |= {
        "ref": described.get("ref") or run.get("ref"),
        "run_task": run["task"],
        "problem": problem,
        "severity": "page" if level is Level.PAGE else "warning",
        "explanation": unit.explain(),
        "next_action": URGENT_FINDINGS.get(problem, described["next_action"]),
    }
    published = operation.state.published_units.get(unit.handoff_id or "")
    listed = published is None or published.row.current_until > operation.judged_at
    return Cause(level, described, listed, unit.settled_at)
