"""Named numbers that all replicas share."""

from collections.abc import Mapping

from otel_deadline_processor.store.database import Database, replace
from otel_deadline_processor.store.schema import META

EXPIRED_THROUGH = "expired_through"
"""The time of the newest receipt that has expired."""
COLLECTOR_SEEN, COLLECTOR_UP_SINCE = "collector_seen", "collector_up_since"
"""The last sign that a Collector was up, and since when such signs have come without a gap."""
SWEEPS = "sweeps"
"""How many sweeps have changed the journal's index."""


def read(db: Database) -> dict[str, int]:
    return dict(db.query("SELECT name, value FROM meta"))


def lock(db: Database) -> dict[str, int]:
    """Read, and keep other replicas from doing the same until the transaction ends."""
    db.select(META, "value", [("format",)], lock=True)
    return read(db)


def write(db: Database, values: Mapping[str, int]) -> None:
    db.insert(META, list(values.items()), replace(META))


def raise_to(db: Database, name: str, value: int) -> None:
    db.insert(META, [(name, value)], "DO UPDATE SET value = excluded.value WHERE meta.value < excluded.value")
