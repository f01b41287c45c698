"""The three things that make an operation due: new receipts, a timer, and the end of its retention.

Each method is one transaction, so a sweep that is interrupted has not happened and is simply done again.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.labels import LabelSets
from otel_deadline_processor.engine.policy.learner import Learner
from otel_deadline_processor.engine.policy.pinning import Policy
from otel_deadline_processor.engine.publish import Publisher
from otel_deadline_processor.engine.quota import Quota
from otel_deadline_processor.engine.review import Review
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.recorder import Recorder
from otel_deadline_processor.store import gauges, inbox, meta, operations
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, unpack_state

_log = logging.getLogger(__name__)

_BYTES_A_SWEEP = 2 * 1024 * 1024
_OPERATIONS_A_SWEEP = 4_000
"""Either is about half a second's work, for which requests wait. Smaller sweeps write the same pages more often."""
_READ_TOGETHER = 50
"""Operations whose stored receipts come in one query. Many more would not stay in the processor's cache."""
_SET_ASIDE_FOR = 600 * SECOND
_LABELS_KEPT_FOR = 86_400 * SECOND
_FULL_REMEMBERED = 20


class Sweeper:
    def __init__(self, db: Database, settings: Settings, recorder: Recorder) -> None:
        self._db = db
        self._recorder = recorder
        self._retention = int(settings.retention * SECOND)
        self._announcing = settings.export is not None
        self._label_sets = LabelSets(settings.max_label_sets)
        self._learner = Learner()
        self.policy = Policy(settings.policy)
        self.full: dict[str, Quota] = {}
        """Operations lately found at a limit, so that further receipts can be refused at the door."""

    def judge_new(self, now: int, watermark: int) -> bool:
        """Judge operations with new receipts. Like the next two, it returns whether there is more to do."""
        with self._sweep(now, watermark) as publisher:
            new, more = inbox.take(self._db, _BYTES_A_SWEEP, _OPERATIONS_A_SWEEP)
            self._review(publisher, operations.claim(self._db, new, now), new)
        return more

    def judge_due(self, now: int, watermark: int) -> bool:
        with self._sweep(now, watermark) as publisher:
            due = operations.claim_reached(self._db, "due", watermark, _OPERATIONS_A_SWEEP)
            self._review(publisher, due, {})
        return len(due) == _OPERATIONS_A_SWEEP

    def expire(self, now: int, watermark: int) -> bool:
        with self._sweep(now, watermark) as publisher:
            old = operations.claim_reached(self._db, "settled", watermark - self._retention, _OPERATIONS_A_SWEEP)
            gone, newest = publisher.writes.forgotten, 0
            for row in old:
                try:
                    state = unpack_state(row.state)
                except Exception:
                    _set_aside(publisher, row, [])
                    continue
                for published in state.published_units.values():
                    publisher.withdraw(published)
                newest = max(newest, state.newest)
                gone.append(row)
                self.full.pop(row.operation, None)
            if gone:
                meta.raise_to(self._db, meta.EXPIRED_THROUGH, newest)
                publisher.measured.counts[metrics.EXPIRED, ()] += len(gone)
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

    @contextmanager
    def _sweep(self, now: int, watermark: int) -> Iterator[Publisher]:
        publisher = Publisher(now, watermark, self._label_sets, self._announcing)
        with self._db.transaction():
            yield publisher
            publisher.writes.apply(self._db, now)
        self._recorder.record(publisher.measured)
        self._learner.observed.update(task for task, _, _ in publisher.writes.observed)

    def _review(self, publisher: Publisher, rows: list[OperationRow], new: dict[str, list[bytes]]) -> None:
        if not rows:
            return
        expired_through = meta.read(self._db).get(meta.EXPIRED_THROUGH, 0)
        judging = []
        for row in rows:
            parts = new.get(row.operation, [])
            try:
                review = Review(publisher, row, parts, expired_through)
                if not review.put_off():
                    judging.append(review)
            except Exception:
                _set_aside(publisher, row, parts)
            # With nothing stored, there is no query to wait for.
            if judging and (len(judging) == _READ_TOGETHER or not judging[0].row.parts):
                self._judge(publisher, judging)
                judging = []
        self._judge(publisher, judging)
        while len(self.full) > _FULL_REMEMBERED:
            del self.full[next(iter(self.full))]

    def _judge(self, publisher: Publisher, judging: list[Review]) -> None:
        stored = operations.stored_parts(self._db, [review.row for review in judging])
        for review in judging:
            try:
                if full := review.judge(stored.pop(review.row.operation, []), self.policy):
                    self.full[review.row.operation] = full
            except Exception:
                _set_aside(publisher, review.row, review.new)


def _set_aside(publisher: Publisher, row: OperationRow, new: list[bytes]) -> None:
    """This operation has raised: keep its receipts and try it again later, while the rest go on."""
    _log.exception("operation %s could not be judged, and is set aside", row.operation)
    publisher.measured.counts[metrics.SET_ASIDE, ()] += 1
    publisher.writes.save(row, new, publisher.watermark + _SET_ASIDE_FOR, None, row.state)
