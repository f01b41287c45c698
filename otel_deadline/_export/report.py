"""What the application is told about delivery: each kind of trouble once, and a count of dropped receipts."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable
from typing import Literal

from opentelemetry import metrics

from otel_deadline._guard import contain

logger = logging.getLogger("otel_deadline")

DROPPED = "agent_run.sdk.receipts.dropped"
Loss = Literal["size", "age", "damaged", "shutdown"]
LOSSES: dict[Loss, str] = {
    "size": "the spool reached its size limit",
    "age": "they reached the spool's age limit",
    "damaged": "they could not be written or read back",
    "shutdown": "they were only in memory at shutdown",
}
_QUIET_SECONDS = 600
_HOST_SECONDS = 0.25


class Report:
    def __init__(self) -> None:
        self.dropped: Counter[Loss] = Counter()
        self._said: set[str] = set()
        self._in_outage = False
        self._quiet_until = -math.inf

    def once(self, message: str, *args: object) -> None:
        if message not in self._said:
            self._said.add(message)
            _call_host(logger.warning, message, *args)

    def fault(self, doing: str, error: Exception) -> None:
        _call_host(contain, doing, error)

    def outage(self, destination: str, cause: str, now: float) -> None:
        """Warn at the start of an outage, but not twice in ten minutes."""
        if not self._in_outage and now >= self._quiet_until:
            self._in_outage, self._quiet_until = True, now + _QUIET_SECONDS
            message = "Cannot deliver receipts to %s (%s). They are kept and retried. Try `otel-deadline doctor`."
            _call_host(logger.warning, message, destination, cause)

    def recovery(self, destination: str) -> None:
        if self._in_outage:
            self._in_outage = False
            _call_host(logger.info, "Receipts are reaching %s again.", destination)

    def drop(self, count: int, reason: Loss) -> None:
        if not count:
            return
        self.dropped[reason] += count
        self.once(f"Dropped %d receipts: {LOSSES[reason]}. More are only counted, in {DROPPED}.", count)
        _call_host(_count_dropped, count, reason)


def _count_dropped(count: int, reason: Loss) -> None:
    meter = metrics.get_meter("otel_deadline.sdk")
    meter.create_counter(DROPPED, "{receipt}", "Receipts given up undelivered").add(count, {"reason": reason})


def _call_host(function: Callable[..., object], *args: object) -> None:
    """Log or count on a separate thread, and wait for it only briefly.

    A log handler may call the tracer provider, which may be holding its lock while it waits for our flush.
    """
    thread = threading.Thread(target=function, args=args, name="otel-deadline-report", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The interpreter is exiting, or is out of threads.
        function(*args)
    else:
        thread.join(_HOST_SECONDS)
