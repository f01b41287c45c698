"""Upgrading a format 1 store of a million units, and then finding an operation in it from each kind of ID.

The store is made of copies of one finished operation from the released fixture, a run with one handoff. They have
their own IDs, and were first seen over a week, which is the default retention.
"""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks import Row
from benchmarks._load import Cost, cost, scaled
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine import search
from otel_deadline_processor.store.database import Database, connect
from tests.stage.test_store import FORMATS

UNITS = 1_000_000

_WEEK = 7 * 86_400 * SECOND
_OPERATION, _HANDOFF, _TRACE = "0042e6571905cfbb8d327a716cd0dc2b", "aaa9402664f1a41f", b"the trace's ID.."
_TABLES = ("operations", "receipts", "units", "transitions")


def _ids(number: int) -> tuple[str, str, bytes]:
    """The IDs of a copy's operation, handoff and trace."""
    digest = hashlib.sha512(b"%d" % number).digest()
    return digest[:16].hex(), digest[16:24].hex(), digest[24:40]


def _write_store(path: Path, operations: int) -> None:
    shutil.copy(FORMATS / "format-1.db", path)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000; DELETE FROM inbox")
        models = {
            name: db.execute(f"SELECT * FROM {name} WHERE operation = ?", [_OPERATION]).fetchall() for name in _TABLES
        }
        [(born, *key, body)] = models["receipts"]
        receipts = [[*receipt[:7], _TRACE + bytes(16), *receipt[8:]] for receipt in msgspec.msgpack.decode(body)]
        models["receipts"] = [(born, *key, msgspec.msgpack.encode(receipts))]
        for name, rows in models.items():
            db.execute(f"DELETE FROM {name}")
            copies = (_copy(row, born, number, operations) for number in range(operations) for row in rows)
            db.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", copies)


def _copy(row: tuple[object, ...], born: int, number: int, operations: int) -> list[object]:
    """The row with the IDs of that copy, and with its times moved back."""
    (operation, handoff, trace), age = _ids(number), _WEEK - _WEEK * number // operations
    times = (born - 10 * SECOND, born - 9 * SECOND, born)  # When the run and the handoff began, and when both ended.
    changed: dict[object, object] = {_OPERATION: operation, _HANDOFF: handoff} | {each: each - age for each in times}

    def change(value: object) -> object:
        if not isinstance(value, bytes):
            return changed.get(value, value)
        for old, new in changed.items():
            value = value.replace(msgspec.msgpack.encode(old), msgspec.msgpack.encode(new))
        return value.replace(_TRACE, trace)

    return list(map(change, row))


def _search(db: Database, texts: list[str], by: str | None) -> float:
    """The slowest of these searches, in milliseconds of CPU."""
    slowest = 0.0
    for text in texts:
        began = time.process_time()
        with db.transaction(read_only=True):
            matches = search.find(db, text)
        slowest = max(slowest, time.process_time() - began)
        if [match.by for match in matches] != ([by] if by else []):
            raise RuntimeError(f"a search by {by} found {matches}")
    return slowest * 1000


def _figures(units: int) -> tuple[Cost, dict[str, float]]:
    operations = units // 2
    with tempfile.TemporaryDirectory() as folder:
        _write_store(path := Path(folder, "stage.db"), operations)
        with closing(connect(str(path))) as db:
            upgrade = cost(db.prepare, os.getpid())
        ids = [_ids(number) for number in range(0, operations, operations // 10)]
        with closing(connect(str(path))) as db:
            return upgrade, {
                "an operation's ID": _search(db, [operation for operation, _, _ in ids], "operation_id"),
                "the start of one": _search(db, [operation[:10] for operation, _, _ in ids], "prefix"),
                "a handoff's ID": _search(db, [handoff for _, handoff, _ in ids], "handoff_id"),
                "a trace ID": _search(db, [trace.hex() for _, _, trace in ids], "trace_id"),
                "a ref that no run has": _search(db, [f"order {number}" for number in range(10)], None),
            }


def measure() -> Iterator[Row]:
    units, peer = scaled(UNITS), "a tenth as many"
    (few, few_searches), (many, searches) = _figures(units // 10), _figures(units)
    yield Row(f"Upgrading a format 1 store of {units:,} units", many.seconds, "s", peer, few.seconds)
    yield Row("The same", many.cpu_seconds / units * 1e6, "µs of CPU a unit", peer, few.cpu_seconds / units * 1e7)
    for what, took in searches.items():
        yield Row(
            f"Searching {units:,} units for {what}, the slowest of ten", took, "ms of CPU", peer, few_searches[what]
        )
