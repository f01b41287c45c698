"""The life of one execution: how it begins, how a cancel spreads from it, and how it ends."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, cast
from weakref import WeakValueDictionary

from otel_deadline._runtime.causes import Stop, stop_shown_by
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.context import current
from otel_deadline._runtime.host import Host
from otel_deadline._runtime.progress import Progress
from otel_deadline._runtime.sink import Sink, active
from otel_deadline._runtime.span import RunSpan
from otel_deadline._runtime.terms import Terms
from otel_deadline._runtime.values import Attributes, earliest
from otel_deadline._runtime.writer import Draft, Writer, new_id, new_number
from otel_deadline.contract.ticket import Ticket, UnitContext
from otel_deadline.contract.vocabulary import SECOND

if TYPE_CHECKING:
    from otel_deadline._runtime.run import Run
    from otel_deadline.adapters._ledger import Ledger

live: WeakValueDictionary[tuple[str, str | None], "Execution"] = WeakValueDictionary()
"""The open executions of this process, by operation and handoff, so that a cancel reaches them."""
_SPREADING = ("timeout", "cancelled")


def sink_and_clock(unit: UnitContext) -> tuple[Sink, Clock]:
    """Inside a run of the same operation, that run's: its receipts keep their order if the wall clock steps."""
    run = current()
    if run is not None and run._unit.operation == unit.operation:
        return run._writer.sink, run._clock
    sink = active()
    return sink, sink.clock()


class Execution:
    def __init__(
        self,
        sink: Sink,
        clock: Clock,
        unit: UnitContext,
        opening: Draft,
        *,
        enforce: bool,
        outer: "Run | None" = None,
        inline: bool = False,
        cutoff: int | None = None,
        new_trace: bool = False,
        fresh: bool = True,
    ) -> None:
        self._clock = clock
        self._key = bytes.fromhex(unit.key)
        self._enforce = enforce
        self._cutoff = earliest(cutoff, None if unit.deadline is None else unit.deadline - unit.margin)
        self._parent = outer if inline else None
        self._successor = outer
        """Current in its place once it has ended."""
        self._closed = self._cancelled = False
        self._stop: Stop | None = None
        self._ledger: Ledger | None = None
        """How the agent calls in this run ended, if an adapter watched any."""
        self._broken_wait: tuple[int, Attributes] | None = None
        """The last wait that an exception ended, and when."""
        self._handoffs: dict[str, None] = {}
        """Those that are open as far as this process knows."""
        self._withdrawn: set[str] = set()
        self._host: Host | None = None
        self._on_cancel: set[Callable[[], None]] = set()

        self._span = RunSpan(unit, clock)
        self._span.start(sink, opening.link, new_trace)
        own = self._span.place
        trace_id = own.trace_id or (self._parent._writer.trace_id if self._parent else new_number(16))
        self._writer: Writer = Writer(sink, clock, unit, trace_id, own.span_id)
        self._progress = Progress(self._writer, opening.time, unit.stall_after, fresh)
        self._opening_id = span_id = self._writer.open(opening)
        self._unit = unit if unit.origin else unit.created_by(trace_id, span_id)
        live[unit.operation, unit.handoff] = self
        if self._parent and unit.handoff:
            with self._parent._writer.lock:
                self._parent._handoffs[unit.handoff] = None
                self._cancelled = self._parent._cancelled

    def _delegate(self, terms: Terms, more: Attributes, parent: UnitContext | None = None) -> UnitContext:
        parent = parent or self._unit
        unit, facts = terms.fix(self._clock.now(), parent, new_id(8))
        span_id = self._writer.write(
            "delegated", {"handoff.id": unit.handoff, "handoff.parent_id": parent.handoff, **facts, **more}
        )
        return unit.created_by(self._writer.trace_id, span_id)

    def cancel(self) -> None:
        """Cancel this run and its inline children, and ask its open handoffs to cancel.

        `run.cancelled` turns true, further steps are refused, and `async with` blocks raise `RunCancelled`.
        """
        with self._writer.lock:
            self._cancelled = True
            handoffs = list(self._handoffs)
        for handoff in handoffs:
            self._cancel_handoff(handoff)
        for callback in self._on_cancel.copy():
            callback()

    def _when_cancelled(self, callback: Callable[[], None]) -> None:
        self._on_cancel.add(callback)
        if self._cancelled:
            callback()

    def _cancel_handoff(self, handoff: str) -> None:
        with self._writer.lock:
            if handoff in self._withdrawn:
                return
            self._withdrawn.add(handoff)
            self._handoffs.pop(handoff, None)
            self._writer.write("cancel_requested", {"handoff.id": handoff})
        if child := live.get((self._unit.operation, handoff)):
            child.cancel()

    def close(self, error: BaseException | None = None) -> None:
        """End a run that was begun with `open`, by the exception that ended its work, if any. Only the first counts."""
        self._close(error, lingers=False)

    def _close(self, error: BaseException | None, *, lingers: bool) -> None:
        """`lingers` says that the run may have been left behind in the context of the code around it."""
        writer, unit = self._writer, self._unit
        if self._ledger:
            self._ledger.end_abandoned()
        with writer.lock:
            if self._closed:
                return
            if not (self._parent or lingers):
                self._successor = None  # A task that outlasts the run belongs to no other operation.
            self._closed, self._host = True, None
        if live.get((unit.operation, unit.handoff)) is self:
            live.pop((unit.operation, unit.handoff), None)
        shown = self._shown_by(error)
        stop = self._stop or shown
        if not writer.inherited and (stop.cause in _SPREADING or shown.cause in _SPREADING):
            self.cancel()
        ledger, self._ledger = self._ledger, None
        if ledger and not self._stop:
            stop = ledger.stop(error, shown, writer.verified)
        if writer.opened or writer.held:  # A forked child that only unwinds its parent's block has nothing to say.
            self._restate_wait(stop)
            writer.write(
                "stopped",
                {
                    "stop.cause": stop.cause,
                    "stop.condition": stop.condition,
                    "steps.count": stop.steps,
                    "steps.limit": stop.limit,
                    "steps.done_at": stop.done_at,
                },
            )
        if self._parent and stop.cause not in ("approval_required", "retrying"):
            self._parent._handoffs.pop(cast(str, unit.handoff), None)
        if not writer.inherited:
            self._span.end(stop, error)

    def _shown_by(self, error: BaseException | None) -> Stop:
        shown = stop_shown_by(error)
        if self._enforce:
            if self._cancelled and shown.cause == "natural_finish":  # It saw the flag, and returned.
                return Stop("cancelled")
            if isinstance(error, asyncio.CancelledError) and self._clock.reached(self._cutoff):
                return Stop("timeout")  # The budget is shared with a block further out, whose alarm this is.
        return shown

    def _restate_wait(self, stop: Stop) -> None:
        """A run that timed out or paused in a wait did not stall, though unwinding has closed the wait by now."""
        if self._broken_wait and stop.cause in ("timeout", "approval_required"):
            ended, facts = self._broken_wait
            if self._clock.now() - ended <= self._unit.margin + SECOND:
                self._writer.write("waiting", {"wait.id": new_id(8), **facts})


class Handoff:
    """One attempt to delegate part of the work. Made by `Run.delegate`."""

    def __init__(self, sender: Execution, unit: UnitContext) -> None:
        self._sender = sender
        self._unit = unit

    @property
    def id(self) -> str:
        return cast(str, self._unit.handoff)

    @property
    def ticket(self) -> Ticket:
        """Put it in the message for the recipient. Whoever holds it can write for this handoff."""
        return self._unit.ticket()

    def cancel(self) -> None:
        """Record that the recipient is asked to stop. One in another process must be told by the application."""
        self._sender._cancel_handoff(self.id)

    def __repr__(self) -> str:
        return f"<Handoff {self._unit.task!r} id={self.id}>"
