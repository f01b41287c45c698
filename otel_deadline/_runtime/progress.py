"""Tells progress from repetition, and coalesces bursts of either.

A report is new if its fingerprint is not among the run's recent ones. The first report after a quiet interval is
written at once. Those that follow within the interval are held and merged, so a tight loop costs few receipts.
"""

from collections import OrderedDict

from otel_deadline._runtime.estimate import Pace
from otel_deadline._runtime.values import Attributes
from otel_deadline._runtime.writer import HOLD_SECONDS, Draft, Writer
from otel_deadline.contract.reading import LONGEST
from otel_deadline.contract.vocabulary import SECOND

RECENT = 1024
"""How many fingerprints a run remembers, and so the longest cycle that it recognises."""


class Progress:
    def __init__(self, writer: Writer, began: int, stall_after: int | None, fresh: bool) -> None:
        self._writer = writer
        self._recent: OrderedDict[str, None] = OrderedDict()
        self._interval = min(round(HOLD_SECONDS * SECOND), (stall_after or LONGEST) // 4)
        self._pace = Pace(fresh)
        self._began = began
        self._waits = 0
        self._waiting_since = 0

    def report(self, fingerprint: str | None, estimate: float | None, done: float | None, total: float | None) -> bool:
        writer = self._writer
        with writer.lock:
            now = writer.clock.now()
            changed = fingerprint is not None and self._is_new(fingerprint)
            worked = (self._waiting_since if self._waits else now) - self._began
            if done is None:
                self._pace.begins_after = worked
            else:
                observed = self._pace.work_left(worked, done, total)
                estimate = observed if estimate is None else estimate
            facts: Attributes = {
                "progress.changed": changed,
                "progress.fingerprint": fingerprint,
                "estimate": None if estimate is None else min(LONGEST, estimate) / SECOND,
            }
            drafts = _merged(writer.held, Draft("progress", now, facts))
            if now < writer.quiet_from:
                writer.hold(drafts)
            else:
                writer.quiet_from, writer.held = now + self._interval, drafts
                writer.release()
            return changed

    def waits(self, change: int) -> None:
        """Count a wait that opens (+1) or closes (-1). Time spent waiting is left out of the rate of work."""
        with self._writer.lock:
            now = self._writer.clock.now()
            if self._waits:
                self._began += now - self._waiting_since
            self._waits += change
            self._waiting_since = now

    def _is_new(self, fingerprint: str) -> bool:
        if fingerprint in self._recent:
            self._recent.move_to_end(fingerprint)
            return False
        self._recent[fingerprint] = None
        if len(self._recent) > RECENT:
            self._recent.popitem(last=False)
        return True


def _merged(held: list[Draft], latest: Draft) -> list[Draft]:
    """Keep what a verdict can turn on: the last change, the last estimate and the last report, each at its own time."""
    kept = [latest]
    for draft in reversed(held):
        if (draft.facts["progress.changed"] and not any(later.facts["progress.changed"] for later in kept)) or (
            draft.facts["estimate"] is not None and all(later.facts["estimate"] is None for later in kept)
        ):
            kept.insert(0, draft)
    return kept
