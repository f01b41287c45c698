"""Decides whether a receipt that is safe on disk wakes the sender, or leaves with its next request, within 2 s.

| The receipt                                              | Waits                                          |
|----------------------------------------------------------|------------------------------------------------|
| `RoutineProgress`                                        | Always                                         |
| `GoodNews`: a healthy run's start, passed check and stop | If both of the conditions below hold           |
| Any other, since it may raise or clear an alarm          | Never. It takes along whatever else is waiting |

1. The process is *busy*: it has been writing several receipts a second, for several requests in a row. So a small
   program, and the first receipt after a quiet spell, are seen at once.
2. The stage has been told of a run that is still open here. If the process is killed while good news waits, that run
   is rightly reported as lost. So waiting neither hides a death, nor raises an alarm about a process that had finished.
"""

import time
from collections.abc import Callable

from otel_deadline._export.record import GoodNews, Record, RoutineProgress

_BUSY_RATE = 3
"""Receipts a second."""
_BUSY_AFTER = 4
"""Requests in a row."""


class Batching:
    """`open_executions` is the heartbeat's set, which must already count the receipt that `can_wait` is asked about."""

    def __init__(self, open_executions: set[object], clock: Callable[[], float] = time.monotonic) -> None:
        self._open = open_executions
        self._unsent: set[object] = set()
        """The open executions that the stage has not been told of."""
        self._clock = clock
        self._sent_at = clock()
        self._receipts = self._busy_requests = 0

    def can_wait(self, record: Record) -> bool:
        """Call it for each receipt, on any thread."""
        self._receipts += 1
        if record.event == "stopped":
            self._unsent.discard(record.attributes.get("execution.id"))
        elif record.event in ("started", "accepted"):
            self._unsent.add(record.attributes.get("execution.id"))
        if type(record) is GoodNews:
            return self._busy_requests >= _BUSY_AFTER and len(self._open) > len(self._unsent)
        return type(record) is RoutineProgress

    def note_sending(self) -> None:
        """The sender is about to send all that there is, if anything."""
        now = self._clock()
        self._unsent.clear()
        if self._receipts < int(_BUSY_RATE * (now - self._sent_at)):
            self._busy_requests = 0
        elif self._receipts:
            self._busy_requests += 1
        self._receipts, self._sent_at = 0, now
