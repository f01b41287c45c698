"""Claiming operations for a sweep, and writing what it found."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from otel_deadline_processor.answers import WorkerAnswer
from otel_deadline_processor.store import gauges, inbox, meta, notices, observations, queues, totals, workers
from otel_deadline_processor.store.database import Database, replace
from otel_deadline_processor.store.records import AFTER_BACKLOG, NEVER, Labels, OperationRow, UnitRow
from otel_deadline_processor.store.schema import (
    OPERATIONS,
    OUTBOX,
    RECEIPTS,
    SEARCH_KEYS,
    SET_ASIDE,
    TRANSITIONS,
    UNITS,
)
from otel_deadline_processor.store.totals import Changes

_COLUMNS = ", ".join(OPERATIONS.columns)


def claim(db: Database, operations: Collection[str], now: int) -> list[OperationRow]:
    """Lock these operations, waiting for any replica that is judging one. A new one has an empty state."""
    claimed = {operation: (operation, now, 0, None, None, b"") for operation in sorted(operations)}
    if db.shared:  # Each row is either created or locked unchanged, in key order, so replicas cannot deadlock.
        db.insert(OPERATIONS, list(claimed.values()), "DO UPDATE SET parts = 0 WHERE FALSE")
    for row in db.select(OPERATIONS, _COLUMNS, [(operation,) for operation in claimed]):
        claimed[row[0]] = row
    return list(map(OperationRow._make, claimed.values()))


def claim_reached(db: Database, column: Literal["due", "settled"], instant: int, most: int) -> list[OperationRow]:
    """Lock up to `most` operations whose `column` is at or before `instant`, skipping any that a replica holds."""
    sql = f"SELECT {_COLUMNS} FROM operations WHERE {column} <= ? ORDER BY {column} LIMIT ? {db.SKIP_LOCKED}"
    return list(map(OperationRow._make, db.query(sql, instant, most)))


def claim_backlog(db: Database, most: int) -> list[OperationRow]:
    """Lock up to `most` of the operations whose timers wait for a new store's backlog."""
    sql = f"SELECT {_COLUMNS} FROM operations WHERE due = ? LIMIT ? {db.SKIP_LOCKED}"
    return list(map(OperationRow._make, db.query(sql, AFTER_BACKLOG, most)))


def any_in_backlog(db: Database) -> bool:
    """Whether any operation's timers wait for a new store's backlog."""
    return bool(db.query("SELECT 1 FROM operations WHERE due = ? LIMIT 1", AFTER_BACKLOG))


def lock(db: Database, operations: Collection[str]) -> list[OperationRow]:
    """Lock those of these operations that are stored."""
    return list(map(OperationRow._make, db.select(OPERATIONS, _COLUMNS, [(each,) for each in operations], lock=True)))


def ever_received(db: Database) -> bool:
    """Whether this store has ever had a receipt."""
    # A receipt goes from the inbox to an operation, and then expires. Looking in that order cannot miss one that moves.
    return (
        inbox.oldest_arrival(db) is not None
        or bool(db.query("SELECT 1 FROM operations LIMIT 1"))
        or meta.EXPIRED_THROUGH in meta.read(db)
    )


def find(db: Database, operation: str) -> OperationRow | None:
    return next(map(OperationRow._make, db.select(OPERATIONS, _COLUMNS, [(operation,)])), None)


def stored_parts(db: Database, rows: Iterable[OperationRow]) -> dict[str, list[bytes]]:
    keys = [(row.born, row.operation) for row in rows if row.parts]
    parts = defaultdict(list)
    for operation, body in db.select(RECEIPTS, "operation, body", keys):
        parts[operation].append(body)
    return parts


def set_aside(db: Database) -> set[str]:
    """The operations that could not be judged at their last try. Their stored verdicts may be out of date."""
    return {operation for (operation,) in db.query("SELECT operation FROM set_aside")}


def next_timers(db: Database) -> tuple[int, int, bool]:
    """The earliest `due` and `settled`, each `NEVER` if there is none, and whether any waits for the backlog."""
    [(due, settled, in_backlog)] = db.query(
        "SELECT (SELECT min(due) FROM operations WHERE due IS NOT NULL), "
        "(SELECT min(settled) FROM operations WHERE settled IS NOT NULL), "
        "EXISTS (SELECT 1 FROM operations WHERE due = ?)",
        AFTER_BACKLOG,
    )
    return NEVER if due is None else due, NEVER if settled is None else settled, bool(in_backlog)


@dataclass(slots=True)
class Writes:
    """The rows that one sweep changes, gathered so that each table is written once."""

    operations: list[tuple[Any, ...]] = field(default_factory=list)
    same_timers: list[tuple[Any, ...]] = field(default_factory=list)
    """Operations whose `due` and `settled` are unchanged. Not setting those columns spares their indexes a write."""
    forgotten: list[OperationRow] = field(default_factory=list)
    rewritten: list[tuple[int, str]] = field(default_factory=list)
    """Operations whose stored receipts are all replaced by those in `receipts`."""
    receipts: list[tuple[int, str, int, bytes]] = field(default_factory=list)
    removed_units: list[UnitRow] = field(default_factory=list)
    units: list[UnitRow] = field(default_factory=list)
    search_keys: list[tuple[int, int, str]] = field(default_factory=list)
    removed_search_keys: list[tuple[int, int, str]] = field(default_factory=list)
    set_aside: list[tuple[str]] = field(default_factory=list)
    taken_up_again: list[tuple[str]] = field(default_factory=list)
    transitions: list[tuple[Any, ...]] = field(default_factory=list)
    outbox: list[tuple[str, int, bytes]] = field(default_factory=list)
    destinations: Collection[str] = ()
    notices: dict[str, bool] = field(default_factory=dict)
    """The operations that `destinations` may have to hear about, as `notices.mark` takes them."""
    watched: dict[tuple[str, str], WorkerAnswer | None] = field(default_factory=dict)
    """New pairs of a worker and an operation that it runs, with what the judge was told about the worker."""
    unwatched: list[tuple[str, str]] = field(default_factory=list)
    served: list[tuple[str, int, int]] = field(default_factory=list)
    """The queued handoffs that were accepted: the task, and the times of delegation and acceptance."""
    gauges: defaultdict[tuple[Labels, str], int] = field(default_factory=lambda: defaultdict(int))
    observed: dict[tuple[str, str, int], list[int]] = field(default_factory=dict)
    totals: Changes = field(default_factory=dict)

    def save(self, row: OperationRow, parts: list[bytes], due: int | None, settled: int | None, state: bytes) -> None:
        """Store the operation's new state, and append `parts` to its receipts."""
        operation, born, count = row[:3]
        for part in parts:
            self.receipts.append((born, operation, count, part))
            count += 1
        rows = self.same_timers if due == row.due and settled == row.settled else self.operations
        rows.append((operation, born, count, due, settled, state))

    def tally(self, labels: Labels, row: UnitRow, change: int) -> None:
        """Add `change` to the gauges of the row's verdict and findings, under `labels`."""
        self.gauges[labels, row.verdict] += change
        if row.findings:
            for finding in row.findings.split():
                self.gauges[labels, finding] += change

    def _wake_if_overtaken(self, db: Database, now: int) -> None:
        """Another replica that changes a worker's status cannot see these watchers until they are committed."""
        answers = workers.answers(db, {worker for worker, _ in self.watched}, lock=True)
        inbox.wake(db, (each for (key, each), told in self.watched.items() if answers.get(key, told) != told), now)

    def apply(self, db: Database, now: int) -> None:
        """Write everything, within the caller's transaction."""
        db.insert(OPERATIONS, self.operations, replace(OPERATIONS))
        db.insert(OPERATIONS, self.same_timers, "DO UPDATE SET parts = excluded.parts, state = excluded.state")
        gone = [(row.born, row.operation) for row in self.forgotten]
        db.delete(OPERATIONS, [(operation,) for _, operation in gone])
        db.delete(TRANSITIONS, gone)
        db.delete(RECEIPTS, gone + self.rewritten)
        db.insert(RECEIPTS, self.receipts)
        db.delete(UNITS, [row[: len(UNITS.key)] for row in self.removed_units])
        db.insert(UNITS, self.units, replace(UNITS))
        db.delete(SEARCH_KEYS, sorted(self.removed_search_keys))
        db.insert(SEARCH_KEYS, sorted(self.search_keys), "DO NOTHING")
        db.delete(SET_ASIDE, self.taken_up_again)
        db.insert(SET_ASIDE, self.set_aside, "DO NOTHING")
        db.insert(TRANSITIONS, self.transitions)
        db.insert(OUTBOX, self.outbox)
        notices.mark(db, self.destinations, self.notices, now)
        workers.watch(db, self.watched, stop=self.unwatched)
        if db.shared:
            self._wake_if_overtaken(db, now)
        queues.add(db, self.served)
        # Every replica updates these rows, so they come last, to be locked for the shortest time.
        gauges.add(db, self.gauges, now)
        observations.add(db, self.observed, now)
        totals.add(db, self.totals)
