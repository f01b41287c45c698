"""Sweeps: judging the operations that have new receipts or a due timer, and removing those past their retention.

A sweep claims a bounded number of operations, gathers all their changes in one `Publisher`, and writes them in one
transaction. Nothing in memory changes until that commits, so a sweep that fails has not happened.

That is also how one operation's writes are all or nothing. If an operation raises, or the store refuses one of its
rows, the whole sweep is rolled back and done again with that operation *set aside*: its new receipts are kept, nothing
else about it changes, and it is tried again later. The store does not say whose row it refused, so that operation is
found by trying halves of the sweep in transactions that are rolled back. A sweep with no fault pays nothing for this.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.journal import Journal
from otel_deadline_processor.engine.labels import LabelSets
from otel_deadline_processor.engine.policy.learner import Learner
from otel_deadline_processor.engine.policy.pinning import Policy
from otel_deadline_processor.engine.publish import Publisher
from otel_deadline_processor.engine.quota import Quota
from otel_deadline_processor.engine.review import Review
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.span_reading import claim_runs
from otel_deadline_processor.engine.surroundings import Lookups
from otel_deadline_processor.engine.watermark import Watermark
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.recorder import Recorder
from otel_deadline_processor.store import gauges, inbox, meta, operations, search
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, unpack_state
from otel_deadline_processor.store.repair import undo_partial_writes

_log = logging.getLogger(__name__)

_BYTES_A_SWEEP = 2 * 1024 * 1024
_OPERATIONS_A_SWEEP = 4_000
"""Either is about half a second's work, for which requests wait. Smaller sweeps write the same pages more often."""
_READ_TOGETHER = 50
"""Operations whose receipts and workers are read together. Many more would not stay in the processor's cache."""
_SET_ASIDE_FOR = 600 * SECOND
_LABELS_KEPT_FOR = 86_400 * SECOND
_FULL_REMEMBERED = 20

_Failures = dict[str, Exception]
"""By operation ID."""


class _Claim(NamedTuple):
    rows: list[OperationRow]
    new: dict[str, list[bytes]]
    """Each operation's new receipts, packed."""
    more: bool = False
    """Whether the sweep was full, so that more may be waiting."""


class _RollBack(Exception):
    """Raised in a transaction to undo it."""


class Sweeper:
    """Each sweep takes the stage's time as `now`, returns whether there is more to do, and may raise `Unavailable`."""

    def __init__(self, db: Database, settings: Settings, recorder: Recorder, watermark: Watermark) -> None:
        self._db = db
        self._recorder = recorder
        self._watermark = watermark
        self._retention = int(settings.retention * SECOND)
        self._announcing = settings.export is not None
        self._destinations = settings.destinations
        self._label_sets = LabelSets(settings.max_label_sets)
        self._learner = Learner()
        self._periods = search.Periods()
        self.journal = Journal(db)
        self.policy = Policy(settings.policy)
        self.next_due = 0
        """No operation's timer is due before this instant, as of the last `run_timers`."""
        self.full: dict[str, Quota] = {}
        """Operations lately found at a limit, so that their further receipts can be refused on arrival."""

    def judge_new(self, now: int) -> bool:
        """Judge the operations that have new receipts."""

        def claim() -> _Claim:
            new, more = inbox.take(self._db, _BYTES_A_SWEEP, _OPERATIONS_A_SWEEP)
            new = self.journal.append_steady(new)
            return _Claim(operations.claim(self._db, new, now), new, more)

        return self._sweep(claim, now)

    def judge_spans(self, now: int) -> bool:
        """Judge the operations that have new agent spans."""
        return self._sweep(lambda: _Claim(*claim_runs(self._db, now)), now)

    def run_timers(self, now: int) -> bool:
        """Judge what is due and remove what is old. Most sweeps find neither, so one cheap look comes first."""
        watermark = self._watermark
        due, settled, in_backlog = operations.next_timers(self._db)
        self.next_due, more = 0 if in_backlog else due, False
        if due <= watermark.instant or (in_backlog and not watermark.backlog):
            more, settled = self._judge_due(now), 0  # That may have started a retention that is already over.
        if settled <= watermark.instant - self._retention:
            more |= self._expire(now)
        return more

    def _judge_due(self, now: int) -> bool:
        """Judge the operations whose timer is due, and those whose wait for a new store's backlog is over."""

        def claim() -> _Claim:
            rows = operations.claim_reached(self._db, "due", self._watermark.instant, _OPERATIONS_A_SWEEP)
            if not self._watermark.backlog:
                rows += operations.claim_backlog(self._db, _OPERATIONS_A_SWEEP - len(rows))
            return _Claim(rows, {}, len(rows) == _OPERATIONS_A_SWEEP)

        return self._sweep(claim, now)

    def _expire(self, now: int) -> bool:
        """Remove the operations whose retention has ended."""
        publisher = self._publisher(now)
        gone, newest = publisher.writes.forgotten, 0
        with self._db.transaction():
            old = operations.claim_reached(
                self._db, "settled", publisher.watermark - self._retention, _OPERATIONS_A_SWEEP
            )
            for row in old:
                try:
                    state = unpack_state(row.state)
                except Exception as error:
                    _set_aside(publisher, row, [], error)
                    continue
                publisher.retract(row, state)
                newest = max(newest, state.newest)
                gone.append(row)
            if gone:
                meta.raise_to(self._db, meta.EXPIRED_THROUGH, newest)
                publisher.measured.counts[metrics.EXPIRED, ()] += len(gone)
            publisher.writes.apply(self._db, now)
        self._committed(publisher)
        return len(old) == _OPERATIONS_A_SWEEP

    def refresh(self, now: int) -> None:
        """Release idle label sets, take in those that other replicas have admitted, and learn from recent units."""
        with self._db.transaction():
            gauges.release(self._db, now - _LABELS_KEPT_FOR)
            self._label_sets.admitted = gauges.label_sets(self._db)
        self._recorder.keep_only(self._label_sets.admitted)
        self._learner.refresh(self._db, now)
        if self.policy.file.learn:
            self.policy.learned = self._learner.terms

    def _publisher(self, now: int) -> Publisher:
        watermark = self._watermark
        lookups = Lookups(self._db, watermark.instant)
        label_sets, writes = self._label_sets.copy(), operations.Writes(destinations=self._destinations)
        period = self._periods.at(now)
        return Publisher(
            now, watermark.instant, watermark.backlog, label_sets, self._announcing, lookups, period, writes
        )

    def _sweep(self, claim: Callable[[], _Claim], now: int) -> bool:
        aside: _Failures = {}
        while True:
            publisher, claimed = self._publisher(now), _Claim([], {})
            try:
                with self._db.transaction():
                    self.journal.begin()
                    claimed = claim()
                    if failed := self._review(publisher, claimed, aside):
                        raise _RollBack
                    if claimed.rows:
                        publisher.writes.apply(self._db, now)
                    self.journal.write()
            except _RollBack:
                pass
            except Exception as error:
                suspects = [row.operation for row in claimed.rows if row.operation not in aside]
                if _is_outage(error) or not (failed := self._find_unstorable(suspects, claimed.new, now)):
                    raise
            else:
                self.journal.committed()
                self._committed(publisher)
                return claimed.more
            repaired = undo_partial_writes(self._db, failed, now)
            aside |= {operation: error for operation, error in failed.items() if operation not in repaired}

    def _find_unstorable(self, suspects: list[str], new: dict[str, list[bytes]], now: int) -> _Failures:
        """The suspects whose rows the store refuses. Nothing is written."""
        try:
            with suppress(_RollBack), self._db.transaction():
                publisher = self._publisher(now)
                self._review(publisher, _Claim(operations.claim(self._db, suspects, now), new), {})
                publisher.writes.apply(self._db, now)
                raise _RollBack
        except Exception as error:
            if _is_outage(error):
                raise
            if len(suspects) <= 1:
                return dict.fromkeys(suspects, error)
        else:
            return {}
        half = len(suspects) // 2
        return self._find_unstorable(suspects[:half], new, now) | self._find_unstorable(suspects[half:], new, now)

    def _committed(self, publisher: Publisher) -> None:
        """Bring what is kept in memory into line with a sweep that has been written."""
        self._label_sets = publisher.label_sets
        self._recorder.record(publisher.measured)
        self._learner.observed.update(task for task, _, _ in publisher.writes.observed)
        self._periods.keys += len(publisher.writes.search_keys)
        self.full |= publisher.full
        for row in publisher.writes.forgotten:
            self.full.pop(row.operation, None)
        while len(self.full) > _FULL_REMEMBERED:
            del self.full[next(iter(self.full))]

    def _review(self, publisher: Publisher, claimed: _Claim, aside: _Failures) -> _Failures:
        """Gather the claimed operations' changes. If any raised, return those: `publisher` must then be discarded."""
        if not claimed.rows:
            return {}
        expired_through = meta.read(self._db).get(meta.EXPIRED_THROUGH, 0)
        failed: _Failures = {}
        judging, aside_before = [], operations.set_aside(self._db)
        journaled = self.journal.take_out([row.operation for row in claimed.rows])
        for row in claimed.rows:
            parts = journaled.pop(row.operation, []) + claimed.new.get(row.operation, [])
            if row.operation in aside:
                _set_aside(publisher, row, parts, aside[row.operation])
                continue
            try:
                review = Review(publisher, self.journal, row, parts, expired_through)
                if row.operation in aside_before:
                    publisher.writes.taken_up_again.append((row.operation,))
                    judging.append(review)
                elif not review.put_off():
                    judging.append(review)
            except Exception as error:
                failed[row.operation] = error
            if len(judging) == _READ_TOGETHER:
                self._judge(publisher, judging, failed)
                judging = []
        self._judge(publisher, judging, failed)
        return failed

    def _judge(self, publisher: Publisher, judging: list[Review], failed: _Failures) -> None:
        stored = operations.stored_parts(self._db, [review.row for review in judging])
        publisher.lookups.read_workers({worker for review in judging for worker in review.workers()})
        for review in judging:
            try:
                review.judge(stored.pop(review.row.operation, []), self.policy)
            except Exception as error:
                if isinstance(error, Unavailable):  # From looking up a worker or a queue.
                    raise
                failed[review.row.operation] = error


def _is_outage(error: Exception) -> bool:
    """Whether the store as a whole failed, as opposed to one row's values."""
    # Both database drivers use the Python DB-API's names for the errors that a row can cause.
    causes = {kind.__name__ for kind in type(error.__cause__).__mro__}
    return isinstance(error, Unavailable) and causes.isdisjoint(("DataError", "IntegrityError"))


def _set_aside(publisher: Publisher, row: OperationRow, new: list[bytes], error: Exception) -> None:
    """Keep the operation's new receipts, and try it again later."""
    _log.error("operation %s could not be judged, and is set aside", row.operation, exc_info=error)
    publisher.measured.counts[metrics.SET_ASIDE, ()] += 1
    publisher.writes.set_aside.append((row.operation,))
    publisher.writes.save(row, new, publisher.watermark + _SET_ASIDE_FOR, None, row.state)
