"""The few bytes that `journal` keeps about each steady operation: in memory, with a copy in the store.

In memory they are a hash table with each bucket's entries in one byte string. A dictionary would take five times the
space. The store has a *snapshot* of the buckets, followed by one row for each later sweep with the entries that it
changed. When those rows add up, a new snapshot replaces them all. So loading reads the buckets and repeats a bounded
number of changes, however long the journal is.
"""

import struct
from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Final

from otel_deadline_processor.store import journal
from otel_deadline_processor.store.database import Database

ENTRY: Final = struct.Struct("<8sIIIIIB")
"""The operation's `key_of`; a checksum of the receipt that it should send next; the three instants of its `Steady`, in
seconds and rounded inwards; the sweep that wrote its last row; and how many receipts it has in the journal."""
REMOVED: Final = bytes(ENTRY.size - 8)
"""After a key, this makes an entry that removes the operation's."""

_BUCKETS = 2**14
"""More and smaller ones would waste memory as they grow."""
_BUCKET_BYTES = 128 * ENTRY.size
"""A full bucket takes no more operations, which bounds memory: to 61 MB of entries, for two million operations."""
_FEWEST_CHANGES, _MOST_CHANGES = 2_000, 250_000
"""Between two snapshots. Within these limits, it is four times the entries of the last one."""


@lru_cache(2**13)  # A sweep asks for each key several times.
def key_of(operation: str) -> bytes:
    """A digest, so that nobody can choose an ID whose entry is another operation's."""
    return blake2b(operation.encode(), digest_size=8).digest()


class JournalIndex:
    """Any thread may call `find`."""

    def __init__(self) -> None:
        self._buckets = [b""] * _BUCKETS
        self._changes_left = _FEWEST_CHANGES
        """Until the next snapshot."""

    @classmethod
    def load(cls, db: Database) -> "JournalIndex":
        index, snapshot, changes = cls(), 0, 0
        for bucket, entries in journal.read_index(db):
            if bucket == journal.CHANGES:
                index.change(entries[start : start + ENTRY.size] for start in range(0, len(entries), ENTRY.size))
                changes += len(entries) // ENTRY.size
            else:
                index._buckets[bucket] = entries
                snapshot += len(entries)
        index._changes_left = _changes_after(snapshot) - changes
        return index

    def find(self, key: bytes) -> tuple[int, ...] | None:
        """The fields of the entry with this key, after the key itself."""
        bucket = self._buckets[(key[0] << 8 | key[1]) % _BUCKETS]
        start = bucket.find(key)
        return ENTRY.unpack_from(bucket, start)[1:] if start >= 0 else None

    def save(self, db: Database, entries: Collection[bytes]) -> None:
        """Store these changed entries, within the caller's transaction. Give them to `change` once it has committed."""
        if self._changes_left <= 0:
            journal.replace_index(db, self._buckets)
            self._changes_left = _changes_after(sum(map(len, self._buckets)))
        journal.extend_index(db, b"".join(entries))
        self._changes_left -= len(entries)

    def change(self, entries: Iterable[bytes]) -> None:
        """Add, replace or remove these entries in memory."""
        buckets = self._buckets
        for entry in entries:
            number = (entry[0] << 8 | entry[1]) % _BUCKETS
            bucket, kept = buckets[number], b"" if entry.endswith(REMOVED) else entry
            if (start := bucket.find(entry[:8])) >= 0:
                buckets[number] = bucket[:start] + kept + bucket[start + ENTRY.size :]
            elif len(bucket) < _BUCKET_BYTES:
                buckets[number] = bucket + kept


def _changes_after(snapshot_bytes: int) -> int:
    return min(max(4 * snapshot_bytes // ENTRY.size, _FEWEST_CHANGES), _MOST_CHANGES)
