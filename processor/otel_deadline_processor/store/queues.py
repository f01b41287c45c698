"""When each queue last moved. The columns `task` and `delegated` hold a handoff's `place_in_queue`.

A row stands for all the handoffs of a queue that were first accepted in one second, and keeps the one that was due
first. So the cost of a question depends on how many seconds it looks back, and not on the length of the queue.
"""

from collections.abc import Iterable

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.schema import QUEUES

_KEEP_EARLIEST = (
    "DO UPDATE SET delegated = excluded.delegated, accepted = excluded.accepted "
    "WHERE excluded.delegated < queues.delegated"
)


def add(db: Database, handoffs: Iterable[tuple[str, int, int]]) -> None:
    """Note `handoffs`: for each its queue, when it was due, and when it was first accepted."""
    earliest: dict[tuple[str, int], tuple[int, int]] = {}
    for queue, due, accepted in sorted(handoffs):
        earliest.setdefault((queue, accepted // SECOND), (due, accepted))
    db.insert(QUEUES, sorted((*key, *times) for key, times in earliest.items()), _KEEP_EARLIEST)


def served_since(db: Database, queue: str, instant: int) -> list[tuple[int, int]]:
    """When the handoffs of `queue` that were accepted since `instant` were due, and when accepted."""
    return db.query("SELECT delegated, accepted FROM queues WHERE task = ? AND second >= ?", queue, instant // SECOND)


def forget_before(db: Database, instant: int) -> None:
    db.delete(QUEUES, db.query(f"SELECT task, second FROM queues WHERE second < ? {db.SKIP_LOCKED}", instant // SECOND))
