"""The histories that a stage holds in memory, and their upkeep."""

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.policy.learning import Histories, histories
from otel_deadline_processor.store import observations
from otel_deadline_processor.store.database import Database

_EVERYTHING_EVERY = 60 * SECOND


class Learner:
    def __init__(self) -> None:
        self.terms: Histories = {}
        self.observed: set[str] = set()
        """Tasks that this replica has added observations for since the last refresh."""
        self._everything_at: int | None = None

    def refresh(self, db: Database, now: int) -> None:
        """Learn again from what this replica has seen, and now and then from what the others have."""
        everything = self._everything_at is None or abs(now - self._everything_at) >= _EVERYTHING_EVERY
        with db.transaction():
            if everything:
                observations.forget_old(db, now)
            rows = observations.read(db, None if everything else self.observed)
        fresh = histories(rows)
        self.terms = fresh if everything else self.terms | fresh
        self.observed.clear()
        if everything:
            self._everything_at = now
