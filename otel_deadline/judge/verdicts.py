"""The verdicts, and the rows that decide them. The first row that holds decides.

A row's docstring is its evidence and its decorator its outcomes, as README.md prints them.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

from otel_deadline.contract.vocabulary import FAILURES, LIMITS, NOTHING_EXPECTED

from .budget import fits_until
from .calls import overdue_call
from .facts import Facts
from .family import descendants
from .queues import is_orphan
from .timers import GRACE
from .waits import held_for_approval
from .workers import worker_id


class Verdict(NamedTuple):
    meaning: str
    next_action: str | None = None
    page: bool = False
    """Whether it is worth waking someone."""
    attention: bool = False
    """Whether someone should look at it, though it can wait until they are awake."""

    @property
    def needs_person(self) -> bool:
        return self.page or self.attention


VERDICTS: Final = {
    "failed": Verdict(
        "It ended in an error, or its recipient turned it down",
        "Diagnose the boundary that failed; reconcile effects before any retry",
        attention=True,
    ),
    "false_complete": Verdict(
        "It said that it was done, and no check bears that out",
        "Run the missing check or fetch the missing artifact; do not replay the whole agent",
        page=True,
    ),
    "deadline_exceeded": Verdict(
        "The deadline came before a verified result",
        "Cancel the children, reconcile their effects, tell the user",
        page=True,
    ),
    "orphaned": Verdict(
        "It was delegated, and nobody took it",
        "Look at the queue; delegate again only if that is idempotent and within the retry limit",
        page=True,
    ),
    "stalled": Verdict(
        "It hangs, loops or has died",
        "Look at the last progress and choose one bounded recovery; more time will not help",
        page=True,
    ),
    "waiting_unrouted": Verdict(
        "It needs an approval that may never reach anyone",
        "Give the approval an owner, a due time and a way to resume",
        page=True,
    ),
    "timeout_risk": Verdict(
        "The work left does not fit in the time left", "Cut scope, or tell the user now", attention=True
    ),
    "bounded_stop": Verdict(
        "A limit, a cancel or a retry ended it before it was done",
        "Keep the partial work and decide on a new bounded run",
    ),
    "uncertain": Verdict(
        "The evidence is incomplete or disagrees with itself", "Supply what is missing, and ask before acting"
    ),
    "waiting": Verdict(
        "It waits for a routed approval or a declared dependency",
        "Route the decision; never retry because a timer ran out",
    ),
    "working": Verdict("It is moving, and the work left fits"),
    "pending": Verdict("An acceptance, a check or a receipt is due, and not yet late"),
    "unverified": Verdict("It finished, having declared that there is nothing to check"),
    "complete": Verdict("It finished, and a check confirmed the result"),
}
"""Worst first."""

SUCCESSES: Final = ("complete", "unverified")
MAX_DEPTH: Final = 32

Ruling = tuple[str, str]
"""A verdict and its reason."""
Row = Callable[[Facts], Ruling | None]

ROWS: Final[dict[Row, str]] = {}
"""In order, each with its outcomes."""

_RANK: Final = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
_MISSING_RECEIPTS: Final = ("uncertain", "missing_receipts")


def decide(unit: Facts) -> Ruling:
    for holds in ROWS:
        if ruling := holds(unit):
            return ruling
    raise AssertionError("the last row always holds")


def row(outcomes: str) -> Callable[[Row], Row]:
    def add(holds: Row) -> Row:
        ROWS[holds] = outcomes
        return holds

    return add


def worst(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=_RANK.__getitem__)


def _accuse(unit: Facts, verdict: str, reason: str) -> Ruling:
    """Accuse a unit of an omission, unless a gap could hide the very receipt that would clear it."""
    return _MISSING_RECEIPTS if unit.blind else (verdict, reason)


# Can the evidence be believed, and is it whole?


@row("`uncertain` / `untrusted_writer`")
def nothing_trusted(unit: Facts) -> Ruling | None:
    """None of its receipts passes authentication"""
    return None if unit.receipts else ("uncertain", "untrusted_writer")


@row("`uncertain` / `clock_skew`")
def clocks_disagree(unit: Facts) -> Ruling | None:
    """A receipt is dated more than 30 s after its arrival, or `accepted` more than 30 s before `delegated`; unless it
    has failed, failed its check, lost its worker or loops. By arrival times, a fast clock's unit can also be unchecked,
    past its deadline, an orphan, unrouted, or hung in a process that sends heartbeats"""
    if not (unit.ahead or (unit.accepted and unit.declared and unit.declared.time - unit.accepted.time > GRACE)):
        return None
    # None of these rests on the dates. Silence is counted from arrival where a clock is ahead.
    if failed(unit) or check_failed(unit) or worker_lost(unit) or unit.loop:
        return None
    if unit.ahead and worker_id(unit) and not unit.open_waits and (overdue_call(unit) or unit.unmoved()):
        return None
    return None if unit.ahead and _at_fault_by_arrival(unit) else ("uncertain", "clock_skew")


def _at_fault_by_arrival(unit: Facts) -> bool:
    rows = list(ROWS)
    verdict, reason = next(filter(None, (holds(unit) for holds in rows[rows.index(clocks_disagree) + 1 :])))
    if reason == "stopped_late" and unit.stop and unit.deadline is not None:
        return unit.stop.time >= unit.deadline + unit.ahead  # It may only have been slow to arrive.
    return verdict in ("false_complete", "deadline_exceeded", "orphaned", "waiting_unrouted")


@row("`complete` / `verified`")
def verified(unit: Facts) -> Ruling | None:
    """The check passed, and covers an execution that finished"""
    return ("complete", "verified") if unit.delivered else None


@row("`pending` / `receipts`; 30 s after the first receipt to show it, `uncertain` / `missing_receipts`")
def beginning_missing(unit: Facts) -> Ruling | None:
    """It has no `started` or `delegated`, or an execution wrote `progress`, `waiting` or `stopped` without beginning"""
    if not unit.lacking:
        return None
    return _MISSING_RECEIPTS if unit.timers.after(unit.lacking.time + GRACE) else ("pending", "receipts")


@row("`uncertain` / `no_stop_cause`")
def cause_unknown(unit: Facts) -> Ruling | None:
    """Stopped, and no known cause is given"""
    return ("uncertain", "no_stop_cause") if unit.stop and not unit.cause else None


@row("`uncertain` / `contradiction`")
def contradiction(unit: Facts) -> Ruling | None:
    """`step_limit` with a count other than the limit, `done_tool` at a step other than the last, or a handoff on a
    cycle of parents or more than 32 deep"""
    if unit.on_cycle or unit.depth > MAX_DEPTH or (unit.stop and steps_in_conflict(unit)):
        return "uncertain", "contradiction"
    return None


def steps_in_conflict(unit: Facts) -> tuple[int, int] | None:
    """The steps taken and the number that the stop cause implies, if both are stated and they differ."""
    name = {"step_limit": "steps.limit", "done_tool": "steps.done_at"}.get(unit.cause or "")
    if not (name and unit.current and unit.current.ending):
        return None
    count, implied = unit.current.ending.facts.get("steps.count"), unit.current.ending.facts.get(name)
    return None if count is None or implied is None or count == implied else (count, implied)


# Is it over, whatever the worker does now?


@row("`failed` / `tool_error`, `error`, `rejected`")
def failed(unit: Facts) -> Ruling | None:
    """Stopped by `tool_error` or `error`, or rejected and never accepted"""
    if unit.cause in FAILURES:
        return "failed", unit.cause
    return ("failed", "rejected") if unit.rejected and not unit.accepted else None


@row("`bounded_stop` / `replaced`, `cancelled`")
def withdrawn(unit: Facts) -> Ruling | None:
    """Replaced and not stopped; or asked to cancel, and paused or never accepted"""
    if not unit.withdrawn():
        return None
    return "bounded_stop", "replaced" if unit.replaced else "cancelled"


@row("`orphaned` / `never_accepted`")
def never_accepted(unit: Facts) -> Ruling | None:
    """Not accepted after `accept_within`, which starts again whenever a handoff ahead of it is first accepted: a
    sibling with the same `task` or, under the default window, one of any operation with the same `task` or queue"""
    return ("orphaned", "never_accepted") if not unit.accepted and is_orphan(unit) else None


@row("`stalled` / `worker_lost`")
def worker_lost(unit: Facts) -> Ruling | None:
    """It has neither stopped nor paused, and the process that promised heartbeats for it has exited or been silent
    for 35 s"""
    return None if unit.lost_since is None else ("stalled", "worker_lost")


@row("`deadline_exceeded` / `stopped_late`, `waiting`, `queued`, `running`")
def deadline_reached(unit: Facts) -> Ruling | None:
    """It stopped at or after the deadline, or has not stopped and the deadline is here"""
    if unit.deadline is None:
        return None
    if unit.stop:
        return ("deadline_exceeded", "stopped_late") if unit.stop.time >= unit.deadline else None
    if not unit.timers.reached(unit.deadline):
        return None
    if unit.open_waits or held_for_approval(unit):
        return "deadline_exceeded", "waiting"
    return "deadline_exceeded", "running" if unit.accepted else "queued"


# Is it stuck, or waiting?


@row("`stalled` / `looping` †")
def looping(unit: Facts) -> Ruling | None:
    """It [loops](#loops), and has not stopped or paused, nor asked for an approval"""
    if not unit.loop or unit.stop or unit.paused or held_for_approval(unit):
        return None
    unit.stuck = True
    return _accuse(unit, "stalled", "looping") if unit.loop.evidence == "time" else ("stalled", "looping")


@row("`waiting_unrouted` / `no_route`")
def approval_unrouted(unit: Facts) -> Ruling | None:
    """An open approval is not routed"""
    for wait in unit.open_waits:
        if wait.kind == "approval" and not wait.routed:
            return "waiting_unrouted", "no_route"
    return None


@row("`waiting` / `overdue` (an approval is past its `until`), `approval`, `dependency`")
def waiting(unit: Facts) -> Ruling | None:
    """Any other wait is open"""
    if not unit.open_waits:
        return None
    due = [wait.until for wait in unit.open_waits if wait.kind == "approval" and wait.until is not None]
    if not due:
        return "waiting", "dependency"
    return "waiting", "overdue" if unit.timers.after(min(due)) else "approval"


# Why did it stop?


@row("`stalled` / `timeout_without_progress` †")
def timed_out_stuck(unit: Facts) -> Ruling | None:
    """Stopped by `timeout` with no wait open, and neither it nor a descendant made changed progress in the
    `stall_after` before"""
    if unit.cause != "timeout" or not unit.stop or unit.stopped_waiting or unit.from_spans:
        return None
    for member in descendants(unit):
        before_stop = bisect_right(member.changes, unit.stop.time)
        if before_stop and unit.stop.time - member.changes[before_stop - 1] <= unit.terms["stall_after"]:
            return None
    return _accuse(unit, "stalled", "timeout_without_progress")


@row("`bounded_stop` / the cause")
def limit_reached(unit: Facts) -> Ruling | None:
    """Stopped by `timeout`, `cancelled`, `budget_refused`, `token_limit` or `step_limit`"""
    if unit.cause in LIMITS:
        return "bounded_stop", unit.cause
    return None


# It says that it is done. Is it?


@row("`false_complete` / `check_failed`")
def check_failed(unit: Facts) -> Ruling | None:
    """Finished, and the check that covers it failed"""
    return ("false_complete", "check_failed") if unit.finished and unit.checked(unit.current) is False else None


@row("the worst of their verdicts / `handoff` ‡")
def left_to_handoffs(unit: Facts) -> Ruling | None:
    """Finished with entrusted handoffs, and either one of them is neither `complete` nor `unverified`, or it expects no
    outcome of its own"""
    if not (unit.finished and unit.entrusted):
        return None
    verdict = worst(handoff.verdict for handoff in unit.entrusted)
    if verdict not in SUCCESSES:
        return verdict, "handoff"
    if unit.terms.get("outcome.expected", NOTHING_EXPECTED) != NOTHING_EXPECTED:
        return None
    return _MISSING_RECEIPTS if unit.gap else (verdict, "handoff")  # A gap could hide another delegation.


@row("`unverified` / `nothing_expected`")
def nothing_to_check(unit: Facts) -> Ruling | None:
    """Finished, with `outcome.expected` set to `none`"""
    if unit.finished and unit.terms.get("outcome.expected") == NOTHING_EXPECTED:
        return "unverified", "nothing_expected"
    return None


@row("`pending` / `verification`; after `verify_within`, `false_complete` / `never_checked` †")
def unchecked(unit: Facts) -> Ruling | None:
    """Finished. `verify_within` runs from its stop or its last movement, whichever is later"""
    if not unit.finished:
        return None
    if unit.timers.after(checkable_since(unit) + unit.terms["verify_within"]):
        return _accuse(unit, "false_complete", "never_checked")
    return "pending", "verification"


def checkable_since(unit: Facts) -> int:
    return max(moment.time for moment in (unit.stop, unit.moved) if moment)


# It is still going. Will it get there?


@row("the worst of those verdicts / `handoff`")
def held_up_by_handoff(unit: Facts) -> Ruling | None:
    """A current handoff is `waiting_unrouted`, `waiting` or `pending`, and the unit is paused for approval or has not
    moved after `stall_after`"""
    if not unit.current_handoffs:
        return None
    held = {handoff.verdict for handoff in unit.current_handoffs} & {"waiting_unrouted", "waiting", "pending"}
    if held and (unit.paused == "approval_required" or unit.unmoved()):
        return worst(held), "handoff"
    return None


@row("`stalled` / `silent` †")
def hung_in_call(unit: Facts) -> Ruling | None:
    """An open call is more than 30 s past its own timeout, and the unit has not moved since that ended; or, under
    the default window, it has not moved for 300 s in a tool that is usually quick, as docs/policy.md defines that"""
    if not (unit.open_calls and overdue_call(unit)):
        return None
    unit.stuck = True
    return _accuse(unit, "stalled", "silent")


@row("`stalled` / `looping`, `silent`")
def stuck_in_handoff(unit: Facts) -> Ruling | None:
    """A current inline handoff is `stalled` by a loop or an overdue call"""
    for handoff in unit.current_handoffs:
        if handoff.inline and handoff.stuck and handoff.verdict == "stalled":
            unit.stuck, unit.stuck_in = True, handoff.stuck_in or handoff
            return handoff.verdict, handoff.reason
    return None


@row("`timeout_risk` / `budget_short`")
def budget_short(unit: Facts) -> Ruling | None:
    """The time left is less than the work left (0 if unknown) plus the margin"""
    if unit.deadline is not None and unit.timers.after(fits_until(unit, unit.deadline)):
        return "timeout_risk", "budget_short"
    return None


@row("`pending` / `acceptance`")
def queued(unit: Facts) -> Ruling | None:
    """Not yet accepted"""
    return None if unit.accepted else ("pending", "acceptance")


@row("`stalled` / `looping` (it has repeated a fingerprint since), `silent` †")
def stalled(unit: Facts) -> Ruling | None:
    """It has not moved after `stall_after`, and no call is within its timeout or has just failed. Only three retries
    are excused"""
    if not unit.unmoved():
        return None
    return _accuse(
        unit, "stalled", "looping" if unit.repeated and unit.moved and unit.repeated > unit.moved else "silent"
    )


@row("`uncertain` / `no_deadline`, `no_estimate`")
def terms_missing(unit: Facts) -> Ruling | None:
    """It has no deadline, or no estimate"""
    if unit.deadline is None:
        return "uncertain", "no_deadline"
    return None if "estimate" in unit.terms else ("uncertain", "no_estimate")


@row("`working` / `on_track`")
def on_track(unit: Facts) -> Ruling | None:
    """None of the above"""
    return "working", "on_track"
