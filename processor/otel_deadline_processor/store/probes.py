"""The probes that the stage has sent itself through the Collector, each known by the time when it was sent.

They are in the store because one replica's probe may come back to another.
"""

from collections.abc import Iterable

from otel_deadline_processor.store.database import KEEP, Database, replace
from otel_deadline_processor.store.schema import PROBES


def note_sent(db: Database, sent: int) -> None:
    """Record that the Collector has taken a probe. It may have come back already, and then stays returned."""
    db.insert(PROBES, [(sent, 0)], KEEP)


def note_returned(db: Database, probes: Iterable[int]) -> None:
    db.insert(PROBES, [(sent, 1) for sent in sorted(set(probes))], replace(PROBES))


def returned_through(db: Database, after: int, now: int) -> int:
    """The latest time up to which every probe sent since `after` has come back, or `after` if there is none."""
    for sent, returned in db.query(
        "SELECT sent, returned FROM probes WHERE sent > ? AND sent <= ? ORDER BY sent", after, now
    ):
        if not returned:
            break
        after = sent
    return after


def keep_between(db: Database, first: int, last: int) -> None:
    """Forget the probes sent outside these times. One that has not come back by then is taken to be lost."""
    others = f"SELECT sent FROM probes WHERE sent NOT BETWEEN ? AND ? {db.SKIP_LOCKED}"
    db.delete(PROBES, db.query(others, first, last))
