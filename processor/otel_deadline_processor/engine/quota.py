"""The quota of one operation: how many handoffs and receipts it may have, and what is dropped past that."""

from collections.abc import Iterable

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import RESOLVED
from otel_deadline.judge import MAX_DEPTH
from otel_deadline_processor import limits

_ENDINGS = ("stopped", "outcome_checked")


class Quota:
    """What an operation has used up. Receipts are admitted in the order in which they arrived."""

    def __init__(self) -> None:
        self._handoffs: set[str] = set()
        self._others = self._untrusted = 0

    def refusal(self, receipt: Receipt) -> str | None:
        """Why `receipt` would be refused, or None if there is room for it."""
        if receipt.event == RESOLVED:  # The stage writes one only for a unit with something new wrong.
            return None
        if not receipt.trusted:
            full = self._untrusted >= limits.UNTRUSTED_RECEIPTS
            return f"the operation has {limits.UNTRUSTED_RECEIPTS} unauthenticated receipts already" if full else None
        if receipt.handoff and receipt.handoff not in self._handoffs and len(self._handoffs) >= limits.HANDOFFS:
            return f"the operation has {limits.HANDOFFS} handoffs already"
        room = limits.OTHER_RECEIPTS * (2 if receipt.event in _ENDINGS else 1)
        if receipt.event != "progress" and self._others >= room:
            return f"the operation has {room} receipts already"
        return None

    def admit(self, receipts: list[Receipt]) -> list[Receipt]:
        """Those of `receipts` that fit, which are counted against the quota."""
        kept = []
        for receipt in sorted(receipts, key=lambda receipt: receipt.arrived or 0):
            if self.refusal(receipt):
                continue
            kept.append(receipt)
            if not receipt.trusted:
                self._untrusted += 1
                continue
            self._others += receipt.event not in ("progress", RESOLVED)
            if receipt.handoff:
                self._handoffs.add(receipt.handoff)
        return kept


def may_exceed(count: int) -> bool:
    """Whether an operation with `count` receipts could be past any limit."""
    return count > min(limits.UNTRUSTED_RECEIPTS, limits.HANDOFFS, limits.PROGRESS_RECEIPTS, limits.OTHER_RECEIPTS)


def thin_progress(receipts: list[Receipt]) -> list[Receipt]:
    """Past the cap, drop old progress rather than refuse new, which would make a healthy run look stalled.

    Each unit keeps its last change and its last estimate, however old. Each execution keeps the last of its old
    progress, marked so that the judge sees no gap before it.
    """
    progress = [receipt for receipt in receipts if receipt.event == "progress" and receipt.trusted]
    if len(progress) <= limits.PROGRESS_RECEIPTS:
        return receipts
    progress.sort()
    others = [receipt for receipt in receipts if receipt.event != "progress" or not receipt.trusted]
    old, new = progress[: -(limits.PROGRESS_RECEIPTS // 2)], progress[-(limits.PROGRESS_RECEIPTS // 2) :]
    last = {(each.handoff, each.facts["progress.changed"], "estimate" in each.facts): each for each in progress}
    kept = {id(receipt): receipt for receipt in (*last.values(), *_last_before_timeouts(old, others), *new)}
    known = {receipt.execution for receipt in others}
    by_number = sorted(old, key=lambda each: each.sequence)
    for mark in {each.execution: each for each in by_number if each.execution in known}.values():
        kept[id(mark)] = mark._replace(facts=mark.facts | {"progress.thinned": True})
    return [*others, *kept.values()]


def _last_before_timeouts(progress: list[Receipt], others: list[Receipt]) -> Iterable[Receipt]:
    """For each unit that timed out, its last change before then, or a descendant's. Without it, it looks stalled."""
    trusted = sorted((each for each in others if each.trusted), key=lambda each: each.time)
    timeouts = {each.handoff: each.time for each in trusted if each.facts.get("stop.cause") == "timeout"}
    parents = {each.handoff: each.facts.get("handoff.parent_id") for each in trusted if each.event == "delegated"}
    last = {}
    for receipt in progress if timeouts else ():
        unit = receipt.handoff
        for _ in range(MAX_DEPTH + 1 if receipt.facts["progress.changed"] else 0):
            if receipt.time <= timeouts.get(unit, -1):
                last[unit] = receipt
            if unit not in parents:
                break
            unit = parents[unit]
    return last.values()
