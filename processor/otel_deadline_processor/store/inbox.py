"""Receipts between their acknowledgement and their judgement. A row here is what marks its operation as due."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate

from otel_deadline._contract.receipt import Receipt
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import pack
from otel_deadline_processor.store.schema import INBOX

_ROW_RECEIPTS = 256

Row = tuple[str, int, int, bytes]


def rows(receipts: Mapping[str, list[Receipt]], arrived: int) -> list[Row]:
    packed = []
    for operation, rest in receipts.items():
        if len(rest) <= _ROW_RECEIPTS:
            packed.append((operation, arrived, len(rest), pack(rest)))
        else:
            pieces = (rest[start : start + _ROW_RECEIPTS] for start in range(0, len(rest), _ROW_RECEIPTS))
            packed += [(operation, arrived, len(piece), pack(piece)) for piece in pieces]
    return packed


def append(db: Database, packed: list[Row]) -> None:
    db.insert(INBOX, packed)


def take(db: Database, receipts: int) -> tuple[dict[str, list[bytes]], bool]:
    """Remove about that many of the oldest receipts. Return them by operation, and whether more are waiting."""
    sizes = db.query("SELECT size FROM inbox ORDER BY number LIMIT ?", receipts + 1)
    if not sizes:
        return {}, False
    wanted = bisect_left(list(accumulate(size for (size,) in sizes)), receipts) + 1
    oldest = f"SELECT number FROM inbox ORDER BY number LIMIT ? {db.SKIP_LOCKED}"
    taken = db.query(f"DELETE FROM inbox WHERE number {db.among(oldest)} RETURNING operation, body", wanted)
    return by_operation(taken), len(taken) == wanted < len(sizes)


def by_operation(parts: Iterable[tuple[str, bytes]]) -> dict[str, list[bytes]]:
    grouped: dict[str, list[bytes]] = {}
    for operation, body in parts:
        grouped.setdefault(operation, []).append(body)
    return grouped


def oldest_arrival(db: Database) -> int | None:
    oldest = db.query("SELECT arrived FROM inbox ORDER BY number LIMIT 1")
    return oldest[0][0] if oldest else None
