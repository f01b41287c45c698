"""Receipts between their acknowledgement and their judgement. Being here is what marks an operation as due.

A row holds one commit's receipts for one shard: the operations whose IDs end in the same digit. A sweep takes whole
shards, so a backlog costs one judgement for each operation, and replicas seldom want the same one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from otel_deadline.contract.receipt import Receipt
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import pack, unpack_shard
from otel_deadline_processor.store.schema import INBOX

_ROWS_AT_ONCE = 256


def append(db: Database, batches: Iterable[Mapping[str, list[Receipt]]], arrived: int) -> None:
    """Each batch has its receipts by operation."""
    shards: defaultdict[str, dict[str, list[Receipt]]] = defaultdict(dict)
    for batch in batches:
        for operation, receipts in batch.items():
            shard = shards[operation[-1]]
            shard[operation] = shard[operation] + receipts if operation in shard else receipts
    db.insert(INBOX, [(digit, arrived, pack(shard)) for digit, shard in shards.items()])


def take(db: Database, size: int, operations: int) -> tuple[dict[str, list[bytes]], bool]:
    """Remove the shards that have waited longest, until they come to that many bytes or operations.

    Return each operation's packed lists of receipts, and whether more may be waiting.
    """
    oldest = f"SELECT shard FROM inbox ORDER BY number LIMIT 1 {db.SKIP_LOCKED}"
    its_rows = f"SELECT number FROM inbox WHERE shard = ({oldest}) ORDER BY number LIMIT ? {db.SKIP_LOCKED}"
    taken: defaultdict[str, list[bytes]] = defaultdict(list)
    while size > 0 and len(taken) < operations:
        rows = db.query(f"DELETE FROM inbox WHERE number {db.among(its_rows)} RETURNING body", _ROWS_AT_ONCE)
        if not rows:
            return taken, False
        for (body,) in rows:
            size -= len(body)
            for operation, part in unpack_shard(body).items():
                taken[operation].append(bytes(part))
    return taken, True


def oldest_arrival(db: Database) -> int | None:
    oldest = db.query("SELECT arrived FROM inbox ORDER BY number LIMIT 1")
    return oldest[0][0] if oldest else None
