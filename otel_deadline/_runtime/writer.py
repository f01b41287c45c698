"""One execution's receipts: their identity, their order and their place in a trace.

Progress is *routine* if all that it says is that a run which moved a moment ago has moved again. No verdict waits for
that, so it does not wake the sender. While it is still in the spool, the next such report takes its place and its
sequence number. So the disk always has the latest report, and the stage gets fewer.

A start or a stop never waits. If the process were killed meanwhile, one run would go unseen and another be accused.
"""

import copy
import os
import random
import threading
import time

from opentelemetry import trace

from otel_deadline._export import Record, RoutineProgress, lifecycle
from otel_deadline._guard import contain
from otel_deadline._runtime.backend import NOWHERE, Backend
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.values import Attributes
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.loops.drafts import HOLD_SECONDS, Draft

_OPENINGS = ("started", "accepted")
_NEEDS_OPENING = ("progress", "waiting", "stopped")
_ROUTINE_ATTRIBUTES = frozenset(
    (
        "operation.id",
        "handoff.id",
        "execution.id",
        "sequence",
        "progress.changed",
        "progress.fingerprint",
        "progress.repeats",
    )
)
_ROUTINE_WITHIN = 10 * SECOND
"""Progress after a longer silence may be ending a stall."""
_SHORT_WINDOW = 4 * _ROUTINE_WITHIN
"""A unit that states a shorter `stall_after` has no routine progress."""
_LONGEST_GAP = 3 * SECOND
"""The longest silence that replacing a report may leave in the stage's record."""


def new_id(size: int) -> str:
    """From the operating system, since `random.seed()` would repeat IDs across processes."""
    return os.urandom(size).hex()


def new_number(size: int) -> int:
    return int.from_bytes(os.urandom(size)) or 1


def _new_span_id() -> int:
    """A receipt's span ID is no part of its identity, so it is not worth a call to the operating system."""
    return _process.random.getrandbits(64) or 1


class Writer:
    deferred: tuple[Draft, int] | None = None
    """An opening receipt that can still be amended or withdrawn, with its span ID. It goes out before any other."""
    deferred_at = 0.0
    is_fresh = False
    """Whether no earlier execution can have left an alarm, which this one's first progress would clear."""

    def __init__(self, backend: Backend, clock: Clock, unit: UnitContext, trace_id: int, parent_id: int) -> None:
        lifecycle.check_for_fork()
        self.backend = backend
        self.clock = clock
        self.trace_id = trace_id
        self.held: list[Draft] = []
        """Coalesced receipts, which go out before any other."""
        self.verified = False
        """Whether its latest check passed."""
        self._parent_id = parent_id
        self._identity: dict[str, str | int | float | bool] = {"operation.id": unit.operation}
        if unit.handoff:
            self._identity["handoff.id"] = unit.handoff
        self._opening: Draft | None = None
        self._has_short_window = (unit.stall_after or _SHORT_WINDOW) < _SHORT_WINDOW
        self._born = _process
        self._begin()

    def _begin(self) -> None:
        self._identity["execution.id"] = new_id(8)
        self._sequence = 0
        self._opened = False
        self._changed_at: int | None = None
        """The time of the latest receipt, if that was a new run's start, or progress with something new."""
        self._routine: RoutineProgress | None = None
        """The latest receipt, if that was routine progress."""
        self._replace_until = 0
        self._let_through_in = 0
        """The `quiet_from` of the last interval in which a report was written that could have been held."""
        self.quiet_from = 0
        """Progress that is reported before this time is held back, to be coalesced."""
        self._lock = threading.RLock()  # Re-entrant, for signal handlers and finalizers.
        self._process = _process

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that began the work."""
        return self._born is not _process

    @property
    def opened(self) -> bool:
        return self._opened and self._process is _process

    @property
    def lock(self) -> threading.RLock:
        """Guards the run's state as well. In a forked child, the first use begins a new execution."""
        if self._process is not _process:
            with _process.lock:
                if self._process is not _process:
                    self.held, self.deferred = [], None
                    self._begin()
        return self._lock

    def open(self, opening: Draft) -> int:
        """Write `started` or `accepted`, and return its span ID."""
        self._opening = opening
        self._opened = True
        return self._send(*opening)

    def open_soon(self, opening: Draft) -> int:
        """As `open`, but the receipt waits for the next one, or for about `HOLD_SECONDS`."""
        self._opening, self._opened, span_id = opening, True, _new_span_id()
        self.deferred, self.deferred_at = (opening, span_id), time.monotonic()
        _process.watch(self)
        return span_id

    def withdraw(self) -> bool:
        """Write nothing for this execution, if nothing has gone out yet. Returns whether that was so."""
        with self.lock:
            if self.deferred is None or self.held:
                return False
            self.deferred, self._opened, self.backend = None, False, NOWHERE
            _process.holding.discard(self)
            return True

    def write(self, event: str, facts: Attributes, link: tuple[int, int] | None = None) -> int:
        """Write a receipt dated now, and return its span ID."""
        with self.lock:
            if self.held or self.deferred:
                self.release()
            return self._send(event, self.clock.now(), facts, link)

    def hold(self, drafts: list[Draft]) -> None:
        """Replace the held receipts with `drafts`, which go out within `HOLD_SECONDS`. Call it with the lock held."""
        waiting, self.held = self.held, drafts
        if waiting:
            return
        # Setting a timer costs far more than spooling one more report, which is often the interval's only one.
        if self._routine and self._routine.replace and self._let_through_in != self.quiet_from:
            self._let_through_in = self.quiet_from
            self.release()
        else:
            _process.watch(self)

    def release(self) -> None:
        with self.lock:
            drafts, self.held = self.held, []
            _process.holding.discard(self)
            deferred, self.deferred = self.deferred, None
            if deferred:
                self._send(*deferred[0], deferred[1])
            for draft in drafts:
                self._send(*draft)

    def preview(self, draft: Draft, backend: Backend) -> None:
        """Send `backend` what would be the next receipt, and change nothing."""
        twin = copy.copy(self)
        twin.backend = backend
        twin._send(*draft)

    def _send(self, event: str, at: int, facts: Attributes, link: tuple[int, int] | None, span_id: int = 0) -> int:
        if not self._opened and self._opening and event in _NEEDS_OPENING:
            self._opened = True
            # A forked child is a new execution, so it needs an opening receipt of its own. That is dated 1 ns before
            # the parent's, because the judge takes the stop from the latest execution, which must be the parent.
            self._send(*self._opening._replace(time=self._opening.time - 1))
        attributes = {**self._identity, "sequence": 0}
        for name, value in facts.items():
            if value is not None:
                attributes[name] = value
        span_id = span_id or _new_span_id()
        try:
            if event in _OPENINGS and (worker_id := self.backend.promise_heartbeats()):
                attributes["worker.id"] = worker_id
            current = trace.get_current_span().get_span_context()
            parent_id = current.span_id if current.trace_id == self.trace_id else self._parent_id
            record = Record(event, at, self.trace_id, span_id, parent_id, link, attributes)
            if event == "progress":
                self._send_progress(record)
            else:
                self._routine = None
                self._changed_at = at if event == "started" and self.is_fresh else None
                attributes["sequence"], self._sequence = self._sequence, self._sequence + 1
                self.backend.send(record)
        except Exception as error:
            contain("write a receipt", error)
        return span_id

    def _send_progress(self, record: Record) -> None:
        attributes, previous, changed_at = record.attributes, self._routine, self._changed_at
        self._routine = None
        self._changed_at = record.time if attributes.get("progress.changed") else None
        if changed_at is not None and self._is_routine(record, record.time - changed_at):
            if previous and previous.replace and record.time <= self._replace_until:
                attributes["sequence"] = previous.attributes["sequence"]
                if previous.replace(record):
                    self._routine = previous
                    return
            record = self._routine = RoutineProgress(*record)
            self._replace_until = changed_at + _LONGEST_GAP
        attributes["sequence"], self._sequence = self._sequence, self._sequence + 1
        self.backend.send(record)

    def _is_routine(self, record: Record, since_change: int) -> bool:
        if self._changed_at is None or self._has_short_window or since_change >= _ROUTINE_WITHIN:
            return False
        return _ROUTINE_ATTRIBUTES.issuperset(record.attributes)


class _Process:
    """What a forked child must not share with its parent: it has none of the parent's threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.random = random.Random()  # Our own, which the application's `random.seed()` does not touch.
        self.holding: set[Writer] = set()
        self._timer: threading.Timer | None = None

    def watch(self, writer: Writer) -> None:
        """See that held receipts go out even if the agent hangs. One timer serves every run."""
        with self.lock:
            self.holding.add(writer)
            if self._timer is not None:
                return
            self._timer = timer = threading.Timer(HOLD_SECONDS, self._on_timer)
        timer.name, timer.daemon = "otel-deadline-progress", True
        try:
            timer.start()
        except RuntimeError:  # The interpreter is shutting down, or is out of threads.
            self._timer = None
            writer.release()

    def _on_timer(self) -> None:
        with self.lock:
            self._timer = None
        for writer in self.holding.copy():
            if not writer.clock.is_real:  # A capture releases its own when it is read, so that a test is repeatable.
                continue
            if writer.deferred and not writer.held and time.monotonic() - writer.deferred_at < HOLD_SECONDS / 2:
                self.watch(writer)
            else:
                writer.release()


def release_held(backend: Backend | None = None) -> None:
    """Send the receipts that are held back for `backend`, or for every backend."""
    for writer in _process.holding.copy():
        if backend is None or writer.backend is backend:
            writer.release()


def _forked() -> None:
    global _process
    _process = _Process()


_process = _Process()
lifecycle.after_fork.append(_forked)
