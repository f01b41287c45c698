"""The table of progress that changed no verdict. `engine/journal.py` decides what goes in it.

Rows are keyed by the number of the sweep that wrote them, so they are only ever appended. No index finds an operation's
rows. Each names the sweep that wrote the one before it, and the stage remembers the sweep that wrote the last.
"""

from collections import defaultdict
from collections.abc import Mapping

from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.schema import JOURNAL


def follow(db: Database, last_sweeps: Mapping[str, int], *, remove: bool) -> dict[str, list[bytes]]:
    """Each operation's packed lists of receipts, given the sweep that wrote its last row. 0 stands for none."""
    found: defaultdict[str, list[bytes]] = defaultdict(list)
    keys = [(sweep, operation) for operation, sweep in last_sweeps.items() if sweep]
    while rows := db.select(JOURNAL, "previous, operation, body", keys):
        if remove:
            db.delete(JOURNAL, keys)
        keys = [(previous, operation) for previous, operation, _ in rows if previous]
        for _, operation, body in rows:
            found[operation].insert(0, body)
    return found


def file_all(db: Database) -> None:
    """Move every row to its operation's other receipts. A negative `part` cannot clash with those that sweeps give."""
    db.query(
        "INSERT INTO receipts (born, operation, part, body) "
        "SELECT born, operation, -sweep, body FROM journal JOIN operations USING (operation) ORDER BY born, operation"
    )
    db.query("DELETE FROM journal")
