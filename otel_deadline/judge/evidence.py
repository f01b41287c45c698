"""Which receipts count, and what is wrong with them: copies, forgeries, clocks that run ahead, gaps."""

from collections.abc import Iterable
from math import inf
from typing import Any

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import EVENTS, RESOLVED

from .facts import Facts
from .timers import GRACE, Timers

Units = dict[str | None, Facts]


def _sift(receipts: Iterable[Receipt]) -> tuple[dict[str, dict[int, Receipt]], list[Receipt], int]:
    """Return the trusted receipts by execution and number, the untrusted ones, and how many copies were left out."""
    kept: dict[str, dict[int, Receipt]] = {}
    untrusted = []
    duplicates = 0
    for receipt in receipts:
        if not receipt.trusted:
            untrusted.append(receipt)
        elif (numbered := kept.get(receipt.execution)) is None:
            kept[receipt.execution] = {receipt.sequence: receipt}
        elif receipt.sequence not in numbered:
            numbered[receipt.sequence] = receipt
        else:
            duplicates += 1
            if receipt != (rival := numbered[receipt.sequence]):
                numbered[receipt.sequence] = min(rival, receipt, key=_precedence)
    return kept, untrusted, duplicates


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
        receipt.deployment or (),
    )


class Evidence:
    """An operation's receipts, sorted into units."""

    __slots__ = ("_gaps", "_kept", "_ordered", "duplicates", "effects", "others", "units")

    def __init__(self, receipts: Iterable[Receipt], now: int) -> None:
        self._kept, untrusted, self.duplicates = _sift(receipts)
        self._gaps: dict[str, int] = {}
        """For each execution with a gap, the highest sequence number that is skipped."""
        self._ordered: list[Receipt] = []
        self.effects: list[Receipt] = []
        self.others: list[Receipt] = []
        """Those that are no evidence of work: resolutions, and the events of newer writers."""
        self.units: Units = {}

        ordered, units = self._ordered, self.units
        ahead: dict[str | None, int] = {}
        for execution, numbered in self._kept.items():
            if len(numbered) <= max(numbered):
                self._gaps[execution] = max(number - 1 for number in numbered if number - 1 not in numbered)
            for receipt in numbered.values():
                if receipt.event not in EVENTS:  # It fills its place in the sequence, and changes no verdict.
                    self.others.append(receipt)
                    continue
                if receipt.arrived is not None and (lead := receipt.time - receipt.arrived) > GRACE:
                    # At face value, it would keep its relatives looking alive until its date came round.
                    ahead[receipt.handoff] = max(lead, ahead.get(receipt.handoff, 0))
                    receipt = receipt._replace(time=receipt.arrived)
                ordered.append(receipt)

        ordered.sort()
        if ahead:
            self._correct_deadlines()
        for receipt in ordered:
            if (unit := units.get(receipt.handoff)) is None:
                units[receipt.handoff] = Facts(receipt.handoff, [receipt], receipt, Timers(now))
            else:
                unit.receipts.append(receipt)
            if receipt.event == "effect":
                self.effects.append(receipt)
        for handoff_id, lead in ahead.items():
            units[handoff_id].ahead = lead
        if untrusted:
            self._flag(untrusted, now)
        self.others.sort()
        for receipt in self.others:
            if receipt.event == RESOLVED and receipt.handoff in units:
                units[receipt.handoff].resolution = receipt
        for receipt in ordered if self._gaps else ():
            if receipt.facts.get("progress.thinned") and self._gaps.get(receipt.execution, inf) < receipt.sequence:
                del self._gaps[receipt.execution]

    def _correct_deadlines(self) -> None:
        """A deadline that a fast clock set is as far ahead as the receipt that first states it."""
        leads: dict[int, int] = {}
        for place, receipt in enumerate(self._ordered):
            if (deadline := receipt.facts.get("deadline")) is not None:
                lead = leads.setdefault(deadline, self._kept[receipt.execution][receipt.sequence].time - receipt.time)
                if lead:
                    self._ordered[place] = receipt._replace(facts={**receipt.facts, "deadline": deadline - lead})

    def _flag(self, untrusted: list[Receipt], now: int) -> None:
        for receipt in sorted(untrusted, key=_precedence):
            if receipt.handoff not in self.units:
                first = receipt if receipt.arrived is None else receipt._replace(time=receipt.arrived)
                self.units[receipt.handoff] = Facts(receipt.handoff, [], first, Timers(now))
            self.units[receipt.handoff].untrusted = True

    def as_written(self, unit: Facts) -> list[Receipt]:
        """The unit's receipts with the dates that their writers gave them."""
        if not unit.ahead:
            return unit.receipts
        return sorted(self._kept[receipt.execution][receipt.sequence] for receipt in unit.receipts)

    def next_sequence(self, execution: str, known: int) -> int | None:
        """The number that follows all of the execution's receipts, of which `known` is one. None if it has a gap."""
        if execution in self._gaps:
            return None
        while known in self._kept[execution]:
            known += 1
        return known

    def mark_gaps(self) -> None:
        """Charge each gap to the unit that the execution worked on; failing that, to those that it wrote for."""
        if not self._gaps:
            return
        unclaimed = set(self._gaps)
        for unit in self.units.values():
            for name, execution in unit.executions.items():
                if name in self._gaps:
                    unclaimed.discard(name)
                    unit.gap = True
                    if execution is unit.current and execution.last_change < self._gaps[name]:
                        unit.blind = True
        for receipt in self._ordered if unclaimed else ():
            subject = self.units[receipt.handoff]
            by_sender = receipt.handoff is not None and receipt.event in ("delegated", "cancel_requested")
            if receipt.execution in unclaimed and (owner := subject.parent if by_sender else subject):
                owner.gap = True
