"""Storing a healthy run's progress without reading or writing its operation's rows.

In a large store those rows are on pages of their own, and rewriting the pages costs several times as much as all else
that a receipt needs. So the stage keeps an entry in a `JournalIndex` for each steady operation (see
`judge.steadiness`): which receipt it expects next, and until when. Progress that fits is appended to the table
`journal`. Anything else, or a timer, gives the operation a `Review`, which takes its progress out of the journal along
with its new receipts.

The index in memory changes only once a sweep has committed, and the store counts the sweeps that change it. If that
count is not the one in memory, because the stage has restarted, a commit went astray or a second process uses the file,
the index is loaded again. Replicas would do that to each other all the time, so they keep no journal.
"""

from collections.abc import Iterable
from operator import attrgetter
from zlib import crc32

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import Steady, still_steady
from otel_deadline_processor.engine.journal_index import ENTRY, REMOVED, JournalIndex, key_of
from otel_deadline_processor.store import journal, meta
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.inbox import WAKE
from otel_deadline_processor.store.records import join_parts, unpack_parts
from otel_deadline_processor.store.schema import JOURNAL

_LATEST = (2**32 - 1) * SECOND
"""That an entry can hold."""
_MOST_RECEIPTS = 32
"""Of one operation in the journal."""
_SEQUENCE = attrgetter("sequence")


class Journal:
    """A sweep calls `begin` first in its transaction, `write` last, and then `committed`. Any thread may ask for
    `last_sweep`.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._index = JournalIndex()
        self._sweeps: int | None = None
        """How many sweeps the index in memory has seen."""
        self._this_sweep = 0
        self._changed: dict[str, bytes] = {}
        """This sweep's entries, by operation."""
        self._rows: list[tuple[int, str, int, bytes]] = []

    def begin(self) -> None:
        """Forget any sweep that failed, and bring memory into line with the store."""
        self._changed, self._rows = {}, []
        if not self._db.shared:
            stored = meta.read(self._db).get(meta.SWEEPS, 0)
            self._this_sweep = stored + 1
            if stored != self._sweeps:
                self._index, self._sweeps = JournalIndex.load(self._db), stored

    def append_steady(self, new: dict[str, list[bytes]]) -> dict[str, list[bytes]]:
        """Of `new`, each operation's packed receipts, journal those that are as expected. Return the others."""
        if self._db.shared:
            return new
        others = {}
        for operation, parts in new.items():
            if (entry := self._index.find(key_of(operation))) and WAKE not in parts:
                try:
                    if self._append(operation, parts, *entry):
                        continue
                except Exception:
                    pass  # A review will meet the same fault, and set the operation aside.
            others[operation] = parts
        return others

    def take_out(self, operations: Iterable[str]) -> dict[str, list[bytes]]:
        """Remove these operations' progress from the journal and return it, packed. None is expected any longer."""
        last_sweeps = {}
        for operation in () if self._db.shared else operations:
            if entry := self._index.find(key := key_of(operation)):
                self._changed[operation] = key + REMOVED
                last_sweeps[operation] = entry[-2]
        return journal.follow(self._db, last_sweeps, remove=True)

    def expect(self, operation: str, execution: str, steady: Steady) -> None:
        """Journal this execution's next progress, if it is steady. The operation must have been taken out."""
        if not self._db.shared:
            handoff, sequence, since, until, repeats_until = steady
            self._changed[operation] = ENTRY.pack(
                key_of(operation),
                _checksum(execution, handoff, sequence),
                min(since + SECOND - 1, _LATEST) // SECOND,
                min(until, _LATEST) // SECOND,
                min(repeats_until, _LATEST) // SECOND,
                0,
                0,
            )

    def write(self) -> None:
        """Append this sweep's rows. A sweep that changed no entry writes nothing, and is not counted."""
        if self._changed:
            self._db.insert(JOURNAL, sorted(self._rows))
            self._index.save(self._db, self._changed.values())
            meta.write(self._db, {meta.SWEEPS: self._this_sweep})

    def committed(self) -> None:
        """Bring memory into line with the sweep."""
        if self._changed:
            self._index.change(self._changed.values())
            self._sweeps = self._this_sweep

    def last_sweep(self, operation: str) -> int:
        """What `store.journal.follow` needs to find this operation's progress, in a snapshot taken afterwards."""
        entry = self._index.find(key_of(operation))
        return entry[-2] if entry else 0

    def _append(self, operation: str, parts: list[bytes], *entry: int) -> bool:
        """Journal `parts` if they fit the operation's `entry`, and return whether they did."""
        expected, since, until, repeats_until, last_sweep, count = entry
        receipts = unpack_parts(parts)
        receipts.sort(key=_SEQUENCE)
        _, execution, sequence, _, handoff = receipts[0][:5]
        if count + len(receipts) > _MOST_RECEIPTS or _checksum(execution, handoff, sequence) != expected:
            return False
        steady = Steady(handoff, sequence, since * SECOND, until * SECOND, repeats_until * SECOND)
        if not still_steady({execution: steady}, receipts):
            return False
        expected, count = _checksum(execution, handoff, sequence + len(receipts)), count + len(receipts)
        self._changed[operation] = ENTRY.pack(
            key_of(operation), expected, since, until, repeats_until, self._this_sweep, count
        )
        self._rows.append((self._this_sweep, operation, last_sweep, join_parts(parts)[0]))
        return True


def _checksum(execution: str, handoff: str | None, sequence: int) -> int:
    return crc32(f"{execution} {handoff} {sequence}".encode())
