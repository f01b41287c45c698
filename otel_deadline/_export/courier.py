"""Decides what to send and when. It gives up no receipt: only the spool's limits do."""

import os
import threading
import time
from collections.abc import Callable

from opentelemetry.sdk.resources import Resource

from otel_deadline._export import lines
from otel_deadline._export.destination import Destination
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.segment import Segment
from otel_deadline._export.spool import Spool
from otel_deadline._export.transport import Failure, Transport, quieten_libraries

SCAN_EVERY = 2.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 5.0
_SPLIT_REQUESTS = 32
"""Enough to single out one receipt of a full segment."""

importing = threading.RLock()
"""A fork waits for this: a child would hang on any module that the sender was halfway through importing."""


class Courier:
    """A failure puts a segment behind the others, so that it cannot block them."""

    def __init__(
        self, spool: Spool, destination: Destination, report: Report, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._spool = spool
        self._destination = destination
        self._report = report
        self._clock = clock
        self._transport: Transport | None = None
        self._failures: dict[str, int] = {}
        self._down = False
        """Our own receipts failed their first attempt since the last delivery, so new ones wait out the pause too."""
        self._pause = 0.0
        self._retry_at = self._scan_at = self._sealed_at = clock()

    def next_round(self) -> float:
        """Seconds until there is work, if no receipt comes first."""
        due = self._retry_at if self._down else min(self._scan_at, self._retry_at) if self._failures else self._scan_at
        return max(due - self._clock(), 0)

    def round(self, *, urgent: bool = False) -> bool:
        """Sends what is due. False if something failed."""
        now = self._clock()
        retrying = urgent or now >= self._retry_at
        if self._down and not retrying:
            return False
        # A long outage would otherwise leave a small file for every pause.
        if not self._down or len(self._failures) < 8 or now - self._sealed_at > 60:
            self._spool.seal()
            self._sealed_at = now
        segments = {segment.name: segment for segment in self._spool.own()}
        if urgent or now >= self._scan_at or (retrying and self._failures):
            self._scan_at = now + SCAN_EVERY
            segments = {segment.name: segment for segment in self._spool.scan()} | segments
            self._failures = {name: count for name, count in self._failures.items() if name in segments}
        succeeded, delivered = True, False
        for name in sorted(segments, key=lambda name: (self._failures.get(name, 0), segments[name].turn, name)):
            if name in self._failures and not retrying:
                break
            sent, failure = self._send(segments[name])
            if sent:
                delivered = True
                self._note_delivery()
            if failure is None:
                continue
            succeeded = False
            go_on = failure.refused and delivered
            self._note_failure(name, failure, down=not go_on and not segments[name].turn)
            if not go_on:
                break
        if succeeded and retrying:  # What is left is in another process's hands.
            self._retry_at = self._clock() + SCAN_EVERY if self._failures else now
            self._down = False
        return succeeded

    def close(self) -> None:
        if self._transport is not None or self._destination.identity is None:
            self._connected().close()

    def _send(self, segment: Segment) -> tuple[int, Failure | None]:
        """How many receipts were delivered, and why the rest were not."""
        with segment.claim() as data:
            if data is None:
                return 0, None
            attributes, records, damaged = lines.read(data)
            attributes = attributes or {"service.name": self._spool.resource().get("service.name", "")}
            left, failure = self._deliver(Resource(attributes), records) if records else ([], None)
            if not left:
                segment.remove()
                self._failures.pop(segment.name, None)
            elif damaged or left != records:
                segment.replace(lines.header(attributes) + b"".join(map(lines.line, left)))
            else:
                segment.postpone()
            self._report.drop(damaged, "damaged")
            return len(records) - len(left), failure

    def _deliver(self, resource: Resource, records: list[Record]) -> tuple[list[Record], Failure | None]:
        """Halves a refused batch until the fault stands alone. Returns what is left, the untried first."""
        parts, refused, last = [records], [], None
        for _ in range(_SPLIT_REQUESTS):
            if not parts:
                break
            part = parts.pop()
            try:
                failure = self._connected().deliver(resource, part)
            except Exception as error:
                failure = Failure(type(error).__name__)
            if failure is None:
                continue
            last = failure
            if len(part) == 1 and (failure.refused or part is not records):
                refused += part
            elif failure.refused:
                parts += part[len(part) // 2 :], part[: len(part) // 2]
            else:
                parts.append(part)
                break
        return [record for part in reversed(parts) for record in part] + refused, last

    def _connected(self) -> Transport:
        if self._transport is None:
            with importing:
                quieten_libraries()
                self._transport = self._destination.connect()
                quieten_libraries()
        return self._transport

    def _note_delivery(self) -> None:
        if self._down:
            self._down, self._pause, self._retry_at = False, 0.0, self._clock()
        self._report.recovery(self._destination.label)

    def _note_failure(self, name: str, failure: Failure, *, down: bool) -> None:
        now = self._clock()
        if not self._failures:
            self._pause = 0.0
        self._down |= down and name not in self._failures
        self._failures[name] = self._failures.get(name, 0) + 1
        self._pause = min(self._pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
        # Spread out, so that a fleet does not come back in step. `random` is the host's, and may be seeded.
        self._retry_at = now + self._pause * (1 - os.urandom(1)[0] / 1280)
        if self._failures[name] == 1:
            self._report.outage(self._destination.label, failure.cause, now)
