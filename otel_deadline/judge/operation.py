"""Judge a whole operation: read each unit, relate them, then decide from the deepest handoff up to the run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otel_deadline.contract.receipt import Deployment, Receipt
from otel_deadline.contract.vocabulary import CALLER, RESOLVED

from .budget import work_left
from .calls import Call, excused_until, follow_calls
from .effects import follow_effects
from .evidence import Evidence
from .explanations import explain
from .facts import Facts
from .family import gather, relate
from .findings import find, next_action
from .history import TermsLookup, read_history
from .loops import find_loop, follow_idle_chain
from .resolving import follow_resolution, standing
from .settling import settled_at
from .steadiness import Steady, steady_executions
from .surroundings import Surroundings
from .verdicts import decide
from .waits import Wait, follow_waits
from .workers import follow_worker, open_workers, worker_id


class Caller(NamedTuple):
    """Who a run says called it: an operation and perhaps its handoff, or else a span. Anyone can claim any caller."""

    operation: str | None
    handoff: str | None
    trace: str | None
    span: str | None


@dataclass(slots=True)
class Unit:
    """The run or one handoff, as judged. Instants and durations are nanoseconds."""

    handoff_id: str | None
    """None for the run."""
    parent_id: str | None
    """None for the run, for its direct handoffs, and while the `delegated` receipt is missing."""
    task: str | None
    service: str
    verdict: str
    reason: str
    findings: tuple[str, ...]
    next_action: str | None
    began_at: int
    """Its `started` or `delegated`, else its first receipt."""
    accepted_at: int | None
    """Its first `started` or `accepted`. Another clock dates it, so it may come before `began_at`."""
    stopped_at: int | None
    stop_cause: str | None
    """Like `stopped_at`, None while it runs or is paused."""
    deadline: int | None
    margin: int
    last_movement: int
    """`began_at` until it has moved."""
    terms: Mapping[str, Any]
    """Those in force, by their names in receipts."""
    waits: Sequence[Wait]
    receipts: Sequence[Receipt]
    """Its own trusted ones, in order."""
    changes: Sequence[int]
    """The times of its changed progress."""
    executions: int
    inline: bool
    settled_at: int | None
    ref: str | None
    """The application's own ID for the job: its own, or else its nearest ancestor's."""
    worker_service: str | None
    """The service that last accepted it, if it is a handoff."""
    deployment: Deployment | None
    """Of the process that runs it or, until one has accepted it, of its sender."""
    resolved_at: int | None
    """When a person dealt with all that is wrong with it. None if nothing is wrong, or something new is."""
    _facts: Facts = field(repr=False, compare=False)

    @property
    def caller(self) -> Caller | None:
        """For a run, the caller that its first `started` names."""
        facts = self._facts.declared.facts if self._facts.declared else {}
        if "caller.operation.id" in facts or ("caller.trace.id" in facts and "caller.span.id" in facts):
            return Caller._make(map(facts.get, CALLER))
        return None

    def standing(self) -> dict[str, Any]:
        """The facts of a `resolved` receipt that would cover what is wrong with it now."""
        return standing(self._facts)

    @property
    def work_left(self) -> int | None:
        return work_left(self._facts)

    @property
    def ending(self) -> Receipt | None:
        """The `stopped` that gave `stop_cause`. Weaker causes, and older executions' stops, may follow it."""
        return self._facts.current.ending if self._facts.stop and self._facts.current else None

    @property
    def calls(self) -> Sequence[Call]:
        """The steps, tool calls and model calls that lasted long enough to be reported, in the order of their start."""
        return self._facts.calls

    @property
    def worker_id(self) -> str | None:
        """The process of its current execution, if that is open and has promised heartbeats."""
        return worker_id(self._facts)

    @property
    def lost_since(self) -> int | None:
        """When its process was last heard from, if that is lost."""
        return self._facts.lost_since

    @property
    def workers(self) -> Sequence[str]:
        """The IDs of the processes that are running it and have promised heartbeats."""
        return open_workers(self._facts)

    def explain(self) -> str:
        """The numbers behind the verdict, such as "75 s left; needs 90 s + 15 s margin"."""
        return explain(self._facts)


@dataclass(slots=True)
class Judgement:
    units: dict[str | None, Unit]
    """Every unit that has a receipt, parents first. The key None is the run."""
    next_change: int | None
    """The first instant at which a verdict, reason, finding or settling could differ with no new receipt."""
    duplicates: int
    """How many trusted receipts repeated an identity."""
    live_until: int | None
    """The latest deadline of a unit that has not stopped."""
    waiting: bool
    """Some wait is open."""
    steady: dict[str, Steady]
    """For `still_steady`."""
    others: list[Receipt] = field(default_factory=list)
    """The trusted receipts that are in no unit's list: resolutions, and the events of newer writers."""

    @property
    def resolutions(self) -> list[Receipt]:
        """The `resolved` receipts, in order."""
        return [receipt for receipt in self.others if receipt.event == RESOLVED]


def judge(
    receipts: Iterable[Receipt], now: int, policy: TermsLookup | None = None, surroundings: Surroundings | None = None
) -> Judgement:
    """Judge one operation. It does no I/O, and raises nothing for any valid receipts.

    Args:
        receipts: The operation's receipts, in any order and with any duplicates.
        now: The instant to judge at, in Unix nanoseconds. Only timers look at it: a receipt dated after it is evidence
            like any other.
        policy: Gives the terms that a unit's receipts leave out. Without it, the defaults apply.
        surroundings: Tells of workers and queues. Without it no worker is lost, and only siblings move a queue.
    """
    evidence = Evidence(receipts, now)
    for unit in evidence.units.values():
        read_history(unit, policy)
    ordered = relate(evidence.units)
    evidence.mark_gaps()
    if evidence.effects:
        follow_effects(evidence.effects, evidence.units)

    for unit in ordered:
        if surroundings:
            follow_worker(unit, surroundings)
        if unit.parent or unit.handoffs:
            follow_idle_chain(unit)

    for unit in reversed(ordered):
        if unit.current_handoffs:
            gather(unit)
        if unit.wait_receipts:
            follow_waits(unit)
        if unit.call_receipts:
            follow_calls(unit)
            unit.excused_until = max(unit.excused_until, excused_until(unit))
        if unit.repeats or unit.idle_chain or len(unit.handoffs) > 1:
            unit.loop = find_loop(unit)
        unit.verdict, unit.reason = decide(unit)
        unit.findings = find(unit)
        unit.settled_at = settled_at(unit)
        if unit.resolution:
            follow_resolution(unit)

    steady = steady_executions(ordered, evidence)
    units: dict[str | None, Unit] = {}
    next_change, live_until, waiting = None, None, False
    for unit in ordered:
        units[unit.handoff_id] = _publish(unit, evidence.as_written(unit), units.get(unit.parent_id))
        pending, deadline = unit.timers.pending, unit.deadline
        if unit.lost_since is not None:
            deadline = None
        if pending is not None and (next_change is None or pending < next_change):
            next_change = pending
        if deadline is not None and unit.receipts and not unit.stop and (live_until is None or deadline > live_until):
            live_until = deadline
        if unit.open_waits:
            waiting = True
    return Judgement(units, next_change, evidence.duplicates, live_until, waiting, steady, evidence.others)


def _publish(unit: Facts, receipts: list[Receipt], parent: Unit | None) -> Unit:
    unit.parent = unit.surroundings = None  # With no cycle of references, a dropped judgement is freed at once.
    began = unit.declared or unit.first
    running = unit.current.began if unit.accepted and unit.current else None
    if unit.deadline is not None:
        unit.terms["deadline"] = unit.deadline
    if unit.handoff_id is None:
        del unit.terms["accept_within"]
    return Unit(
        unit.handoff_id,
        unit.parent_id,
        unit.task,
        began.service,
        unit.verdict,
        unit.reason,
        unit.findings,
        next_action(unit.verdict, unit.reason, unit.findings),
        began.time,
        unit.accepted.time if unit.accepted else None,
        unit.stop.time if unit.stop else None,
        unit.cause,
        unit.deadline,
        unit.terms["margin"],
        (unit.moved or began).time,
        unit.terms,
        unit.waits,
        receipts,
        unit.changes,
        len(unit.executions),
        unit.inline,
        unit.settled_at,
        began.facts.get("ref") or (parent.ref if parent and parent.receipts else None),
        running.service if running and unit.handoff_id else None,
        (running or began).deployment,
        unit.resolved_at,
        unit,
    )
