"""The thread that empties the spool.

It sleeps until a receipt wakes it, a flush is asked for, or a heartbeat, a retry or a scan of the spool is due. Each
time, it sends all that there is. Routine progress does not wake it, and so leaves with the next scan at the latest.
"""

import queue
import threading
from collections.abc import Callable
from functools import partial

from opentelemetry import context

from otel_deadline._export import lifecycle
from otel_deadline._export.destination import Destination
from otel_deadline._export.heartbeat import Heartbeat
from otel_deadline._export.report import Report
from otel_deadline._export.retries import Retrier
from otel_deadline._export.spool import Spool
from otel_deadline._export.transport import THREAD_NAME

BATCH_DELAY = 0.15
"""Seconds that a receipt waits for others to share its request."""


class _FlushRequest:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.succeeded = False


class Sender:
    def __init__(
        self,
        spool: Spool,
        destination: Destination,
        report: Report,
        heartbeat: Heartbeat,
        before_sending: Callable[[], None],
    ) -> None:
        self.woken = True
        """Whether it is about to send. If not, whoever spools a receipt that cannot wait must call `wake`."""
        self._report = report
        self._before_sending = before_sending
        self._retrier = Retrier(spool, destination, report, heartbeat=heartbeat)
        # A SimpleQueue, because it is safe to use in a signal handler. None only wakes the thread.
        self._requests: queue.SimpleQueue[_FlushRequest | None] = queue.SimpleQueue()
        self._timed_out: _FlushRequest | None = None
        self._stopping = self._exiting = False
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            report.once("Receipts are only spooled, for a later process to send: %s.", error)

    @property
    def healthy(self) -> bool:
        """False during an outage, and while the destination has not answered a flush that timed out."""
        return not self._retrier.backing_off and (self._timed_out is None or self._timed_out.done.is_set())

    @property
    def has_delivered(self) -> bool:
        return self._retrier.has_delivered

    @property
    def running(self) -> bool:
        return not self._stopping and self._thread.is_alive()

    def wake(self) -> None:
        self.woken = True
        self._requests.put(None)

    def flush(self, timeout: float) -> bool:
        """Have the thread send now, and wait for it. False if that failed or took longer than `timeout` seconds."""
        if not self._can_be_waited_for():
            return False
        request = _FlushRequest()
        self._requests.put(request)
        if not request.done.wait(min(timeout, threading.TIMEOUT_MAX)):
            self._timed_out = request
        return request.succeeded

    def stop(self, timeout: float, *, exiting: bool = False) -> None:
        """End the thread. With `exiting`, its last act is to say that the process has ended."""
        self._exiting, self._stopping = exiting, True
        self._retrier.withdraw_presence()
        self.wake()
        if self._can_be_waited_for():
            self._thread.join(timeout)

    def withdraw_presence(self) -> None:
        self._retrier.withdraw_presence()

    def _can_be_waited_for(self) -> bool:
        return self._thread.is_alive() and self._thread is not threading.current_thread()

    def _run(self) -> None:
        # An empty context, because instrumented threads inherit their starter's span and baggage.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        flushes = self._wait(BATCH_DELAY)
        while not self._stopping:
            if lifecycle.check_for_sleep() and not flushes:  # So that the runs' word of it goes with the heartbeat.
                self.woken = True
                flushes = self._wait(BATCH_DELAY)
            self.woken = False
            self._guarded(self._before_sending)
            succeeded = self._guarded(partial(self._retrier.send_due, flush=bool(flushes)))
            for flush in flushes:
                flush.succeeded = succeeded
                flush.done.set()
            if not self._stopping:
                self._guarded(self._retrier.send_heartbeat)
            flushes = self._wait(max(self._retrier.seconds_until_due(), BATCH_DELAY))
            if self.woken and not flushes and not self._stopping:
                flushes = self._wait(BATCH_DELAY)
        self._retrier.withdraw_presence()
        if self._exiting:
            self._guarded(self._retrier.send_exit)
        self._guarded(self._retrier.close)

    def _wait(self, seconds: float) -> list[_FlushRequest]:
        """Sleep for `seconds` or until woken, and return the flushes that were asked for."""
        try:
            requests = [self._requests.get(timeout=seconds)]
        except queue.Empty:
            return []
        requests += [self._requests.get() for _ in range(self._requests.qsize())]
        return [request for request in requests if request is not None]

    def _guarded(self, work: Callable[[], object]) -> bool:
        try:
            return bool(work())
        except Exception as error:
            self._report.fault("send receipts", error)
            return False
