"""The table of progress that changed no verdict. `engine/journal.py` decides what goes in it.

Rows are keyed by the number of the sweep that wrote them, so they are only ever appended. Each names the sweep that
wrote its operation's row before it, and `journal_index` has the sweep that wrote the last.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Final

from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.schema import JOURNAL, JOURNAL_INDEX

CHANGES: Final = -1
"""In place of a bucket's number, this marks a row of the index that holds one sweep's changes."""


def follow(db: Database, last_sweeps: Mapping[str, int], *, remove: bool) -> dict[str, list[bytes]]:
    """Each operation's packed lists of receipts, given the sweep that wrote its last row. 0 stands for none."""
    found: defaultdict[str, list[bytes]] = defaultdict(list)
    keys = [(sweep, operation) for operation, sweep in last_sweeps.items() if sweep]
    read: list[tuple[int, str]] = []
    while rows := db.select(JOURNAL, "previous, operation, body", keys):
        read += keys
        keys = [(previous, operation) for previous, operation, _ in rows if previous]
        for _, operation, body in rows:
            found[operation].insert(0, body)
    if remove:
        db.delete(JOURNAL, sorted(read))
    return found


def file_all(db: Database) -> None:
    """Move every row to its operation's other receipts. A negative `part` cannot clash with those that sweeps give."""
    db.query(
        "INSERT INTO receipts (born, operation, part, body) "
        "SELECT born, operation, -sweep, body FROM journal JOIN operations USING (operation) ORDER BY born, operation"
    )
    db.query("DELETE FROM journal")
    replace_index(db, [])


def read_index(db: Database) -> Iterator[tuple[int, bytes]]:
    """The `bucket` and `entries` of each row of the index, oldest first."""
    return chain.from_iterable(db.stream("SELECT bucket, entries FROM journal_index ORDER BY number"))


def replace_index(db: Database, buckets: Iterable[bytes]) -> None:
    db.query("DELETE FROM journal_index")
    db.insert(JOURNAL_INDEX, [(number, entries) for number, entries in enumerate(buckets) if entries])


def extend_index(db: Database, changed_entries: bytes) -> None:
    db.insert(JOURNAL_INDEX, [(CHANGES, changed_entries)])
