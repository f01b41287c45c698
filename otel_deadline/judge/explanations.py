"""The numbers behind a verdict, in one short sentence. Its only foreign text is names, such as a call's."""

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND

from .budget import relies_on_history, risky_from, work_left
from .calls import QUICK_TOOL_WINDOW, overdue_call
from .facts import Facts
from .loops import Loop
from .queues import accept_window
from .verdicts import MAX_DEPTH, checkable_since, steps_in_conflict


def explain(unit: Facts) -> str:
    sentence = _verdict(unit)
    return f"{sentence}; its spans have no content, so a loop cannot be seen" if _loops_unseen(unit) else sentence


def _loops_unseen(unit: Facts) -> bool:
    """Whether its latest report, or that of one of its inline handoffs, was of a call without content."""
    units = [unit, *(handoff for handoff in unit.current_handoffs if handoff.inline)]
    return not unit.loop and any(each.last_report and each.last_report.facts.get("loops.unseen") for each in units)


def _verdict(unit: Facts) -> str:
    now, terms = unit.timers.now, unit.terms
    deadline = now if unit.deadline is None else unit.deadline

    def time(moment: Receipt | None) -> int:
        return (moment or unit.first).time

    def since(moment: Receipt | None) -> str:
        return _span(now - time(moment))

    match unit.reason:
        case "on_track" | "budget_short" if relies_on_history(unit):
            risky, time_left = risky_from(unit), f"{_seconds(deadline - now)} s left"
            if risky is not None and now > risky:
                return f"{time_left}; most earlier runs that got this far missed such a deadline"
            return f"{time_left}; margin {_seconds(terms['margin'])} s, and earlier runs give no warning"
        case "on_track" | "budget_short":
            left, margin = work_left(unit), f"{_seconds(terms['margin'])} s"
            needs = f"no estimate, margin {margin}" if left is None else f"needs {_seconds(left)} s"
            if left is not None and terms["margin"]:
                needs += f" + {margin} margin"
            return f"{_seconds(deadline - now)} s left; {needs}"
        case "no_estimate":
            return f"{_span(deadline - now)} left; no estimate of the work"
        case "no_deadline":
            running = "running" if unit.findings else "running normally"
            return f"{running}, with no deadline; last moved {since(unit.moved)} ago"
        case "silent" | "looping":
            return _stuck(unit)
        case "worker_lost":
            lost = f"its process was last heard from {_span(now - (unit.lost_since or now))} ago"
            return f"{lost}, {where}" if (where := _whereabouts(unit, unit.lost_since or now)) else lost
        case "timeout_without_progress":
            return f"timed out with no progress in the {_span(terms['stall_after'])} before"
        case "acceptance" if unit.declared and "handoff.delay" in unit.declared.facts and now < unit.queued_since:
            return f"delayed; due in {_span(unit.queued_since - now)}"
        case "acceptance" | "never_accepted":
            return f"not accepted for {_span(now - unit.queued_since)}; allowed {_span(accept_window(unit))}"
        case "verification" | "never_checked":
            return f"unchecked for {_span(now - checkable_since(unit))}; allowed {_span(terms['verify_within'])}"
        case "verified" | "check_failed":
            result = "passed" if unit.reason == "verified" else "failed"
            return f"the check {result} {_span(time(unit.check) - time(unit.declared))} after the start"
        case "stopped_late":
            return f"stopped {_span(time(unit.stop) - deadline)} after the deadline"
        case "running":  # Only that no stop has come. It may have hung or died long ago.
            where = _loop(unit, unit.loop) if unit.loop else _whereabouts(unit, now)
            return f"not finished {_span(now - deadline)} after the deadline; " + (
                where or f"last moved {since(unit.moved)} ago"
            )
        case "waiting" | "queued":
            return f"still {unit.reason} {_span(now - deadline)} after the deadline"
        case "no_route" | "overdue" | "approval" | "dependency":
            return _waits(unit)
        case "handoff":
            handoffs = unit.entrusted if unit.finished else unit.current_handoffs
            count = sum(handoff.verdict == unit.verdict for handoff in handoffs)
            if len(handoffs) == 1:
                return f"its handoff is {unit.verdict}"
            return f"{count} of {len(handoffs)} handoffs {'is' if count == 1 else 'are'} {unit.verdict}"
        case "receipts" | "missing_receipts":
            if not unit.lacking:
                return "a gap in the receipts could hide what happened"
            lost = "started" if unit.handoff_id is None else "accepted" if unit.declared else "delegated"
            return f"the {lost} receipt has been missing for {since(unit.lacking)}"
        case "clock_skew":
            if unit.ahead:
                return f"a receipt is dated {_span(unit.ahead)} after it arrived"
            return f"accepted {_span(time(unit.declared) - time(unit.accepted))} before it was delegated"
        case "contradiction":
            if steps := steps_in_conflict(unit):
                return f"took {steps[0]} steps, but {unit.cause} implies {steps[1]}"
            return "its parents form a cycle" if unit.on_cycle else f"{unit.depth} handoffs deep; allowed {MAX_DEPTH}"
        case "untrusted_writer":
            return "no receipt passed authentication"
    ending = {"nothing_expected": "finished with nothing to check", "no_stop_cause": "stopped with no known cause"}
    what = ending.get(unit.reason) or (f"stopped by {unit.reason}" if unit.stop else unit.reason)
    end = unit.stop or (unit.rejected if unit.reason == "rejected" else unit.withdrawn())
    stated = unit.current.ending.facts if unit.current and unit.current.ending else {}
    condition = None if unit.finished else stated.get("stop.condition")
    if details := dict.fromkeys(filter(None, (condition, stated.get("stop.error")))):
        what += f" ({', '.join(details)})"
    ended = f"{what} after {_span(time(end) - time(unit.declared))}"
    return f"{ended}; {_loop(unit, unit.loop)}" if unit.loop and "looped" in unit.findings else ended


def _stuck(unit: Facts) -> str:
    if unit.stuck_in:
        return f"in a handoff: {_stuck(unit.stuck_in)}"
    now = unit.timers.now
    if unit.loop:
        return _loop(unit, unit.loop)
    overdue = overdue_call(unit)
    allowed = _span(overdue.timeout if overdue and overdue.timeout is not None else unit.terms["stall_after"])
    if overdue and overdue.usually_quick:
        allowed = f"{_span(QUICK_TOOL_WINDOW)}, as it is usually quick"
    if unit.reason == "silent" and (where := _whereabouts(unit, now)):
        # The silence may have begun before the call did, so the call's own time can be under what is allowed.
        return f"{where}; allowed {allowed}" if overdue else f"{where}; allowed {allowed} since the last movement"
    doing = "only repeats" if unit.reason == "looping" else "no movement"
    return f"{doing} for {_span(now - unit.still_since)}; allowed {allowed}"


def _loop(unit: Facts, loop: Loop) -> str:
    if loop.evidence == "depth":
        return f"{loop.size} handoffs deep with nothing new"
    if loop.evidence == "time":
        return f"only repeats for {_span(loop.size)}"
    if tool := unit.last_report and unit.last_report.facts.get("progress.tool"):
        return f"called {tool} {loop.size + 1} times with the same result"
    return f"{loop.size} calls in a row brought nothing new"


def _whereabouts(unit: Facts, at: int) -> str | None:
    """The innermost call that is open, in the unit or in the inline handoff that it is waiting for."""
    while inner := next((each for each in reversed(unit.current_handoffs) if each.inline and not each.stop), None):
        unit = inner
    calls = [call for call in unit.open_calls if call.kind]
    function = next((call.function for call in reversed(unit.open_calls) if call.function), None)
    if not calls:
        return function and f"no movement for {_minutes(at - unit.still_since)}, at {function}"
    call = calls[-1]
    where = f"in {call.kind} {call.name}" if call.name else f"in a {call.kind} call"
    where += f" for {_minutes(at - call.began_at)}"
    return f"{where}, at {call.function or function}" if function else where


def _minutes(nanoseconds: int) -> str:
    return f"{nanoseconds // (60 * SECOND)} min" if 120 <= nanoseconds // SECOND < 1200 else _span(nanoseconds)


def _waits(unit: Facts) -> str:
    now = unit.timers.now
    waits = [wait for wait in unit.open_waits if wait.kind == "approval"] or unit.open_waits
    if unit.reason == "no_route":
        wait = next(wait for wait in waits if not wait.routed)
        lacks = "owner" if not wait.owner else "due time" if wait.until is None else "way to resume"
        return f"an approval has been open for {_span(now - wait.opened_at)} with no {lacks}"
    waited = f"waiting for {_span(now - waits[0].opened_at)}"
    due = min((wait.until for wait in waits if wait.until is not None), default=None)
    if due is None:
        return f"{waited}; no due time"
    return f"{waited}; was due {_span(now - due)} ago" if due < now else f"{waited}; due in {_span(due - now)}"


def _seconds(nanoseconds: int) -> str:
    seconds = max(0, nanoseconds) / SECOND
    return f"{seconds:.0f}" if seconds >= 10 else f"{round(seconds, 1):g}"


def _span(nanoseconds: int) -> str:
    for unit, size, from_count in (("days", 86_400, 2), ("h", 3600, 3), ("min", 60, 20)):
        if nanoseconds >= from_count * size * SECOND:
            return f"{nanoseconds / (size * SECOND):.0f} {unit}"
    # Rounded up, so that a limit which has just been passed reads as passed.
    step = SECOND if nanoseconds >= 10 * SECOND else SECOND // 10
    return f"{_seconds(nanoseconds + -nanoseconds % step)} s"
