"""What an operation adds to the report of its run's task.

The tokens, hangs and loops of its handoffs count towards the run. A hang or a loop stays counted after the run has
recovered. Each is found in two ways: from the verdict while it lasts, and from the receipts if it was over before the
stage heard of it.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Final

from otel_deadline.contract.vocabulary import FEWEST_REPEATS, LOOP_REPEATS, SECOND
from otel_deadline.judge import Call, Judgement, Unit
from otel_deadline.judge.timers import GRACE
from otel_deadline_processor.store.records import Summary, UnitRow
from otel_deadline_processor.store.totals import summary_of

_MOST_TOKENS: Final = 10**10
"""For one run, so that a wrong count cannot overflow the sums."""
_MOST_TOOLS: Final = 20


def summarize(run: UnitRow, judgement: Judgement, at: int, before: Summary | None) -> Summary:
    """Summarize the operation whose run is in `run`, as judged `at` that instant. `before` is its last summary."""
    top = judgement.units[None]
    summary = summary_of(run, top.stopped_at, top.stop_cause)
    stuck_in = set(before.stuck_in) if before else set()
    spent: dict[tuple[str | None, str], tuple[int, int]] = {}
    for unit in judgement.units.values():
        for receipt in unit.receipts:
            event, facts = receipt.event, receipt.facts
            if "loops.unseen" in facts:
                stuck_in.add(("unseen", ""))  # For `store.unseen`.
            if event == "progress":
                if "progress.tool" in facts and facts.get("progress.repeats", 0) >= LOOP_REPEATS:
                    stuck_in.add(("looped", facts["progress.tool"]))
            elif event == "started":  # After a restart, the verdict is the latest version's doing.
                summary.version = receipt.deployment.version if receipt.deployment else ""
            elif event == "stopped" and ("tokens.input" in facts or "tokens.output" in facts):
                # An execution may stop twice, and each time it states all that it has spent.
                key = unit.handoff_id, receipt.execution
                read, written = spent.get(key, (0, 0))
                spent[key] = max(read, facts.get("tokens.input", 0)), max(written, facts.get("tokens.output", 0))
        if (unit.reason == "looping" or "looped" in unit.findings) and (tool := _repeated_tool(unit)):
            stuck_in.add(("looped", tool))
        if unit.calls:
            stuck_in.update(("hung", call.name) for call in _hangs(unit, judgement, at) if call.name)
    if spent:
        read = written = 0
        for its_input, its_output in spent.values():
            read, written = read + its_input, written + its_output
        summary.input_tokens, summary.output_tokens = min(read, _MOST_TOKENS), min(written, _MOST_TOKENS)
    if stuck_in:
        summary.stuck_in = tuple(sorted(stuck_in)[:_MOST_TOOLS])
    return summary


def _repeated_tool(unit: Unit) -> str | None:
    """The tool that the unit has kept calling since it last found something new. None if the loop is a handoff's."""
    for receipt in reversed(unit.receipts):
        if "progress.repeats" in receipt.facts or receipt.facts.get("progress.changed"):
            repeating = receipt.facts.get("progress.repeats", 0) >= FEWEST_REPEATS
            return receipt.facts.get("progress.tool") if repeating else None
    return None


def _hangs(unit: Unit, judgement: Judgement, at: int) -> Iterator[Call]:
    """The tool calls in which the unit hangs, or did."""
    tools = [call for call in unit.calls if call.kind == "tool"]
    if unit.reason in ("silent", "timeout_without_progress") or "no_movement" in unit.findings:
        # A timeout ends the call just before it stops the unit. A call within its own timeout is not the culprit.
        end = at if unit.stopped_at is None else unit.stopped_at - SECOND
        held = [call for call in tools if (call.ended_at or end) >= end and (call.due_at or 0) <= end]
        # The tool that runs a sub-agent is not to blame for what that hangs in.
        yield from (call for call in held[-1:] if not _delegated_in(call, unit, judgement))
    if unit.executions == 1 and not unit.waits:  # Otherwise a crash or a wait could explain a long call.
        yield from (call for call in tools if _overran(call, unit, at) and not _delegated_in(call, unit, judgement))


def _overran(call: Call, unit: Unit, at: int) -> bool:
    """Whether the call outlasted its timeout or the stall window, with no progress and no other call's excuse."""
    since = call.began_at if call.due_at is None else call.due_at
    limit = since + (unit.terms["stall_after"] if call.due_at is None else GRACE)
    end = call.ended_at or unit.lost_since or at
    if end <= limit or bisect_right(unit.changes, since) < bisect_right(unit.changes, limit):
        return False
    excuses = (other for other in unit.calls if other.began_at <= limit <= (other.ended_at or end))
    return call.due_at is not None or not any(other.due_at and other.due_at + GRACE >= end for other in excuses)


def _delegated_in(call: Call, unit: Unit, judgement: Judgement) -> bool:
    return any(
        other.handoff_id
        and other.parent_id == unit.handoff_id
        and call.began_at <= other.began_at <= (call.ended_at or other.began_at)
        for other in judgement.units.values()
    )
