"""One processor's spool and sender, from its first receipt to the end of the process."""

import atexit
import contextlib
import functools
import math
import time
import weakref
from collections.abc import Callable

from opentelemetry.sdk.trace.export import SpanExporter

from otel_deadline._export import lifecycle
from otel_deadline._export.destination import choose
from otel_deadline._export.heartbeat import Heartbeat
from otel_deadline._export.lines import line
from otel_deadline._export.record import Record, RoutineProgress
from otel_deadline._export.report import Report, logger
from otel_deadline._export.retries import FIRST_PAUSE
from otel_deadline._export.segment import FileSegment, MemorySegment, close_inherited_files
from otel_deadline._export.sender import Sender
from otel_deadline._export.signer import configured_signer
from otel_deadline._export.spool import Spool

EXIT_SECONDS = 1.5
"""The longest that a shutdown or an exit waits for delivery. What is left stays in the spool."""

_pipelines: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()
_parents_senders: list[Sender] = []
"""Kept so that they are never freed: closing a parent's gRPC channel in a forked child can hang."""


class Pipeline:
    def __init__(
        self,
        exporter: SpanExporter | None,
        resource: Callable[[], dict[str, str]],
        release_held: Callable[[], None] = lambda: None,
    ) -> None:
        """
        Args:
            exporter: Where receipts go. With None, the environment decides.
            resource: Gives the resource's attributes. It is called on any thread and under locks, so it must not block.
            release_held: Sends the receipts that the caller is holding back. It is called before every flush.
        """
        self.destination = choose(exporter)
        self._release_held = release_held
        self._report = Report()
        self._signer = configured_signer()
        self._spool = Spool(self.destination, resource, self._report)
        self._closed = False
        self._start_sender()
        _pipelines.add(self)
        _watch_os_exit()
        logger.info("Receipts go to %s. The reason: %s.", self.destination.label, self.destination.reason)

    def _start_sender(self) -> None:
        # An exporter that is not OTLP's is usually a test's or a console's, where a heartbeat would be in the way.
        self._heartbeat = Heartbeat(self._signer, begins_late=self.destination.identity is None)
        self._sender = Sender(self._spool, self.destination, self._report, self._heartbeat, self._sign_late)

    def _sign_late(self) -> None:
        for record in self._signer.catch_up() if self._signer else ():
            self._spool.append(line(record))

    def promise_heartbeats(self) -> str | None:
        """The worker ID to put on a `started` or `accepted`, or None if this process cannot send heartbeats."""
        lifecycle.check_for_fork()
        return self._heartbeat.promise() if self._sender.running else None

    def send(self, record: Record) -> None:
        """Spool a receipt. Never raises. Only the end of a run in a `Pool` worker waits for the network."""
        try:
            lifecycle.check_for_fork()
            segment = self._spool.append(line(record if self._signer is None else self._signer.sign(record)))
            self._heartbeat.follow(record)
            # What is only in memory does not wait, since it would die with the process.
            if isinstance(record, RoutineProgress) and isinstance(segment, FileSegment):
                record.replace = functools.partial(self._replace, segment)
            elif not self._sender.woken:
                self._sender.wake()
            if self._closed:
                self._abandon_spool()
            elif record.attributes.get("execution.id") not in self._heartbeat.open_executions:
                self._deliver_in_pool_worker()
        except Exception:
            with contextlib.suppress(Exception):
                self._report.drop(1, "damaged")

    def _replace(self, segment: FileSegment, record: Record) -> bool:
        """Of two reports with one identity in a segment, only the later is sent: see `lines.read`."""
        lifecycle.check_for_fork()
        return self._spool.append_if_open(segment, line(record if self._signer is None else self._signer.sign(record)))

    def flush(self, timeout_seconds: float) -> bool:
        """Whether every receipt so far is delivered. A failed attempt ends the wait, so an outage costs little time."""
        lifecycle.check_for_fork()
        self._release_held()
        return self._deliver(timeout_seconds)

    def close(self, timeout_seconds: float = math.inf, *, exiting: bool = False) -> None:
        """Deliver for `EXIT_SECONDS` at most. Later receipts are still spooled, for the next process.

        If the process is `exiting` with runs open, the stage is told that they have lost their worker.
        """
        if self._closed:
            return
        deadline = time.monotonic() + min(timeout_seconds, EXIT_SECONDS)
        while not self.flush(_left(deadline)) and self._is_worth_retrying() and _left(deadline) > FIRST_PAUSE:
            time.sleep(FIRST_PAUSE)
        self._closed = True
        # With receipts undelivered, the stage would also accuse the runs that those receipts end.
        abandons_runs = (exiting or lifecycle.is_exiting()) and self._abandons_runs() and not self._has_undelivered()
        self._sender.stop(_left(deadline), exiting=abandons_runs)
        self._abandon_spool()
        if self._spool.own():
            self._report.outage(self.destination.label, "no answer before shutdown", time.monotonic())

    def _is_worth_retrying(self) -> bool:
        """Receipts in memory have no later chance. And a run that the stage has heard of alarms without its last."""
        return bool(self._in_memory()) or self._sender.has_delivered

    def _deliver(self, timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        try:
            self._spool.seal()
        except Exception:
            return False
        awaited = self._spool.own()
        while True:
            succeeded = self._sender.flush(_left(deadline))
            if all(segment.gone for segment in awaited):
                return True
            if not succeeded or not _left(deadline):
                return False
            time.sleep(min(0.02, _left(deadline)))  # Another process of the service is sending some of ours.

    def _deliver_in_pool_worker(self) -> None:
        """A receipt that no open run will follow up may be a task's last, after which a `Pool` can kill its worker."""
        if lifecycle.is_pool_worker() and self._sender.healthy:
            self._deliver(EXIT_SECONDS)

    def _in_memory(self) -> list[MemorySegment]:
        return [segment for segment in self._spool.own() if isinstance(segment, MemorySegment)]

    def _abandon_spool(self) -> None:
        """Unlock our files for the next process, and count what was only in memory as lost."""
        self._spool.seal(last=True)
        for segment in self._in_memory():
            self._spool.drop(segment, "shutdown")

    def restart_in_child(self) -> None:
        """Forget the parent's receipts, which the parent sends, and start a sender for this process."""
        self._spool.reset()
        if self._signer:
            self._signer.unsigned.clear()
        if not self._closed:
            _parents_senders.append(self._sender)
            self._start_sender()

    def before_os_exit(self, timeout_seconds: float) -> None:
        """Close, unless there is nothing to send: `os._exit` is then as quick as ever."""
        self._release_held()
        if self._has_undelivered() or self._abandons_runs():
            self.close(timeout_seconds, exiting=True)
        self._sender.withdraw_presence()

    def _abandons_runs(self) -> bool:
        """Whether runs are open that no forked child can take over, as a daemon does when its parent exits."""
        return self._heartbeat.promised and bool(self._heartbeat.open_executions) and not lifecycle.has_forked

    def _has_undelivered(self) -> bool:
        return self._spool.has_unsealed or bool(self._spool.own())


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _after_fork() -> None:
    close_inherited_files()
    for pipeline in list(_pipelines):
        pipeline.restart_in_child()


def _close_all(close: Callable[[Pipeline, float], None] = Pipeline.close) -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for pipeline in list(_pipelines):
        close(pipeline, _left(deadline))


@functools.cache
def _watch_os_exit() -> None:
    """Once, and only in a process that has a processor."""
    lifecycle.call_before_os_exit(functools.partial(_close_all, Pipeline.before_os_exit))


lifecycle.after_fork.append(_after_fork)
atexit.register(_close_all)
