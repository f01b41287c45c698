"""Which of the processes that promised heartbeats are alive, and how far behind their clocks are.

Each worker has one row, which a heartbeat rewrites, and one timer, which runs on the watermark. So whatever holds the
watermark also keeps workers from being given up.

| State  | Entered when                                       | When its timer fires                                 |
|--------|----------------------------------------------------|------------------------------------------------------|
| Alive  | A newer heartbeat, `started` or `accepted` arrives | After 35 s: it is lost                               |
| Exited | A heartbeat says so                                | At once: it is lost, after the receipts on their way |
| Lost   | The timer of either state above fires              | Each hour: it is forgotten, if it runs no operation  |

When a worker is lost or comes back, or its clock's lag changes, its operations are *woken*: put in the inbox with no
receipts, a bounded number in each sweep.

Silence proves nothing in three cases that do not hold the watermark:

- The worker runs on the stage's machine, and its lock in the spool shows that it is alive.
- It has not been heard since the stage began refusing its address. It is never given up meanwhile.
- It is behind a Collector that no probe passes through. It is given up only once a Collector is known to have been up
  during its silence, or after `--max-hold`. A request shows that, and so does a Collector's answer when the stage
  closes its idle connection.
"""

from collections.abc import Callable, Sequence
from typing import Any

from otel_deadline.contract.vocabulary import HEARTBEAT_INTERVAL, SECOND, WORKER_LOST_AFTER
from otel_deadline_processor.engine.reconnections import Reconnections
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.watermark import Watermark
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.ingest.batch import Heartbeat
from otel_deadline_processor.store import inbox, meta, workers
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import WorkerRow

UNTRUSTED = "?"
"""Stands before the ID in the row of heartbeats that failed authentication, which only the API reads."""

_A_SWEEP = 2_000
_KEPT_FOR = 3600 * SECOND
_LAG_WINDOW = 300 * SECOND
"""A clock's lag is the least in this window and the one before, so a delivery that was only slow does not count."""
_LAG_STEP = 5 * SECOND
"""A smaller lag, or change of it, is not worth judging the worker's operations again."""
_COLLECTOR_GAP = HEARTBEAT_INTERVAL * 3 // 2
"""With no sign of a Collector for longer than this, it may have been down."""
_COLLECTOR_UP_FOR = WORKER_LOST_AFTER - HEARTBEAT_INTERVAL
_LOOK_EVERY = 2 * SECOND
_MOST_REFUSED = 10_000


class Liveness:
    """Used by the stage's worker thread, except where a docstring says otherwise."""

    def __init__(self, db: Database, settings: Settings, watermark: Watermark) -> None:
        self._db = db
        self._watermark = watermark
        self._max_hold = int(settings.max_hold * SECOND)
        self._refused: dict[str, tuple[int, int]] = {}
        """By address, when the present series of refusals began and when the last one was."""
        self._collector_seen = self._looked_at = 0
        self._collector_address = ""
        self.collector_is_up: Callable[[], bool] = lambda: False
        """Whether a Collector's HTTP connection shows that it is running."""
        self.reconnections: Reconnections | None = None
        """Set this if the stage listens for gRPC."""
        self.local_workers: Callable[[], dict[str, bool]] = dict
        """Gives the workers on this machine, each with whether its process is running."""

    def note_refusal(self, address: str, now: int) -> None:
        """Note that a sender at `address` was turned away and will try again. Any thread may call this."""
        if address in self._refused or len(self._refused) < _MOST_REFUSED:
            self._refused[address] = self._refused.get(address, (now, now))[0], now

    def take(self, batches: Sequence[Batch], now: int) -> None:
        """Note the heartbeats and the new executions in `batches`, within the caller's transaction."""
        contacts = [(batch, batch.heartbeats, _openings(batch)) for batch in batches]
        keys = {key for _, heartbeats, openings in contacts for key in (*map(_key, heartbeats), *openings)}
        rows = workers.claim(self._db, {key: WorkerRow(key, now, now + WORKER_LOST_AFTER) for key in keys})
        for batch, heartbeats, openings in contacts:
            for heartbeat in sorted(heartbeats):
                row = rows[_key(heartbeat)]
                if heartbeat.time > row.last_heartbeat:
                    rows[row.worker] = _after_heartbeat(row, heartbeat, batch, now)
            for key, time in openings.items():
                row = rows[key]
                if time > max(row.last_heartbeat, row.last_opening):
                    rows[key] = _in_contact(row, batch, now, last_opening=time)
        workers.save(self._db, rows.values())

    def note_request(self, batch: Batch, now: int) -> None:
        """Any request from a Collector shows that it is up, whatever the request holds."""
        if batch.through_collector:
            self._collector_seen, self._collector_address = now, batch.address
        elif batch.address == self._collector_address:  # Connections from there are not all the Collector's.
            self._collector_address = ""

    def sweep(self, now: int) -> bool:
        """Fire the workers' timers and wake their operations. Returns whether more is waiting."""
        for address, (_, refused_at) in list(self._refused.items()):
            if not 0 <= now - refused_at <= WORKER_LOST_AFTER:
                del self._refused[address]
        db = self._db
        with db.transaction():
            limit = self._limit_behind_collector(now)
            due = workers.claim_due(db, self._watermark.instant, _A_SWEEP, through_collector=False)
            due += workers.claim_due(db, limit, _A_SWEEP, through_collector=True)
            self._fire(due, now)
            changed = workers.claim_changed(db, _A_SWEEP)
            more = self._wake(changed, now)
        return more or max(len(due), len(changed)) >= _A_SWEEP

    def _limit_behind_collector(self, now: int) -> int:
        """The instant up to which the timers of workers behind a Collector may fire."""
        watermark = self._watermark.instant
        if self._watermark.probing:
            return watermark
        reconnected = self._look_at_connections(now)
        seen = self._collector_seen
        stored = meta.read(self._db)
        last_seen, up_since = stored.get(meta.COLLECTOR_SEEN, 0), stored.get(meta.COLLECTOR_UP_SINCE, 0)
        if seen >= last_seen + SECOND or last_seen > now + _COLLECTOR_GAP:
            unbroken = 0 <= seen - last_seen <= _COLLECTOR_GAP * (2 if reconnected else 1)  # Those can be 20 s apart.
            last_seen, up_since = seen, up_since if unbroken else seen
            meta.write(self._db, {meta.COLLECTOR_SEEN: last_seen, meta.COLLECTOR_UP_SINCE: up_since})
        up_until = last_seen + HEARTBEAT_INTERVAL if last_seen - up_since >= _COLLECTOR_UP_FOR else 0
        return max(min(up_until, watermark), watermark - self._max_hold)

    def _look_at_connections(self, now: int) -> bool:
        """Between requests, take a Collector's connection for a sign that it is up. Return whether it reconnected."""
        if not self._collector_seen or 0 <= now - max(self._looked_at, self._collector_seen) < _LOOK_EVERY:
            return False
        self._looked_at = now
        reconnected = self.reconnections is not None and self.reconnections.look(self._collector_address)
        if reconnected or self.collector_is_up():
            self._collector_seen = now
        return reconnected

    def _fire(self, due: list[WorkerRow], now: int) -> None:
        watermark = self._watermark.instant
        watched = workers.watched(self._db, [row.worker for row in due])
        running = self.local_workers() if any(row.lost_at is None and row.worker in watched for row in due) else {}
        kept, forgotten = [], []
        for row in due:
            if row.lost_at is not None and row.worker not in watched:
                forgotten.append(row.worker)
            elif row.lost_at is not None:
                kept.append(row._replace(due=watermark + _KEPT_FOR))
            elif running.get(row.worker) and not row.exited:
                kept.append(row._replace(heard=now, due=now + WORKER_LOST_AFTER))
            elif self._may_be_refused(row):
                kept.append(row._replace(due=watermark + WORKER_LOST_AFTER))
            else:
                woken_through = "" if row.worker in watched else None
                kept.append(row._replace(lost_at=row.due, due=watermark + _KEPT_FOR, woken_through=woken_through))
        workers.remove(self._db, forgotten)
        workers.save(self._db, kept)

    def _may_be_refused(self, row: WorkerRow) -> bool:
        """Senders can share an address. One that was still heard after the refusals began is not the one refused."""
        refusals = self._refused.get(row.address)
        return refusals is not None and not row.exited and row.heard < refusals[0] + HEARTBEAT_INTERVAL

    def _wake(self, changed: list[WorkerRow], now: int) -> bool:
        woken: list[str] = []
        rows = []
        for row in changed:
            if room := _A_SWEEP - len(woken):
                found = workers.watchers(self._db, row.worker, row.woken_through or "", room)
                woken += found
                rows.append(row._replace(woken_through=found[-1] if len(found) == room else None))
        workers.save(self._db, rows)
        inbox.wake(self._db, woken, now)
        return len(woken) == _A_SWEEP


def _key(heartbeat: Heartbeat) -> str:
    return heartbeat.worker if heartbeat.trusted else UNTRUSTED + heartbeat.worker


def _openings(batch: Batch) -> dict[str, int]:
    """The workers that the batch's receipts name, each with the date of the newest."""
    newest: dict[str, int] = {}
    for receipts in batch.receipts.values():
        for receipt in receipts:
            if "worker.id" in receipt.facts and receipt.trusted:
                worker = receipt.facts["worker.id"]
                newest[worker] = max(receipt.time, newest.get(worker, 0))
    return newest


def _in_contact(row: WorkerRow, batch: Batch, now: int, **changes: Any) -> WorkerRow:
    return row._replace(
        **changes,
        heard=now,
        due=now + WORKER_LOST_AFTER,
        lost_at=None,
        exited=0,
        address=batch.address,
        through_collector=int(batch.through_collector),
        woken_through=row.woken_through if row.lost_at is None else "",
    )


def _after_heartbeat(row: WorkerRow, heartbeat: Heartbeat, batch: Batch, now: int) -> WorkerRow:
    if heartbeat.exited:  # It may come from another process, long after the death. It needs no proof of a Collector.
        row = row._replace(last_heartbeat=heartbeat.time, exited=1, through_collector=0)
        return row._replace(due=min(row.due, now)) if row.lost_at is None else row
    lag = now - heartbeat.time
    if row.lag is None or not 0 <= now - row.lag_since < _LAG_WINDOW:
        lags = {"lag": lag, "earlier_lag": row.lag, "lag_since": now}
    else:
        lags = {"lag": min(lag, row.lag)}
    row = _in_contact(row, batch, now, last_heartbeat=heartbeat.time, **lags)
    least = row.least_lag or 0
    behind = least if least > _LAG_STEP else 0
    return row._replace(behind=behind, woken_through="") if abs(behind - row.behind) > _LAG_STEP else row
