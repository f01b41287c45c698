"""Pulses sent and returned. They are in the store because one replica's pulse may come back to another."""

from collections.abc import Iterable

from otel_deadline_processor.store.database import KEEP, Database, replace
from otel_deadline_processor.store.schema import PROBES


def note_sent(db: Database, sent: int) -> None:
    """Called once the Collector has taken it, by when it may be back already."""
    db.insert(PROBES, [(sent, 0)], KEEP)


def note_returned(db: Database, probes: Iterable[int]) -> None:
    db.insert(PROBES, [(sent, 1) for sent in sorted(set(probes))], replace(PROBES))


def returned_through(db: Database, after: int, now: int) -> int:
    """The newest pulse sent after `after` that is back with none between still on its way; failing that, `after`."""
    for sent, returned in db.query(
        "SELECT sent, returned FROM pulses WHERE sent > ? AND sent <= ? ORDER BY sent", after, now
    ):
        if not returned:
            break
        after = sent
    return after


def keep_between(db: Database, first: int, last: int) -> None:
    """A pulse that is still on its way from before `first` is given up for lost."""
    others = f"SELECT sent FROM pulses WHERE sent NOT BETWEEN ? AND ? {db.SKIP_LOCKED}"
    db.delete(PROBES, db.query(others, first, last))
