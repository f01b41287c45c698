"""When each task's queue last moved.

A row stands for all the handoffs of a task that were first accepted in one second, and keeps the one that was delegated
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
    """Note `handoffs`: for each its task, when it was delegated, and when it was first accepted."""
    earliest: dict[tuple[str, int], tuple[int, int]] = {}
    for task, delegated, accepted in sorted(handoffs):
        earliest.setdefault((task, accepted // SECOND), (delegated, accepted))
    db.insert(QUEUES, sorted((*key, *times) for key, times in earliest.items()), _KEEP_EARLIEST)


def served_since(db: Database, task: str, instant: int) -> list[tuple[int, int]]:
    """When the handoffs of `task` that were accepted since `instant` were delegated, and when accepted."""
    return db.query("SELECT delegated, accepted FROM queues WHERE task = ? AND second >= ?", task, instant // SECOND)


def forget_before(db: Database, instant: int) -> None:
    db.delete(QUEUES, db.query(f"SELECT task, second FROM queues WHERE second < ? {db.SKIP_LOCKED}", instant // SECOND))
