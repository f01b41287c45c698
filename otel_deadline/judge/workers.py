"""What the heartbeats of a unit's process say about it. Only an execution that promised them is judged by them."""

from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.vocabulary import HEARTBEAT_INTERVAL, WORKER_LOST_AFTER

from .facts import Facts
from .surroundings import Surroundings
from .timers import GRACE


def worker_id(unit: Facts) -> str | None:
    """The process that its current execution named, unless that execution has ended: a pause has no worker to lose."""
    current = unit.current
    return None if current is None or current.ended else current.began.facts.get("worker.id")


def open_workers(unit: Facts) -> list[str]:
    """The processes whose loss could change the unit's verdict."""
    if not worker_id(unit):
        return []
    named = (each.began.facts.get("worker.id") for each in unit.executions.values() if not each.ended)
    return [each for each in named if each]


def follow_worker(unit: Facts, surroundings: Surroundings) -> None:
    """Set the unit's clock back if its process's is slow, and note if that process is lost. Call it parents first."""
    unit.surroundings = surroundings
    # A handoff's deadline was set by its parent's clock, so it is given the benefit of both.
    behind = unit.parent.timers.behind if unit.parent else 0
    named = unit.current.began.facts.get("worker.id") if unit.current else None
    status = surroundings.worker(named) if named else None
    if status:
        behind = max(behind, status.behind)
    if behind:
        unit.timers.set_back(behind)
    if status is None or status.lost_since is None or not worker_id(unit) or not unit.current:
        return
    # By the stage's clock, like `lost_since`, so that a fast clock hides no death.
    last_written = {each.execution: min(each.time + behind, each.arrived or LATEST) for each in unit.receipts}
    # If it went on writing receipts, then it is only its heartbeats that do not get through.
    if last_written[unit.current.began.execution] > status.lost_since + WORKER_LOST_AFTER + GRACE:
        return
    lost_since = status.lost_since
    # A fork that goes on writing has taken the work over, as a daemon does. Its opening is 1 ns before its parent's.
    for name, fork in unit.executions.items():
        if fork.began.time == unit.current.began.time - 1 and last_written[name] > status.lost_since:
            named = None if fork.ended else fork.began.facts.get("worker.id")
            if named is None and last_written[name] <= status.lost_since + HEARTBEAT_INTERVAL:
                continue  # It may have ended while its parent was still alive.
            its = surroundings.worker(named) if named else None
            if its is None or its.lost_since is None:
                return
            lost_since = max(lost_since, its.lost_since)
    # Heartbeats are seconds apart, so a receipt may be the last sign of life.
    unit.lost_since = max(lost_since, last_written[unit.current.began.execution]) - behind
