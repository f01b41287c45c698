"""Storing a healthy run's progress without reading or writing its operation's rows.

In a large store those rows are on pages of their own, and rewriting the pages costs several times as much as all else
that a receipt needs. So the stage keeps a few bytes in memory for each steady operation (see `judge.steadiness`): which
receipt it expects next, and until when. Progress that fits is appended to the table `journal`. Anything else, or a
timer, gives the operation a `Review`, which takes its progress out of the journal along with its new receipts.

Memory changes only once a sweep has committed, and a stage that loses it loses nothing else. The store counts the
sweeps. If its count is not the one in memory, because the stage has restarted, a commit went astray or a second process
uses the file, the whole journal is filed with the other receipts and memory starts empty. Replicas would do that to
each other all the time, so they keep no journal.
"""

import struct
from collections.abc import Collection
from contextlib import suppress
from operator import attrgetter

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import Steady, still_steady
from otel_deadline_processor.store import journal, meta
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.inbox import WAKE
from otel_deadline_processor.store.records import join_parts, unpack_parts
from otel_deadline_processor.store.schema import JOURNAL

_ENTRY = struct.Struct("<qIIIIIB")
"""The hash of the operation's ID, by which the entry is found; `_fingerprint` of the next receipt; the three instants
of its `Steady`, in seconds and rounded inwards; the sweep that wrote its last row; its receipts in the journal."""
_KEY = struct.Struct("<q").pack
_LARGEST = 2**32 - 1
_BUCKETS = 2**14
"""More and smaller ones would waste memory as they grow."""
_BUCKET_BYTES = 128 * _ENTRY.size
"""A full bucket takes no more operations, which bounds memory: to 61 MB of entries, for two million operations."""
_MOST_RECEIPTS = 32
"""Of one operation in the journal."""
_SEQUENCE = attrgetter("sequence")


class Journal:
    """A sweep calls `begin` first in its transaction, `write` last, and then `committed`. Any thread may ask for
    `last_sweep`.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        # A hash table with each bucket's entries in one byte string. A dictionary would take five times the memory.
        self._buckets = [b""] * _BUCKETS
        self._sweeps: int | None = None
        self._this_sweep = 0
        self._changed: dict[str, bytes] = {}
        """This sweep's entries. An empty one removes the operation's."""
        self._rows: list[tuple[int, str, int, bytes]] = []

    def begin(self) -> None:
        """Forget any sweep that failed, and check that memory still agrees with the store."""
        self._changed, self._rows = {}, []
        if not self._db.shared:
            stored = meta.read(self._db).get(meta.SWEEPS, 0)
            self._this_sweep = stored + 1
            if stored != self._sweeps:
                self._buckets, self._sweeps = [b""] * _BUCKETS, None
                journal.file_all(self._db)

    def append_steady(self, new: dict[str, list[bytes]]) -> dict[str, list[bytes]]:
        """Of `new`, each operation's packed receipts, journal those that are as expected. Return the others."""
        others = {}
        for operation, parts in new.items():
            if (entry := self._find(operation)) and WAKE not in parts:
                with suppress(Exception):  # A review will meet the same fault, and set the operation aside.
                    if self._append(operation, parts, *entry):
                        continue
            others[operation] = parts
        return others

    def take_out(self, operations: Collection[str]) -> dict[str, list[bytes]]:
        """Remove these operations' progress from the journal and return it, packed. None is expected any longer."""
        if self._db.shared:
            return {}
        self._changed = dict.fromkeys(operations, b"") | self._changed
        last_sweeps = {operation: entry[-2] for operation in operations if (entry := self._find(operation))}
        return journal.follow(self._db, last_sweeps, remove=True)

    def expect(self, operation: str, execution: str, steady: Steady) -> None:
        """Journal this execution's next progress, if it is steady. The operation must have been taken out."""
        if not self._db.shared:
            handoff, sequence, since, until, repeats_until = steady
            seconds = (min(instant // SECOND, _LARGEST) for instant in (since + SECOND - 1, until, repeats_until))
            expected = _fingerprint(execution, handoff, sequence)
            self._changed[operation] = _ENTRY.pack(hash(operation), expected, *seconds, 0, 0)

    def write(self) -> None:
        """Append this sweep's rows. A sweep that touched no operation writes nothing, and is not counted."""
        if self._changed:
            self._db.insert(JOURNAL, sorted(self._rows))
            meta.write(self._db, {meta.SWEEPS: self._this_sweep})

    def committed(self) -> None:
        """Bring memory into line with the sweep."""
        self._sweeps = self._this_sweep if self._changed else self._this_sweep - 1
        buckets = self._buckets
        for operation, entry in self._changed.items():
            key = hash(operation)
            bucket = buckets[key % _BUCKETS]
            if (start := bucket.find(_KEY(key))) >= 0:
                buckets[key % _BUCKETS] = bucket[:start] + entry + bucket[start + _ENTRY.size :]
            elif entry and len(bucket) < _BUCKET_BYTES:
                buckets[key % _BUCKETS] = bucket + entry

    def last_sweep(self, operation: str) -> int:
        """What `store.journal.follow` needs to find this operation's progress, in a snapshot taken afterwards."""
        entry = self._find(operation)
        return entry[-2] if entry else 0

    def _find(self, operation: str) -> tuple[int, ...] | None:
        key = hash(operation)
        bucket = self._buckets[key % _BUCKETS]
        start = bucket.find(_KEY(key))
        return _ENTRY.unpack_from(bucket, start) if start >= 0 else None

    def _append(self, operation: str, parts: list[bytes], *entry: int) -> bool:
        """Journal `parts` if they fit the operation's `entry`, and return whether they did."""
        key, expected, since, until, repeats_until, last_sweep, count = entry
        receipts = unpack_parts(parts)
        receipts.sort(key=_SEQUENCE)
        _, execution, sequence, _, handoff = receipts[0][:5]
        if count + len(receipts) > _MOST_RECEIPTS or _fingerprint(execution, handoff, sequence) != expected:
            return False
        steady = Steady(handoff, sequence, since * SECOND, until * SECOND, repeats_until * SECOND)
        if not still_steady({execution: steady}, receipts):
            return False
        expected, count = _fingerprint(execution, handoff, sequence + len(receipts)), count + len(receipts)
        self._changed[operation] = _ENTRY.pack(key, expected, since, until, repeats_until, self._this_sweep, count)
        self._rows.append((self._this_sweep, operation, last_sweep, join_parts(parts)[0]))
        return True


def _fingerprint(execution: str, handoff: str | None, sequence: int) -> int:
    return hash((execution, handoff, sequence)) & _LARGEST
