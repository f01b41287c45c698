"""A unit's repeated progress, gathered into streaks for its details and its timeline."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_deadline.contract.receipt import Receipt


class Streak(NamedTuple):
    """Reports in a row that brought nothing new."""

    began_at: int
    ended_at: int
    size: int
    tool: str | None
    """The tool or handoff, if every repeat was of one."""
    unbroken: bool
    """Nothing new has come since."""


def is_repeat(receipt: Receipt) -> bool:
    """Whether it reports a state that was seen before, and not only a new estimate."""
    facts = receipt.facts
    return facts.get("progress.changed") is False and ("progress.fingerprint" in facts or "progress.repeats" in facts)


def streaks(receipts: Iterable[Receipt]) -> Iterator[Streak]:
    """The streaks among a unit's `receipts`, which are in order."""
    repeats: list[Receipt] = []
    for receipt in receipts:
        if is_repeat(receipt):
            repeats.append(receipt)
        elif repeats and (receipt.facts.get("progress.changed") or receipt.event in ("started", "accepted")):
            yield _streak(repeats, unbroken=False)
            repeats = []
    if repeats:
        yield _streak(repeats, unbroken=True)


def _streak(repeats: list[Receipt], *, unbroken: bool) -> Streak:
    # A writer does not send every repeat, so its own count is the better one.
    last = next((each for each in reversed(repeats) if "progress.repeats" in each.facts), repeats[-1]).facts
    size = last.get("progress.repeats", len(repeats))
    return Streak(repeats[0].time, repeats[-1].time, size, last.get("progress.tool"), unbroken)
