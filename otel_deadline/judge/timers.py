"""The only way in which a rule learns the time."""

from typing import Final

from otel_deadline.contract.vocabulary import SECOND

GRACE: Final = 30 * SECOND
"""Allowed for clocks that differ, receipts in transit and workers that are winding down."""


class Timers:
    """Answers whether an instant has come, and remembers the instants that it was asked about.

    No answer can differ before the earliest one still to come, so neither can anything decided from the answers.
    """

    __slots__ = ("fired", "now", "pending")

    def __init__(self, now: int) -> None:
        self.now = now
        self.pending: int | None = None
        """The earliest instant asked about that is still to come."""
        self.fired = 0
        """The latest that has come."""

    def reached(self, instant: int) -> bool:
        if instant <= self.now:
            if instant > self.fired:
                self.fired = instant
            return True
        if self.pending is None or instant < self.pending:
            self.pending = instant
        return False

    def after(self, instant: int) -> bool:
        """Strictly later than `instant`."""
        return self.reached(instant + 1)
