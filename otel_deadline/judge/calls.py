"""The long steps, tool calls and model calls that a quiet unit reports, and what they say about its silence.

A call is allowed its own timeout or, for a tool, the one that the policy gives by name. While it is within that, the
unit's silence is excused. Past it, the unit hangs, however long its stall window is.

A tool with no timeout whose earlier calls were all quick is allowed half of the default window.
"""

from typing import Final, NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import DEFAULT_TERMS

from .facts import Facts
from .timers import GRACE

TOOL_TIMEOUTS: Final = "tool_timeouts"
"""The term in which a policy gives timeouts: a mapping from a tool's name to nanoseconds."""
QUICK_TOOL_WINDOW: Final = DEFAULT_TERMS["stall_after"] // 2
"""The silence allowed in a tool whose earlier calls all took at most half as long as this."""
_MOST_FAILURES: Final = 3
_BEFORE_A_RETRY: Final = 2 * GRACE
"""Allowed after a failure, for the backoff and for the retry's first report."""


class Call(NamedTuple):
    """A call that lasted long enough to be reported. With no `kind`, it is a silence outside any call."""

    kind: str | None
    """`step`, `tool` or `model`."""
    name: str | None
    function: str | None
    """The innermost function of the application that it was last seen in."""
    began_at: int
    ended_at: int | None
    """None while it is open."""
    timeout: int | None
    due_at: int | None
    """When its timeout ends, put off by as long as its first report took to arrive."""
    usually_quick: bool = False
    """It is a tool with no timeout, and its earlier calls were all quick."""


def follow_calls(unit: Facts) -> None:
    """Sum up each call's reports. Tokens that still come, and a call that succeeds in its time, are movement."""
    reports: dict[str, list[Receipt]] = {}
    for receipt in unit.call_receipts:
        reports.setdefault(receipt.facts["call.id"], []).append(receipt)
    calls = [_summed_up(unit, its_reports) for its_reports in reports.values()]
    unit.calls = sorted(calls, key=lambda call: call.began_at)
    unit.open_calls = [call for call in unit.calls if call.ended_at is None]


def _summed_up(unit: Facts, reports: list[Receipt]) -> Call:
    first = reports[0]
    stated = {name: value for report in reports for name, value in report.facts.items()}
    kind, name, began_at = stated.get("call.kind"), stated.get("call.name"), min(stated["call.since"], first.time)
    timeout = stated.get("call.timeout")
    if timeout is None and kind == "tool":
        timeout = unit.terms.get(TOOL_TIMEOUTS, {}).get(name)

    ended_at = None
    for report in reports:
        state = report.facts["call.state"]
        if state == "streaming" or (state == "finished" and timeout is not None):
            unit.move(report)
            unit.note_arrival(report)
        if state in ("finished", "failed") and ended_at is None:
            ended_at = report.time
    if ended_at is None:
        ended_at = _cut_off_at(unit, first.time)
    due_at = None if timeout is None else began_at + timeout + unit.transit(first)
    longest = stated.get("call.longest")
    quick = kind == "tool" and timeout is None and longest is not None and longest <= QUICK_TOOL_WINDOW // 2
    return Call(kind, name, stated.get("call.function"), began_at, ended_at, timeout, due_at, quick)


def _cut_off_at(unit: Facts, reported_at: int) -> int | None:
    """A call that reports no end lasts no longer than the execution that it was reported in."""
    current = unit.current
    if current is None:
        return reported_at
    if reported_at < current.began.time:
        return current.began.time
    return max(reported_at, current.ended.time) if current.ended else None


def excused_until(unit: Facts) -> int:
    """Until when its calls excuse its silence: one that is within its timeout, or one that has just failed.

    Retries must not excuse it for ever. After `_MOST_FAILURES`, only a call that began before its window ended does.
    """
    stall_after = unit.terms["stall_after"]
    stalls_at, pause = unit.still_since + stall_after, min(_BEFORE_A_RETRY, stall_after)
    # A call with a timeout that succeeds is movement, so those that have ended since then have failed.
    failures = sorted(
        call.ended_at
        for call in unit.calls
        if call.due_at is not None and call.ended_at is not None and call.ended_at + pause > stalls_at
    )
    excuses = [failed_at + pause for failed_at in failures[:_MOST_FAILURES]]
    for call in unit.open_calls:
        if call.due_at is not None and (len(failures) <= _MOST_FAILURES or call.began_at <= stalls_at):
            excuses.append(call.due_at + GRACE)
    return max(excuses, default=0)


def overdue_call(unit: Facts) -> Call | None:
    """The innermost open call that hangs.

    Either it has outlived its timeout by more than the grace, with no movement since it did, or it is usually quick.
    """
    for call in reversed(unit.open_calls):
        if call.due_at is not None and unit.still_since <= call.due_at and unit.timers.after(call.due_at + GRACE):
            return call
        if call.usually_quick and _too_slow_for_a_quick_tool(unit, call):
            return call
    return None


def _too_slow_for_a_quick_tool(unit: Facts, call: Call) -> bool:
    """A stated window, another call's timeout and an open handoff each say more than the tool's past does."""
    if "stall_after" not in unit.defaulted or not all(handoff.stop for handoff in unit.current_handoffs):
        return False
    return unit.timers.after(max(max(call.began_at, unit.still_since) + QUICK_TOOL_WINDOW, unit.excused_until))
