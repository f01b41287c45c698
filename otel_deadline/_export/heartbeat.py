"""The heartbeat: one span every ten seconds, by which a process with open runs says that it is alive.

A heartbeat is made at the moment of sending, and is never spooled or retried. The sender adds it to the next request
for receipts, so a backlog does not delay it, and sends it alone if there is no such request or that one is refused.
"""

import os
import time

from otel_deadline._export.destination import choose
from otel_deadline._export.record import Record
from otel_deadline._export.signer import Signer, configured_signer
from otel_deadline._export.transport import Failure
from otel_deadline.contract.vocabulary import HEARTBEAT, HEARTBEAT_INTERVAL, SECOND


class Heartbeat:
    """One process's promise of heartbeats. Any thread may call `follow`; only the sender's calls the other methods."""

    def __init__(self, signer: Signer | None, *, begins_late: bool = False) -> None:
        """With `begins_late`, the first heartbeat waits for one interval, so that a short program sends none."""
        self.worker_id = os.urandom(8).hex()
        self.open_executions: set[object] = set()
        self.promised = False
        """Whether any receipt has named this worker."""
        self._signer = signer
        self._first_delay = HEARTBEAT_INTERVAL if begins_late else 0
        self._due_at = self._dated = 0

    def follow(self, record: Record) -> None:
        """Keep count of the open executions. Call it after the receipt is spooled, so that no gap is left between."""
        if record.event == "stopped":
            self.open_executions.discard(record.attributes.get("execution.id"))
        elif record.event in ("started", "accepted"):
            self.open_executions.add(record.attributes.get("execution.id"))

    def promise(self) -> str:
        """The worker ID for a `started` or an `accepted`."""
        if not self.promised:
            self._due_at, self.promised = time.monotonic_ns() + self._first_delay, True
        return self.worker_id

    def is_due(self) -> bool:
        return self.promised and time.monotonic_ns() >= self._due_at

    def seconds_until_due(self) -> float:
        return (self._due_at - time.monotonic_ns()) / SECOND

    def note_attempt(self) -> None:
        self._due_at = time.monotonic_ns() + HEARTBEAT_INTERVAL

    def record(self, worker_id: str | None = None, *, exited: bool = False) -> Record:
        """A heartbeat dated now, for this process unless another's `worker_id` is given."""
        # The stage ignores one that is no newer than the last, so dates must rise even if the clock is set back.
        self._dated = max(time.time_ns(), self._dated + 1)
        attributes: dict[str, str | int | float | bool] = {"worker.id": worker_id or self.worker_id}
        if exited:
            attributes["worker.exited"] = True
        trace_id, span_id = (int.from_bytes(os.urandom(size)) or 1 for size in (16, 8))
        record = Record(HEARTBEAT, self._dated, trace_id, span_id, 0, None, attributes)
        return self._signer.sign(record) if self._signer else record


def send_one(worker_id: str, resource: dict[str, str] | None = None) -> Failure | None:
    """Send one heartbeat to where the environment sends receipts, and return why that failed, if it did.

    Args:
        worker_id: 16 hex digits.
        resource: The resource's attributes.
    """
    try:
        transport = choose(None).connect()
        try:
            return transport.export(resource or {}, [Heartbeat(configured_signer()).record(worker_id)])
        finally:
            transport.close()
    except Exception as error:
        return Failure(type(error).__name__)
