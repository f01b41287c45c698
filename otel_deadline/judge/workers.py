"""What the heartbeats of a unit's process say about it. Only an execution that promised them is judged by them."""

from otel_deadline.contract.vocabulary import WORKER_LOST_AFTER

from .facts import Facts
from .surroundings import Surroundings
from .timers import GRACE


def worker_id(unit: Facts) -> str | None:
    """The process that its current execution named, unless that execution has ended: a pause has no worker to lose."""
    current = unit.current
    return None if current is None or current.ended else current.began.facts.get("worker.id")


def follow_worker(unit: Facts, surroundings: Surroundings) -> None:
    """Set the unit's clock back if its process's is slow, and note if that process is lost. Call it parents first."""
    unit.surroundings = surroundings
    # A handoff's deadline was set by its parent's clock, so it is given the benefit of both.
    behind = unit.parent.timers.behind if unit.parent else 0
    named = unit.current.began.facts.get("worker.id") if unit.current else None
    status = surroundings.worker(named) if named else None
    if status and status.behind > GRACE:
        behind = max(behind, status.behind)
    if behind:
        unit.timers.set_back(behind)
    if status is None or status.lost_since is None or not worker_id(unit) or not unit.current:
        return
    # If it went on writing receipts, then it is only its heartbeats that do not get through.
    execution = unit.current.began.execution
    last_written = next(each.time for each in reversed(unit.receipts) if each.execution == execution)
    if last_written <= status.lost_since + WORKER_LOST_AFTER + GRACE:
        unit.lost_since = status.lost_since - behind
