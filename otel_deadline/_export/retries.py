"""Decides what to send and when. It never drops a receipt: only the spool's limits do that.

The spool is a queue of segments, each of which is one batch. `send_due` sends them in order and stops at a failure. A
segment that failed goes behind the others, so one bad batch cannot block newer receipts.

| State       | Entered when                        | New receipts | A flush      | Left when                      |
|-------------|-------------------------------------|--------------|--------------|--------------------------------|
| Healthy     | No segment has failed               | Go at once   | Sends        | A request fails                |
| Backing off | One of our new segments fails       | Wait         | Tries once   | Any request succeeds           |
| Retrying    | Only older segments keep failing    | Go at once   | Tries once   | They are delivered, or expire  |
| Throttled   | Retry-After or RetryInfo is given   | Wait         | Returns      | That time has passed           |

The pause between attempts doubles from `FIRST_PAUSE` to `LONGEST_PAUSE`, and starts again whenever the failing
segments make progress. Pauses are short because the stage holds its timers for only 30 s after an outage: receipts
that come later than that cause false alarms.

A refusal, such as HTTP 400, may be about one receipt or about the size of the request. So the next request carries
half as many receipts, and the refused ones go to the back of their segment. Two refusals in a row end the attempt,
which keeps the rate low when the destination refuses everything.

Heartbeats go in every state but Throttled. One that fails changes no state, unless its answer throttles.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from otel_deadline._export import lifecycle, lines, presence
from otel_deadline._export.destination import Destination
from otel_deadline._export.heartbeat import Heartbeat
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.segment import FileSegment, Segment
from otel_deadline._export.spool import Spool
from otel_deadline._export.transport import Failure, Transport, quieten_libraries

SCAN_EVERY = 2.0
"""The most seconds between looks for segments that other processes have left.

It is also the longest that routine progress waits. With the second for which progress may be held before that,
it must stay well under the stage's default `--lateness` of 5 s.
"""
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
LONGEST_THROTTLE = 20.0
"""A longer Retry-After is cut to this, so that the next attempt falls within the stage's hold."""
_REFUSALS_IN_A_ROW = 2
_SMALL_FILES, _SEAL_EVERY = 8, 60
"""Once an outage has left this many segments, a new one is started only after this many seconds."""


@dataclass
class _Failed:
    """What is remembered about a segment that has failed."""

    attempts: int
    batch_size: int
    """The most receipts that its next request may carry."""


class Retrier:
    def __init__(
        self,
        spool: Spool,
        destination: Destination,
        report: Report,
        clock: Callable[[], float] = time.monotonic,
        heartbeat: Heartbeat | None = None,
    ) -> None:
        self.backing_off = self.has_delivered = False
        self._spool = spool
        self._destination = destination
        self._report = report
        self._clock = clock
        self._heartbeat = heartbeat or Heartbeat(None)
        self._presence: FileSegment | None = None
        self._marked_cut_off = False
        self._dead: list[str] = []
        self._transport: Transport | None = None
        self._failed: dict[str, _Failed] = {}
        self._pause = 0.0
        self._retry_at = self._throttled_until = self._scan_at = self._sealed_at = clock()

    def seconds_until_due(self) -> float:
        """How long the sender may sleep, unless a receipt comes first."""
        due = self._scan_at
        if self.backing_off:
            due = self._retry_at
        elif self._failed:
            due = min(due, self._retry_at)
        now = self._clock()
        if self._owes_heartbeats():
            due = min(due, max(now + self._heartbeat.seconds_until_due(), self._throttled_until))
        return max(due - now, 0)

    def send_due(self, *, flush: bool = False) -> bool:
        """Send what the table above allows. False if something failed or has to wait."""
        try:
            return self._send_due(flush)
        finally:
            self._spool.release()

    def _send_due(self, flush: bool) -> bool:
        now = self._clock()
        retry_due = flush or now >= self._retry_at
        if now < self._throttled_until or (self.backing_off and not retry_due):
            return False
        succeeded, destination_is_up = True, False
        for segment in self._queue(now, scan=flush or (retry_due and bool(self._failed))):
            is_new = segment.name not in self._failed
            if not (is_new or retry_due):
                break
            delivered, failure = self._send(segment)
            if delivered:
                destination_is_up = True
                self._note_delivery(progress=not is_new)
            if failure is None:
                continue
            succeeded = False
            only_this_batch = failure.refused and destination_is_up
            self._note_failure(failure, outage=is_new and segment.is_ours and not only_this_batch)
            if is_new:
                self._report.outage(self._destination.label, failure.cause, now)
            if not (only_this_batch and (is_new or delivered)):
                break
        if succeeded and retry_due:  # Any segment that is left is locked by another process, which is sending it.
            self._retry_at = self._clock() + SCAN_EVERY if self._failed else now
            self.backing_off = False
        if succeeded and self._dead and not self._failed:
            dead, self._dead = self._dead, []
            self._send_alone([self._heartbeat.record(worker_id, exited=True) for worker_id in dead])
        return succeeded

    def send_heartbeat(self) -> None:
        """Send the heartbeat by itself, if it is due and no request for receipts has carried it."""
        heartbeat = self._heartbeat
        if heartbeat.open_executions and not self._presence and (directory := self._spool.shared_directory()):
            self._presence = presence.mark_alive(directory, heartbeat.worker_id)
        # New receipts are about to be sent, and will carry it.
        can_wait = self._spool.has_unsealed and not self.backing_off and not self._failed
        if heartbeat.is_due() and self._owes_heartbeats() and self._clock() >= self._throttled_until and not can_wait:
            heartbeat.note_attempt()
            self._send_alone([heartbeat.record()])

    def send_exit(self) -> None:
        """Say that this process is ending with runs still open."""
        self._send_alone([self._heartbeat.record(exited=True)])

    def withdraw_presence(self) -> None:
        """Keep other processes from reporting this one as dead. Any thread may call this."""
        if self._presence:
            self._presence.remove()

    def close(self) -> None:
        # A given exporter is shut down even if it was never used. Our own transports are not built just to be closed.
        if self._transport is not None or self._destination.identity is None:
            self._connected().close()

    def _owes_heartbeats(self) -> bool:
        """Until the stage has a run's last receipt, it takes the run for open."""
        heartbeat, spool = self._heartbeat, self._spool
        return heartbeat.promised and bool(heartbeat.open_executions or spool.has_unsealed or spool.own())

    def _send_alone(self, heartbeats: list[Record]) -> None:
        failure = self._export(self._spool.resource(), heartbeats)
        if failure and failure.retry_after:
            self._note_failure(failure, outage=False)

    def _export(self, resource: dict[str, str], records: list[Record]) -> Failure | None:
        try:
            failure = self._connected().export(resource, records)
        except Exception as error:
            failure = Failure(type(error).__name__)
        if self._presence and self._marked_cut_off != (failure is not None):
            self._marked_cut_off = failure is not None
            presence.mark_cut_off(self._presence, self._marked_cut_off)
        return failure

    def _export_with_heartbeat(self, resource: dict[str, str], records: list[Record]) -> Failure | None:
        if not (self._heartbeat.is_due() and self._owes_heartbeats()):
            return self._export(resource, records)
        failure = self._export(resource, [*records, self._heartbeat.record()])
        if failure is None or not failure.refused:
            self._heartbeat.note_attempt()
        return failure

    def _queue(self, now: float, *, scan: bool) -> list[Segment]:
        """The segments in the order of sending: fewest failures first, then our own, then the oldest."""
        if not self.backing_off or len(self._failed) < _SMALL_FILES or now - self._sealed_at > _SEAL_EVERY:
            self._spool.seal(hold=True)
            self._sealed_at = now
        segments = {segment.name: segment for segment in self._spool.own()}
        if scan or now >= self._scan_at - SCAN_EVERY / 2:  # Early, to save a wake-up and a request of its own.
            self._scan_at = now + SCAN_EVERY
            for found in self._scan():
                segments.setdefault(found.name, found)
            self._failed = {name: failed for name, failed in self._failed.items() if name in segments}
        if not self._failed:
            self._pause = 0.0
        return sorted(segments.values(), key=lambda one: (self._attempts(one.name), one.changed_at))

    def _scan(self) -> list[Segment]:
        """The segments in the service's directory, by name. It also notes which processes have died."""
        if not self._spool.has_company(self._presence.name if self._presence else ""):
            return []
        # Before the scan, so that a dead process's last receipts are found, and sent ahead of the news.
        if not self._failed and (directory := self._spool.shared_directory()):
            self._dead += presence.find_dead(directory, self._heartbeat.worker_id)
        return self._spool.scan()[::-1]

    def _attempts(self, name: str) -> int:
        return self._failed[name].attempts if name in self._failed else 0

    def _send(self, segment: Segment) -> tuple[int, Failure | None]:
        """Send a segment and keep what is left of it. Returns how many receipts were delivered, and any failure."""
        with segment.claim() as data:
            if data is None:
                return 0, None
            resource, records, damaged = lines.read(data)
            resource = resource or {"service.name": self._spool.resource().get("service.name", "")}
            failed = self._failed.pop(segment.name, None) or _Failed(0, len(records))
            left, failure = self._send_in_batches(resource, records, failed)
            if not left:
                segment.remove()
            else:
                failed.attempts += 1
                self._failed[segment.name] = failed
                if damaged or left != records:
                    segment.replace(lines.header(resource) + b"".join(map(lines.line, left)))
                else:
                    segment.postpone()
            self._report.drop(damaged, "damaged")
            return len(records) - len(left), failure

    def _send_in_batches(
        self, resource: dict[str, str], records: list[Record], state: _Failed
    ) -> tuple[list[Record], Failure | None]:
        """Returns the receipts that are left, in their new order, and why they are left."""
        refusals = 0
        while records:
            batch, rest = records[: state.batch_size], records[state.batch_size :]
            failure = self._export_with_heartbeat(resource, batch)
            if failure is None:
                records, refusals, state.batch_size = rest, 0, 2 * len(batch)
                continue
            if not failure.refused:
                return records, failure
            records, refusals, state.batch_size = rest + batch, refusals + 1, max(len(batch) // 2, 1)
            if refusals == _REFUSALS_IN_A_ROW or len(records) == 1:
                return records, failure
        return [], None

    def _connected(self) -> Transport:
        if self._transport is None:
            with lifecycle.import_lock:
                quieten_libraries()
                self._transport = self._destination.connect()
                quieten_libraries()  # Again, for the loggers that the imports have just made.
        return self._transport

    def _note_delivery(self, *, progress: bool) -> None:
        """`progress` says that the receipts came from a segment that had failed before."""
        self.has_delivered = True
        if self.backing_off or progress:
            self.backing_off, self._pause, self._retry_at = False, 0.0, self._clock()
        self._report.recovery(self._destination.label)

    def _note_failure(self, failure: Failure, *, outage: bool) -> None:
        now = self._clock()
        self.backing_off |= outage or failure.retry_after > 0
        self._pause = min(self._pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
        # Up to a fifth less, so that a fleet does not retry in step. Not `random`, which the application may seed.
        jitter = 1 - 0.2 * os.urandom(1)[0] / 256
        self._dead = []  # That news must not come late. The stage will find out by their silence.
        self._throttled_until = now + min(failure.retry_after, LONGEST_THROTTLE)
        self._retry_at = max(now + self._pause * jitter, self._throttled_until)
