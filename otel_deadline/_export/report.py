"""What the lane tells its host: each kind of trouble once, and a count of what it gave up."""

import logging
import math
from collections import Counter
from typing import Literal

from opentelemetry import metrics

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


class Report:
    def __init__(self) -> None:
        self.dropped: Counter[Loss] = Counter()
        self._said: set[str] = set()
        self._in_outage = False
        self._quiet_until = -math.inf

    def once(self, message: str, *args: object, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.log(level, message, *args)

    def outage(self, destination: str, cause: str, now: float) -> None:
        """Once for each outage, and seldom for a destination that comes and goes."""
        if not self._in_outage and now >= self._quiet_until:
            self._in_outage, self._quiet_until = True, now + _QUIET_SECONDS
            logger.warning("Cannot deliver receipts to %s (%s). They are kept and retried.", destination, cause)

    def recovery(self, destination: str) -> None:
        if self._in_outage:
            self._in_outage = False
            logger.info("Receipts are reaching %s again.", destination)

    def drop(self, count: int, reason: Loss) -> None:
        if not count:
            return
        self.dropped[reason] += count
        self.once(f"Dropped %d receipts: {LOSSES[reason]}. More are only counted, in {DROPPED}.", count)
        meter = metrics.get_meter("otel_deadline.sdk")
        meter.create_counter(DROPPED, "{receipt}", "Receipts given up undelivered").add(count, {"reason": reason})
