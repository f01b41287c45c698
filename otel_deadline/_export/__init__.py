"""The lane that receipts leave by, past the application's sampler, span limits and batch queue.

`Lane.send` signs a record and appends it to the spool. The sender's thread runs the courier, which takes the spool's
segments to the destination's transport.
"""

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExporter

from otel_deadline._export import courier
from otel_deadline._export.destination import choose
from otel_deadline._export.lines import line
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report, logger
from otel_deadline._export.segment import MemorySegment, close_inherited_files
from otel_deadline._export.sender import Sender
from otel_deadline._export.signer import configured_signer
from otel_deadline._export.spool import Spool

__all__ = ["Lane", "Record"]

EXIT_SECONDS = 1.5
"""The longest that closing waits. What is left stays in the spool."""


class Lane:
    def __init__(self, exporter: SpanExporter | None, resource: Callable[[], Resource]) -> None:
        """`resource` is asked for late and again, because the global provider may not be set yet."""
        self._report = Report()
        self._signer = configured_signer()
        self._destination = choose(exporter)
        self._spool = Spool(self._destination.identity, resource, self._report)
        self._closed = False
        self._sender = Sender(self._spool, self._destination, self._report)
        _process.lanes.add(self)
        logger.info("Receipts go to %s.", self._destination.label)

    def send(self, record: Record) -> None:
        """Spools the receipt. Never raises, and never waits for the network."""
        try:
            if _process.pid != os.getpid():
                _process.forked()
            self._spool.append(line(record if self._signer is None else self._signer.sign(record)))
            if self._sender.asleep:
                self._sender.wake()
            if self._closed:
                self._let_go()
        except Exception:
            with contextlib.suppress(Exception):
                self._report.drop(1, "damaged")

    def flush(self, timeout_seconds: float) -> bool:
        """Whether all that was sent so far is delivered. A failure ends the wait, so an outage costs little."""
        deadline = time.monotonic() + timeout_seconds
        try:
            _process.forked()
            self._spool.seal()
        except Exception:
            return False
        awaited = self._spool.own()
        while True:
            succeeded = self._sender.run_errand(_left(deadline))
            if all(segment.gone for segment in awaited):
                return True
            if not succeeded or not _left(deadline):
                return False
            time.sleep(min(0.02, _left(deadline)))  # Another process of the service is sending some of ours.

    def close(self, timeout_seconds: float) -> None:
        """Sends what it can in the time. Later receipts are still spooled, for the next process."""
        if self._closed:
            return
        deadline = time.monotonic() + min(timeout_seconds, EXIT_SECONDS)
        while not self.flush(_left(deadline)) and self._in_memory() and _left(deadline) > courier.FIRST_PAUSE:
            time.sleep(courier.FIRST_PAUSE)
        self._closed = True
        self._sender.stop(_left(deadline))
        self._let_go()
        if self._spool.own():
            self._report.outage(self._destination.label, "no answer before shutdown", time.monotonic())

    def _in_memory(self) -> list[MemorySegment]:
        return [segment for segment in self._spool.own() if isinstance(segment, MemorySegment)]

    def _let_go(self) -> None:
        self._spool.seal(last=True)
        for segment in self._in_memory():
            self._spool.drop(segment, "shutdown")

    def _start_in_child(self) -> None:
        self._spool.start_afresh()
        if not self._closed:
            _process.inherited.append(self._sender)
            self._sender = Sender(self._spool, self._destination, self._report)


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


class _Process:
    """Carries every lane through a fork and an exit."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lanes: weakref.WeakSet[Lane] = weakref.WeakSet()
        self.inherited: list[Sender] = []
        """Never freed: closing a parent's gRPC channel in its child can hang."""

    def before_fork(self) -> None:
        courier.importing.acquire(timeout=10)

    def after_fork(self) -> None:
        with contextlib.suppress(RuntimeError):  # It was not to be had in time.
            courier.importing.release()

    def forked(self) -> None:
        """Does nothing in the same process. Servers written in C fork without running Python's hooks."""
        if self.pid != os.getpid():
            self.pid = os.getpid()
            courier.importing = threading.RLock()
            close_inherited_files()
            for lane in list(self.lanes):
                lane._start_in_child()

    def exit(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        for lane in list(self.lanes):
            lane.close(_left(deadline))


_process = _Process()
atexit.register(_process.exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_process.before_fork, after_in_parent=_process.after_fork, after_in_child=_process.forked
    )
