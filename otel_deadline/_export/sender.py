"""The thread that empties the spool."""

import logging
import queue
import threading
from collections.abc import Callable
from functools import partial

from opentelemetry import context

from otel_deadline._export.courier import Courier
from otel_deadline._export.destination import Destination
from otel_deadline._export.report import Report
from otel_deadline._export.spool import Spool
from otel_deadline._export.transport import THREAD_NAME

LINGER = 0.15
"""Seconds that a receipt waits for others to share its request."""


class Errand:
    """A request for a round now, whatever the pause."""

    def __init__(self) -> None:
        self.done = threading.Event()
        self.failed = False


class Sender:
    def __init__(self, spool: Spool, destination: Destination, report: Report) -> None:
        self.asleep = False
        """Whoever spools a receipt while this is true must call `wake`."""
        self._spool = spool
        self._report = report
        self._courier = Courier(spool, destination, report)
        self._errands: queue.SimpleQueue[Errand | None] = queue.SimpleQueue()  # Safe in a signal handler.
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            report.once("Receipts are only spooled, for a later process to send: %s.", error)

    def wake(self) -> None:
        self.asleep = False
        self._errands.put(None)

    def run_errand(self, timeout: float) -> bool:
        """Waits for a round that starts after now. False if it failed or is not over."""
        if not self._thread.is_alive() or self._thread is threading.current_thread():
            return False
        errand = Errand()
        self._errands.put(errand)
        return errand.done.wait(min(timeout, threading.TIMEOUT_MAX)) and not errand.failed

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self.wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self) -> None:
        # An empty context, because instrumented threads inherit their starter's span and baggage.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        errands = self._wait(LINGER)
        while not self._stopping:
            succeeded = self._guarded(partial(self._courier.round, urgent=bool(errands)))
            for errand in errands:
                errand.failed = not succeeded
                errand.done.set()
            self.asleep = True
            errands = [] if self._spool.written else self._wait(self._courier.next_round())
            self.asleep = False
            if not errands and not self._stopping:
                errands = self._wait(LINGER)
        self._guarded(self._courier.close)

    def _wait(self, seconds: float) -> list[Errand]:
        try:
            calls = [self._errands.get(timeout=seconds)]
        except queue.Empty:
            return []
        calls += [self._errands.get() for _ in range(self._errands.qsize())]
        return [errand for errand in calls if errand is not None]

    def _guarded(self, work: Callable[[], object]) -> object:
        try:
            return work()
        except Exception as error:
            self._report.once(
                "The sender of receipts met a %s, and goes on.", type(error).__name__, level=logging.ERROR
            )
            return False
