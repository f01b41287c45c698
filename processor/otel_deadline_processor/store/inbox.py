"""Receipts between their acknowledgement and their judgement. Being here is what marks an operation as due.

Operations are grouped by the last hex digit of their IDs, and a row holds one commit's receipts for one group. A sweep
takes all the rows of a group together. So a backlog costs one judgement for each operation, however many commits
brought its receipts, and two replicas seldom want the same operation.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from otel_deadline.contract.receipt import Receipt
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import pack
from otel_deadline_processor.store.schema import INBOX

_log = logging.getLogger(__name__)

WAKE = pack([])
"""An empty list of receipts, which has its operation judged again."""

_ROWS_AT_ONCE = 256
_SMALLEST_PART = 35
"""The bytes of an operation's ID and `WAKE` in a row."""
_decode = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


def unpack(body: bytes) -> dict[str, msgspec.Raw]:
    """A row's packed lists of receipts, by operation. A damaged row is logged and gives none, so it blocks no other."""
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
        _log.error("a damaged row of the inbox cannot be read, so its receipts are lost: %s", error)
        return {}


def row_of(operation: str, packed: bytes, arrived: int) -> tuple[str, int, bytes]:
    """A row that holds one operation's packed list of receipts."""
    return operation[-1], arrived, pack({operation: msgspec.Raw(packed)})


def append(db: Database, batches: Iterable[Mapping[str, list[Receipt]]], arrived: int) -> None:
    """Store the batches, each of which maps operations to receipts, as having arrived at that time."""
    groups: defaultdict[str, dict[str, list[Receipt]]] = defaultdict(dict)
    for batch in batches:
        for operation, receipts in batch.items():
            group = groups[operation[-1]]
            group[operation] = group[operation] + receipts if operation in group else receipts
    db.insert(INBOX, [(digit, arrived, pack(group)) for digit, group in groups.items()])


def wake(db: Database, operations: Iterable[str], now: int) -> None:
    """Have these operations judged again, although they have no new receipts."""
    append(db, [{operation: [] for operation in operations}], now)


def take(db: Database, size: int, operations: int) -> tuple[dict[str, list[bytes]], bool]:
    """Remove the groups that have waited longest, until they come to that many bytes or operations.

    Return each operation's packed lists of receipts, and whether more may be waiting.
    """
    sizes = db.query("SELECT length(body) FROM inbox LIMIT ?", _ROWS_AT_ONCE)
    if not sizes:
        return {}, False
    # A statement for each group would be most of the work when there is little to take.
    all_fit = len(sizes) < _ROWS_AT_ONCE and sum(each for (each,) in sizes) < min(size, operations * _SMALLEST_PART)
    group = "" if all_fit else f"WHERE digit = (SELECT digit FROM inbox ORDER BY number LIMIT 1 {db.SKIP_LOCKED})"
    its_rows = f"SELECT number FROM inbox {group} ORDER BY number LIMIT ? {db.SKIP_LOCKED}"
    taken: defaultdict[str, list[bytes]] = defaultdict(list)
    while size > 0 and len(taken) < operations:
        rows = db.query(f"DELETE FROM inbox WHERE number {db.among(its_rows)} RETURNING body", _ROWS_AT_ONCE)
        if not rows:
            return taken, False
        for (body,) in rows:
            size -= len(body)
            for operation, part in unpack(body).items():
                taken[operation].append(bytes(part))
    return taken, True


def oldest_arrival(db: Database) -> int | None:
    oldest = db.query("SELECT arrived FROM inbox ORDER BY number LIMIT 1")
    return oldest[0][0] if oldest else None
