"""Everything that only reads. Each thread has a connection of its own, so a reader never waits for the writer."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import FINDINGS, VERDICTS, Judgement
from otel_deadline_processor import metrics
from otel_deadline_processor.engine import search
from otel_deadline_processor.engine.labels import OTHER, UNKNOWN
from otel_deadline_processor.engine.liveness import UNTRUSTED
from otel_deadline_processor.engine.review import judging_instant, verdicts
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.recorder import Snapshot
from otel_deadline_processor.store import gauges, inbox, journal, operations, outbox, units, workers
from otel_deadline_processor.store.database import Database, connect
from otel_deadline_processor.store.records import Labels, State, UnitRow, WorkerRow, unpack_parts, unpack_state

_T = TypeVar("_T")


class Operation(NamedTuple):
    id: str
    judged_at: int
    judgement: Judgement
    receipts: list[Receipt]
    history: list[units.Transition]
    state: State
    last_heard: Mapping[str, int] = {}
    """By worker ID, when each process that is running one of its units was last heard from."""
    calls: search.Calls = search.Calls()
    """Empty, unless it has been filled in from `Reader.calls`."""


class Reader:
    """Its methods, except `snapshot`, raise `Unavailable` while the store is out of reach."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._connections: dict[int, Database] = {}

    @property
    def _db(self) -> Database:
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = connect(self._stage.settings.db)
        return self._connections[thread]

    def close(self) -> None:
        for db in self._connections.values():
            db.close()

    def operation(self, operation_id: str) -> Operation | None:
        """The operation with this ID, judged afresh so that its numbers are current; None if it is unknown."""
        last_sweep = self._stage.journal.last_sweep(operation_id)
        with self._db.transaction(read_only=True):
            row = operations.find(self._db, operation_id)
            if row is None:
                return None
            parts = operations.stored_parts(self._db, [row]).get(operation_id, [])
            parts += journal.follow(self._db, {operation_id: last_sweep}, remove=False).get(operation_id, [])
            history = units.history(self._db, row)
        state = unpack_state(row.state) if row.state else State()
        receipts = unpack_parts(parts)
        watermark = self._stage.watermark
        at = judging_instant(state, receipts, watermark.instant, watermark.backlog)
        judgement = verdicts(state, receipts, at, self._stage.policy, state.answers)
        running = {unit.worker_id for unit in judgement.units.values() if unit.worker_id}
        heard = {key: row.heard for key, row in workers.find(self._db, running).items()}
        return Operation(operation_id, at, judgement, receipts, history, state, heard)

    def calls(self, operation: Operation) -> search.Calls:
        """The operations in other services that called this one, or that it called."""
        return search.calls(self._db, operation.id, operation.judgement)

    def find(self, pasted: str) -> list[search.Match]:
        return search.find(self._db, pasted)

    def having(self, ref: str | None, trace_id: str | None) -> list[UnitRow]:
        """The units that have this ref and are in this trace, newest first. One of the two may be None."""
        found = [set(search.with_ref(self._db, ref))] if ref else []
        found += [set(search.in_trace(self._db, trace_id))] if trace_id else []
        return sorted(set.intersection(*found), key=lambda row: row[:3], reverse=True)

    def count_for_others(self, wanted: units.Filter) -> Counter[str]:
        return units.count_for_others(self._db, wanted)

    def worker(self, worker_id: str) -> WorkerRow | None:
        """What is known of the process with this ID or, failing that, of heartbeats for it that were not trusted."""
        found = workers.find(self._db, [worker_id, UNTRUSTED + worker_id])
        return found.get(worker_id) or found.get(UNTRUSTED + worker_id)

    def newest(self, wanted: units.Filter, most: int, after: units.Position | None = None) -> list[UnitRow]:
        return units.newest(self._db, wanted, most, after)

    def count(self, wanted: units.Filter) -> int:
        return units.count(self._db, wanted)

    def former(self, wanted: units.Filter, most: int) -> list[tuple[int, UnitRow]]:
        return units.former(self._db, wanted, most)

    def names(self) -> list[tuple[str, str | None]]:
        return units.names(self._db)

    def read(self, reading: Callable[[Database], _T]) -> _T:
        """Give `reading` one snapshot of the store, and return its result."""
        with self._db.transaction(read_only=True):
            return reading(self._db)

    def set_aside(self) -> set[str]:
        return operations.set_aside(self._db)

    def ever_received(self) -> bool:
        """Whether the store has ever had a receipt."""
        return operations.ever_received(self._db)

    def counts(self) -> dict[Labels, dict[str, int]]:
        return gauges.read(self._db)

    def snapshot(self) -> Snapshot:
        """Every metric's value. While the store is out of reach, the gauges that come from it are left out."""
        stage = self._stage
        snapshot = stage.recorder.snapshot()
        health: dict[metrics.Metric, float] = {
            metrics.WATERMARK_LAG: (stage.clock.now() - stage.watermark.instant) / SECOND,
            metrics.HOLDING: stage.holding,
            metrics.CLOCK_STEP: stage.clock.step / SECOND,
            metrics.STORE_UP: stage.fault is None,
        }
        try:
            counts = self.counts()
            health |= self._store_health()
            snapshot[metrics.UNROUTED_AGE] = {**self._unrouted_ages(counts)}
        except Unavailable:
            health[metrics.STORE_UP] = False
        else:
            for metric, names in ((metrics.UNITS, VERDICTS), (metrics.FLAGGED, FINDINGS)):
                snapshot[metric] = {(*labels, name): counts[labels].get(name, 0) for labels in counts for name in names}
        return snapshot | {metric: {(): float(value)} for metric, value in health.items()}

    def _unrouted_ages(self, counts: dict[Labels, dict[str, int]]) -> dict[tuple[str, ...], float]:
        """By the timers' clock, so that an answer that is stuck on its way pages nobody."""
        watermark = self._stage.watermark.instant
        ages: dict[tuple[str, ...], float] = dict.fromkeys(counts, 0)
        for service, task, is_run, opened in units.oldest_unrouted(self._db, watermark):
            service, unit = service or UNKNOWN, "run" if is_run else "handoff"
            for labels in ((service, task or UNKNOWN, unit), (service, OTHER, unit), (OTHER, OTHER, unit)):
                if counts.get(labels, {}).get("waiting_unrouted"):
                    ages[labels] = max(ages[labels], (watermark - opened) / SECOND)
                    break
        return ages

    def _store_health(self) -> dict[metrics.Metric, float]:
        now, watermark = self._stage.clock.now(), self._stage.watermark.instant
        waits = (
            now - (inbox.oldest_arrival(self._db) or now),
            watermark - (operations.next_timers(self._db)[0] or watermark),
        )
        return {
            metrics.SWEEP_LAG: max(0, *waits) / SECOND,
            metrics.STORE_SIZE: self._db.size(),
            metrics.UNJUDGED: len(self.set_aside()),
            metrics.SPAN_BACKLOG: outbox.backlog(self._db),
        }
