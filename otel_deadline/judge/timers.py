"""The only way in which a rule learns the time."""

from typing import Final

from otel_deadline.contract.vocabulary import SECOND

GRACE: Final = 30 * SECOND
"""Allowed for clocks that differ, receipts in transit and workers that are winding down."""


class Timers:
    """Answers whether an instant has come, and remembers the instants that it was asked about.

    No answer can differ before the earliest one still to come, so neither can anything decided from the answers.
    Questions and `now` are by the unit's clock; `pending` and `fired` are by the stage's.
    """

    __slots__ = ("behind", "fired", "now", "pending")

    def __init__(self, now: int) -> None:
        self.now = now
        self.behind = 0
        self.pending: int | None = None
        """The earliest instant asked about that is still to come."""
        self.fired = 0
        """The latest that has come."""

    def set_back(self, behind: int) -> None:
        """Allow for a unit whose clock is that far behind the stage's. Call it before any question."""
        self.now += self.behind - behind
        self.behind = behind

    def reached(self, instant: int) -> bool:
        has_come = instant <= self.now
        instant += self.behind
        if has_come:
            if instant > self.fired:
                self.fired = instant
        elif self.pending is None or instant < self.pending:
            self.pending = instant
        return has_come

    def after(self, instant: int) -> bool:
        """Strictly later than `instant`."""
        return self.reached(instant + 1)
