"""Which receipts count, and what is wrong with them: copies, forgeries, clocks that run ahead, gaps."""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_deadline._contract.receipt import Receipt

from .clock import GRACE, Clock
from .facts import Facts

Units = dict[str | None, Facts]


class Evidence:
    """An operation's receipts, each identity once, sorted into units."""

    __slots__ = ("duplicates", "effects", "units", "written")

    def __init__(self, receipts: Iterable[Receipt], now: int) -> None:
        self.units: Units = {}
        self.duplicates = 0
        self.written: dict[str, dict[int, Receipt]] = {}
        """The trusted receipts as they came, by execution and sequence."""
        self.effects: list[Receipt] = []
        untrusted = self._sift(receipts)
        self._sort(now)
        if untrusted:
            self._flag(untrusted, now)

    def _sift(self, receipts: Iterable[Receipt]) -> list[Receipt]:
        written, untrusted = self.written, []
        for receipt in receipts:
            if not receipt.trusted:
                untrusted.append(receipt)
            elif (numbered := written.get(receipt.execution)) is None:
                written[receipt.execution] = {receipt.sequence: receipt}
            elif (kept := numbered.get(receipt.sequence)) is None:
                numbered[receipt.sequence] = receipt
            else:
                self.duplicates += 1
                if receipt != kept:
                    numbered[receipt.sequence] = min(kept, receipt, key=_precedence)
        return untrusted

    def _sort(self, now: int) -> None:
        ordered: list[Receipt] = []
        ahead: dict[str | None, int] = {}
        for numbered in self.written.values():
            for receipt in numbered.values():
                if receipt.arrived is not None and (lead := receipt.time - receipt.arrived) > GRACE:
                    # At face value, it would keep its relatives looking alive until its date came round.
                    ahead[receipt.handoff] = max(lead, ahead.get(receipt.handoff, 0))
                    receipt = receipt._replace(time=receipt.arrived)
                ordered.append(receipt)
        ordered.sort()
        units = self.units
        for receipt in ordered:
            if (unit := units.get(receipt.handoff)) is None:
                units[receipt.handoff] = Facts(receipt.handoff, [receipt], receipt, Clock(now))
            else:
                unit.receipts.append(receipt)
            if receipt.event == "effect":
                self.effects.append(receipt)
        for handoff_id, lead in ahead.items():
            units[handoff_id].ahead = lead

    def _flag(self, untrusted: list[Receipt], now: int) -> None:
        for receipt in sorted(untrusted, key=_precedence):
            if receipt.handoff not in self.units:
                first = receipt if receipt.arrived is None else receipt._replace(time=receipt.arrived)
                self.units[receipt.handoff] = Facts(receipt.handoff, [], first, Clock(now))
            self.units[receipt.handoff].untrusted = True

    def as_written(self, unit: Facts) -> list[Receipt]:
        """The unit's receipts with the dates that their writers gave them."""
        if not unit.ahead:
            return unit.receipts
        return sorted(self.written[receipt.execution][receipt.sequence] for receipt in unit.receipts)

    def mark_gaps(self) -> None:
        """Charge each gap to the unit that the execution worked on; failing that, to those that it wrote for."""
        for execution_id, numbered in self.written.items():
            if (missing := _last_missing(numbered)) < 0:
                continue
            subjects = {self.units[receipt.handoff] for receipt in numbered.values()}
            owners = [unit for unit in subjects if execution_id in unit.executions]
            for unit in owners:
                unit.gap = True
                if unit.current is unit.executions[execution_id] and unit.current.last_change < missing:
                    unit.blind = True
            for receipt in () if owners else numbered.values():
                subject = self.units[receipt.handoff]
                by_sender = receipt.handoff is not None and receipt.event in ("delegated", "cancel_requested")
                if owner := subject.parent if by_sender else subject:
                    owner.gap = True


def _last_missing(numbered: Mapping[int, Receipt]) -> int:
    """The highest sequence number that is skipped, or -1."""
    sequence = max(numbered)
    if sequence == len(numbered) - 1:
        return -1
    while sequence in numbered:
        sequence -= 1
    return sequence


def _precedence(receipt: Receipt) -> tuple[Any, ...]:
    """The first to arrive stands. The rest of the key only keeps the choice independent of the order of input."""
    return (
        receipt.arrived is None,
        receipt.arrived,
        *receipt[:4],
        receipt.handoff or "",
        repr(sorted(receipt.facts.items())),
        receipt.service,
        receipt.context,
    )
