"""The stage without its listeners: it stores receipts, and sweeps for whatever is due."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter, countOf

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor import limits, metrics
from otel_deadline_processor.engine.clock import StageClock
from otel_deadline_processor.engine.liveness import Liveness
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.surroundings import QUEUE_MEMORY
from otel_deadline_processor.engine.sweeper import Sweeper
from otel_deadline_processor.engine.watermark import Watermark
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.recorder import Measurements, Recorder
from otel_deadline_processor.store import inbox, operations, outbox, probes, queues, traces, workers
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.records import NEVER

_log = logging.getLogger(__name__)

IDLE_FOR = 1.0
"""The seconds for which `Stage.idle` holds."""

_HOUSEKEEPING_EVERY = 5 * SECOND
_LONGEST_WAIT = SECOND


class Stage:
    """Everything that writes. One thread at a time calls `take` and `sweep`; any thread may read the attributes."""

    def __init__(self, settings: Settings, monotonic: Callable[[], int] = time.monotonic_ns) -> None:
        self.settings = settings
        self.db = connect(settings.db)
        self.recorder = Recorder()
        self.watermark = Watermark(settings)
        existed = self.db.prepare()
        self.span_secret = traces.secret(self.db) if settings.read_spans else None
        """The key of the digests of agent spans, or None if they are not read."""
        self.clock = StageClock(self.db.now(), int(settings.max_hold * SECOND), monotonic)
        if existed and not self.db.shared:  # With replicas, the watermark finds out whether any was listening.
            self.interrupt()
        self._sweeper = Sweeper(self.db, settings, self.recorder, self.watermark)
        self.liveness = Liveness(self.db, settings, self.watermark)
        self.policy, self.journal = self._sweeper.policy, self._sweeper.journal
        self.fault: str | None = None
        """Why the last write failed, if it did."""
        self.behind = False
        """Receipts have waited too long for the judge, and should be judged before more are taken."""
        self.idle = False
        """Unless something arrives, no sweep will have anything to do for `IDLE_FOR` seconds after the last began."""
        self.awaiting_backlog = False
        """The watermark runs, but the store is new and some operation's timers wait for the senders' backlog."""
        self._housekeeping_at: int | None = None

    @property
    def holding(self) -> bool:
        """Whether any timer is standing still."""
        return self.watermark.holding or self.awaiting_backlog or self.fault is not None

    def interrupt(self) -> None:
        """Hold the timers, because a sender was turned away and will try again. Any thread may call this."""
        self.watermark.interrupt(self.clock.now())

    def take(self, batches: Sequence[Batch]) -> None:
        """Store `batches` durably, in one transaction, or raise `Unavailable`.

        A receipt past its operation's quota is taken out of its batch, and counted in the batch's `refused`.
        """
        now = self.clock.now()
        returned: list[int] = []
        measured = Measurements()
        for batch in batches:
            self._refuse_surplus(batch)
            returned += [sent for sent in batch.probes if sent < NEVER]  # The store cannot hold a later time.
            self.liveness.note_request(batch, now)
            _measure(batch, now, measured)
        if returned or any(batch.receipts or batch.heartbeats or batch.notes for batch in batches):
            with self.db.transaction():
                inbox.append(self.db, (batch.receipts for batch in batches), now)
                traces.append(self.db, (batch.notes for batch in batches), now)
                probes.note_returned(self.db, returned)
                self.liveness.take(batches, now)
        self.recorder.record(measured)

    def sweep(self) -> bool:
        """Do a bounded share of whatever is due, and return whether more is waiting. May raise `Unavailable`."""
        self.idle = False
        self.clock.compare(self.db.now)
        with self.db.unsynced():  # An earlier watermark is always safe. Any verdict's commit also syncs this one.
            self.watermark.advance(self.db, self.clock.now)
        now = self.clock.now()
        self._keep_house(now)
        more_workers = self.liveness.sweep(now)
        more_new = self._sweeper.judge_new(now)
        self.behind = more_new and self._waited_too_long(inbox.oldest_arrival(self.db))
        if self.span_secret and self._sweeper.judge_spans(now):
            more_new = True
            self.behind |= self._waited_too_long(traces.oldest_arrival(self.db))
        more_due = self._sweeper.run_timers(now)
        only_backlog = self.watermark.backlog is not None and not self.watermark.holding
        self.awaiting_backlog = only_backlog and operations.any_in_backlog(self.db)
        more = more_workers or more_new or more_due
        self.idle = not (more or self.holding or self.watermark.backlog) and self._no_timer_soon(now)
        return more

    def _no_timer_soon(self, now: int) -> bool:
        soon = now + int((IDLE_FOR - self.settings.lateness) * SECOND)
        return self._sweeper.next_due > soon and not workers.any_due(self.db, soon)

    def _waited_too_long(self, arrived: int | None) -> bool:
        return arrived is not None and not 0 <= self.clock.now() - arrived <= _LONGEST_WAIT

    def _keep_house(self, now: int) -> None:
        if self._housekeeping_at is None or self.clock.monotonic() >= self._housekeeping_at:
            try:
                self._sweeper.refresh(now)
            except Unavailable:
                raise
            except Exception:
                _log.exception("cannot refresh the learned terms; judging goes on with the earlier ones")
            with self.db.transaction():
                queues.forget_before(self.db, self.watermark.instant - QUEUE_MEMORY)
                traces.forget_before(self.db, now - int(self.settings.retention * SECOND))
                dropped = outbox.trim(self.db, limits.UNDELIVERED_SPANS)
            self.recorder.count(metrics.SPANS, "dropped", by=dropped)
            self._housekeeping_at = self.clock.monotonic() + _HOUSEKEEPING_EVERY

    def _refuse_surplus(self, batch: Batch) -> None:
        for operation, quota in self._sweeper.full.items():
            offered = batch.receipts.pop(operation, [])
            refusals = list(map(quota.refusal, offered))
            batch.refused.update(filter(None, refusals))
            if kept := [receipt for receipt, refusal in zip(offered, refusals, strict=True) if not refusal]:
                batch.receipts[operation] = kept


def _measure(batch: Batch, now: int, measured: Measurements) -> None:
    receipts = list(chain.from_iterable(batch.receipts.values()))
    measured.counts[metrics.RECEIPTS, ("taken",)] += len(receipts)
    measured.counts[metrics.RECEIPTS, ("refused",)] += batch.refused.total()
    for heartbeat in batch.heartbeats:
        measured.counts[metrics.HEARTBEATS, ("trusted" if heartbeat.trusted else "untrusted",)] += 1
    if receipts:
        measured.counts[metrics.RECEIPTS, ("untrusted",)] += countOf(map(attrgetter("trusted"), receipts), False)
        oldest = min(map(attrgetter("time"), receipts))
        measured.samples[metrics.EVIDENCE_LAG, ()].append(max(now - oldest, 0) / SECOND)
