"""Delivering news from the store, at least once.

Each destination has a thread and rows of its own, so a dead one holds up neither the sweep nor the others. A round
reads the rows that are due, judges their operations afresh, sends the news, and only then records it as told. A kill
between the last two steps sends a message twice. Among replicas, a round is run by the one that has the lease.

People get a burst of `_BURST` messages, and then one every `_PACE`. When more is waiting than that allows, it goes as
one summary. The allowance is kept in the store, as the time at which it will be whole again.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import msgspec

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import VERDICTS
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.outputs.background import Background
from otel_deadline_processor.outputs.notify.cause import assess
from otel_deadline_processor.outputs.notify.destination import Destination, Undelivered
from otel_deadline_processor.outputs.notify.news import TOO_OLD, News, Told, decide, if_undelivered, withdrawal
from otel_deadline_processor.store import notices
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.notices import Notice
from otel_deadline_processor.store.records import pack

_log = logging.getLogger(__name__)

_POLL = 0.5
_LAST_CALL = 2
"""Seconds that shutdown waits for the messages that are on their way."""
_BURST = 10
_PACE = 10 * SECOND
_AFTER_SUMMARY = 30 * SECOND
_LEASE = 30 * SECOND
_LONGEST_RETRY = 30 * SECOND
_TRY_DAMAGED_AFTER = 600 * SECOND
_TIDY_EVERY = 3600 * SECOND
_MOST_IN_SUMMARY = 10_000
_MOST_ALERTS = 500

_Item = tuple[Notice, Notice, News]
"""A row as it was read, as it will be once the news is delivered, and the news."""


def _told(row: Notice) -> Told:
    return msgspec.msgpack.decode(row.told, type=Told) if row.told else Told()


def _waiting(row: Notice, news: News) -> Notice:
    return row._replace(told=pack(if_undelivered(news, _told(row))))


class Sender:
    """Delivers one destination's news. `on_worker` runs a function on the thread that may write, and waits for it."""

    def __init__(
        self,
        destination: Destination,
        stage: Stage,
        reader: Reader,
        stage_url: str,
        on_worker: Callable[[Callable[[], Any]], Any],
    ) -> None:
        self.destination = destination
        self._stage, self._reader, self._stage_url, self._on_worker = stage, reader, stage_url, on_worker
        self._db = connect(stage.settings.db)
        self._leased_until = self._failures = self._retry_at = self._tidied_at = 0
        self._noted: set[tuple[str, int]] = set()
        """While the destination is down: each waiting operation, and its `changes` when it was last looked at."""
        for result in ("sent", "failed", "dropped"):
            self._count(result, 0)

    def close(self) -> None:
        self._db.close()

    def step(self) -> bool:
        """Run one round if anything is due, and return whether more may be. Raises `Unavailable` if the store does."""
        now = self._stage.clock.now()
        if now - self._tidied_at >= _TIDY_EVERY:
            self._tidy(now)
        pausing = now < self._retry_at <= now + _LONGEST_RETRY
        if not (self._unnoted(now) if pausing else notices.due(self._db, self.destination.key, now, 1)):
            return False
        if not (self._allowance() and self._lease()):
            return False
        try:
            if self._failures:
                self._note_missed(now)
            return not pausing and self._round()
        finally:
            self._lease(release=True)

    def _unnoted(self, now: int) -> list[Notice]:
        rows = notices.due(self._db, self.destination.key, now, _MOST_IN_SUMMARY)
        self._noted &= {(row.operation, row.changes) for row in rows}
        return [row for row in rows if (row.operation, row.changes) not in self._noted]

    def _note_missed(self, now: int) -> None:
        """While the destination is down, look once at each change, since its trouble may be over by the next round."""
        looked_at = [(row, *self._look_at(row)) for row in self._unnoted(now)]
        noted = [_waiting(row, news) if news else after for row, after, news in looked_at]
        self._write(lambda: notices.save(self._stage.db, noted))
        self._noted.update((row.operation, row.changes) for row, _, news in looked_at if news)

    def _round(self) -> bool:
        destination, allowance = self.destination, self._allowance()  # Another replica may just have used some.
        if not allowance:
            return False
        # While the destination is down, one operation is enough to find out whether it is back.
        most = 1 if self._failures else _MOST_ALERTS if destination.takes_alerts else _MOST_IN_SUMMARY
        rows = notices.due(self._db, destination.key, self._stage.clock.now(), most)
        looked_at = [(row, *self._look_at(row)) for row in rows]
        if silent := [after for _, after, news in looked_at if not news]:
            self._write(lambda: notices.save(self._stage.db, silent))
        items = [(row, after, news) for row, after, news in looked_at if news]
        together = items and (destination.takes_alerts or len(items) > allowance)
        return all(map(self._deliver, [items] if together else [[item] for item in items]))

    def _look_at(self, row: Notice) -> tuple[Notice, News | None]:
        """The row as it should be stored next, and the news to deliver first."""
        now, destination = self._stage.clock.now(), self.destination
        try:
            operation = self._reader.operation(row.operation)
            if operation is None or not operation.judgement.units:
                self._count("dropped", not row.told or _told(row).missed)  # It expired before its turn came.
                return row._replace(due=notices.FINISHED), withdrawal(_told(row), now, self._stage.settings.retention)
            standing = assess(operation)
            decision = decide(_told(row), standing, now, least=destination.least, reminding=destination.takes_alerts)
        except Unavailable:
            raise
        except Exception:
            _log.exception("cannot make a message about operation %s, and will try again", row.operation)
            return row._replace(due=now + _TRY_DAMAGED_AFTER), None
        return row._replace(due=now + max(decision.wait, SECOND), told=pack(decision.told)), decision.news

    def _deliver(self, items: list[_Item]) -> bool:
        """Send these in one piece and record the result. Return whether the round may go on."""
        if not self._lease():
            return False
        destination, clock = self.destination, self._stage.clock
        try:
            destination.send([news for _, _, news in items], self._stage_url, clock.now() + clock.step)
        except Exception as error:
            # Any other exception's text might quote the URL.
            self._failed(str(error) if isinstance(error, Undelivered) else type(error).__name__)
            # They go to the back, in case it is one of them that the destination will not take.
            waiting = [_waiting(row, news)._replace(due=clock.now()) for row, _, news in items]
            self._write(lambda: notices.save(self._stage.db, waiting))
            return False
        self._count("sent", 1)
        if self._failures:
            _log.info("notifying %s again", destination.name)
        self._failures = 0

        def record() -> None:
            db, now = self._stage.db, clock.now()
            notices.save(db, [after for _, after, _ in items])
            if not destination.takes_alerts:
                after_one = max(notices.rested_at(db, destination.key), now) + _PACE
                after_summary = now + _AFTER_SUMMARY + (_BURST - 1) * _PACE
                notices.set_rested_at(db, destination.key, after_one if len(items) == 1 else after_summary)

        self._write(record)
        return True

    def _failed(self, why: str) -> None:
        self._count("failed", 1)
        if not self._failures:
            _log.warning("cannot notify %s, and will keep trying: %s", self.destination.name, why)
        self._retry_at = self._stage.clock.now() + min(SECOND << min(self._failures, 10), _LONGEST_RETRY)
        self._failures += 1

    def _allowance(self) -> int:
        """How many messages may be sent now."""
        owed = notices.rested_at(self._db, self.destination.key) - self._stage.clock.now()
        if not 0 < owed <= _BURST * _PACE + _AFTER_SUMMARY:  # More than that means that the clock was set back.
            return _BURST
        return max(0, (_BURST * _PACE - owed) // _PACE)

    def _lease(self, *, release: bool = False) -> bool:
        """Take, renew or release the lease, and return whether that succeeded. A stage without replicas needs none."""
        if not self._db.shared:
            return True
        now, key, held = self._stage.clock.now(), self.destination.key, self._leased_until
        until = 0 if release else now + _LEASE
        if not self._write(lambda: notices.lease(self._stage.db, key, held=held, now=now, until=until)):
            return False
        self._leased_until = until
        return True

    def _tidy(self, now: int) -> None:
        """Drop what has waited too long. At the start, also take up the trouble that is still going on."""
        db, key = self._stage.db, self.destination.key
        dropped = Counter(self._write(lambda: notices.drop_overdue(db, now - TOO_OLD)))
        self._count("dropped", dropped[key])
        if not self._tidied_at:
            verdicts = [name for name, verdict in VERDICTS.items() if verdict.needs_person]
            self._write(lambda: notices.add_unsettled(db, key, verdicts, now))
        self._tidied_at = now

    def _write(self, work: Callable[[], Any]) -> Any:
        def in_transaction() -> Any:
            with self._stage.db.transaction():
                return work()

        return self._on_worker(in_transaction)

    def _count(self, result: str, number: int) -> None:
        self._stage.recorder.count(metrics.NOTIFICATIONS, self.destination.name, result, by=number)


class Notifier(Background):
    """Delivers to `destinations` from `start` until `stop`, with links to the page at `stage_url`."""

    def __init__(
        self, destinations: Sequence[Destination], stage: Stage, worker: Worker, reader: Reader, stage_url: str
    ) -> None:
        senders = [
            Sender(each, stage, reader, stage_url, lambda work: worker.call(work).result()) for each in destinations
        ]
        super().__init__([(each.destination.name, partial(self._repeat, each)) for each in senders], _LAST_CALL)
        _log.info("notifying %s", ", ".join(each.name for each in destinations))

    def _repeat(self, sender: Sender) -> None:
        more = broken = False
        with closing(sender):
            while not self._stopping.wait(0 if more else _POLL):
                more = False
                try:
                    more, broken = sender.step(), False
                except Unavailable:
                    pass  # The worker reports the store's faults.
                except Exception:
                    if not broken:
                        _log.exception("cannot notify %s, and will keep trying", sender.destination.name)
                    broken = True
