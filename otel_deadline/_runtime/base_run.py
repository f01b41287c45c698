"""How a run begins, how a cancel spreads from it, and how it ends.

A run begins by opening its span and writing `started` or `accepted`. It keeps the IDs of its open handoffs. A cancel
writes `cancel_requested` for each of them, and also cancels those that are running in this process.

Closing a run writes one `stopped`. Its cause is the first of these that there is:

1. What the application stated with `Run.stop`. A stated finish does not count if an exception then leaves the block.
2. How the agent calls in the run ended, if an adapter watched any (see `endings`).
3. What the spans in the run showed last, unless the application has gone on from there.
4. What the exception that leaves the block shows (see `causes`), or else a natural finish.

The writer's lock guards a run's state.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, cast
from weakref import WeakValueDictionary

from otel_deadline._runtime import values
from otel_deadline._runtime.backend import Backend, active
from otel_deadline._runtime.causes import Stop, stop_shown_by
from otel_deadline._runtime.clock import Clock
from otel_deadline._runtime.context import ContextEntry, innermost, still_open
from otel_deadline._runtime.endings import CallEndings, with_observed
from otel_deadline._runtime.long_calls import LongCalls
from otel_deadline._runtime.span import FINGERPRINT, RunSpan
from otel_deadline._runtime.tasks import is_asyncio
from otel_deadline._runtime.terms import CheckedTerms
from otel_deadline._runtime.values import Attributes, Duration, earliest
from otel_deadline._runtime.writer import Writer, new_id, new_number
from otel_deadline.contract.digest import digest
from otel_deadline.contract.names import shortest_turn
from otel_deadline.contract.ticket import Ticket, UnitContext
from otel_deadline.contract.vocabulary import FINISHES, PAUSES, SECOND
from otel_deadline.loops.drafts import Draft
from otel_deadline.loops.progress import Progress

open_runs: WeakValueDictionary[tuple[str, str | None], "BaseRun"] = WeakValueDictionary()
"""The open runs of this process, by operation and handoff, so that a cancel reaches them."""
_CANCEL_CHILDREN = ("timeout", "cancelled")
"""A run that stops for one of these causes cancels its open handoffs."""


def backend_and_clock(unit: UnitContext) -> tuple[Backend, Clock]:
    """Where to write for a unit, and by which clock.

    Inside a run of the same operation they are that run's, so that receipts keep their order if the wall clock jumps.
    """
    run: BaseRun | None = still_open(innermost())
    if run is not None and run._unit.operation == unit.operation:
        return run._writer.backend, run._clock
    backend = active()
    return backend, backend.clock()


class BaseRun(ContextEntry):
    """The state of one execution of a unit. `Run`, its only subclass, adds the methods that applications call."""

    _was_handed_over = False
    """Whether it is the work of an agent that another handed over to. Its parent counts the hand-overs themselves."""
    _observed: Stop | None = None
    """How the latest agent or model call ended that spans showed, if the application has reported nothing since."""
    _last_handoff: Stop | None = None
    """How its latest inline handoff ended."""
    _own_tool_calls = _own_reports = 0
    """How often the application has called `Run.tool`, and that or `Run.progress`. Spans must not count those again."""
    _own_report_repeats = False
    """Whether the application's latest progress was a repeat, which spans must not hide."""
    _bare_calls: Any = None
    """Reads the model and tool spans that are in this run, but in no agent's span."""

    def __init__(
        self,
        backend: Backend,
        clock: Clock,
        unit: UnitContext,
        opening: Draft,
        *,
        enforce: bool,
        outer: "BaseRun | None" = None,
        inline: bool = False,
        cutoff: int | None = None,
        new_trace: bool = False,
        fresh: bool = True,
    ) -> None:
        self._clock = clock
        self._key = bytes.fromhex(unit.key)
        self._enforce = enforce
        self._enforce_nested = enforce
        """Whether a run that the application opens inside it is enforced, unless that says otherwise."""
        self._cutoff = cutoff if unit.deadline is None else earliest(cutoff, unit.deadline - unit.margin)
        """When work must end: where the margin begins, or sooner if the run began inside a step."""
        self._parent: BaseRun | None = outer if inline else None
        self._resumable = not fresh
        """Whether a key or a ticket ties it to earlier or later executions."""
        self._ticket: Ticket | None = None
        self._fallback = outer
        self._closed = self._cancelled = False
        self._stop: Stop | None = None
        self._endings: CallEndings | None = None
        """How the agent calls in this run ended, if an adapter watched any."""
        self._interrupted_wait: tuple[int, Attributes] | None = None
        """The last wait that an exception ended, and when."""
        self._handoffs: dict[str, None] = {}
        """The IDs of its handoffs that are open, as far as this process knows, in order."""
        self._cancelled_handoffs: set[str] = set()
        self._generator = None
        self._input_tokens = self._output_tokens = 0
        """Of the model calls that adapters or spans reported for this run itself, without its handoffs."""
        self._on_cancel: set[Callable[[], None]] = set()

        self._span = RunSpan(unit, clock)
        self._span.start(backend, opening.link, new_trace)
        trace_id, own_id = self._span.span_context[:2]
        trace_id = trace_id or (self._parent._writer.trace_id if self._parent else new_number(16))
        self._writer: Writer = Writer(backend, clock, unit, trace_id, own_id)
        self._writer.is_fresh = fresh
        self._progress: Progress = Progress(
            self._writer, unit, opening.time, fresh, self._parent._progress if self._parent else None
        )
        self._calls: LongCalls = LongCalls(self, self._writer, unit, own_id, self._progress)
        if self._span.is_adopted and not inline:  # An adapter may yet begin inside the span, and watch it better.
            self._opening_id = span_id = self._writer.open_soon(opening)
        else:
            self._opening_id = span_id = self._writer.open(opening)
        self._unit = unit if unit.origin else unit.created_by(trace_id, span_id)
        open_runs[unit.operation, unit.handoff] = self
        if self._parent and unit.handoff:
            with self._parent._writer.lock:
                self._parent._handoffs[unit.handoff] = None
                self._cancelled = self._parent._cancelled

    def _delegate(self, terms: CheckedTerms, more: Attributes, parent: UnitContext | None = None) -> UnitContext:
        parent = parent or self._unit
        self._calls.wake()
        if not more.get("handoff.inline"):
            self._progress.has_remote_handoffs = True
        unit, facts = terms.start_at(self._clock.now(), parent, new_id(8))
        span_id = self._writer.write(
            "delegated", {"handoff.id": unit.handoff, "handoff.parent_id": parent.handoff, **facts, **more}
        )
        return unit.created_by(self._writer.trace_id, span_id)

    def _record_progress(
        self,
        fingerprint: str | None,
        estimate: int | None = None,
        done: float | None = None,
        total: float | None = None,
    ) -> bool:
        self._calls.wake()
        if fingerprint:
            self._stamp_fingerprint(fingerprint)
        return self._progress.report(fingerprint, estimate, done, total)

    def _stamp_fingerprint(self, fingerprint: str) -> None:
        self._span.stamp = {**self._span.stamp, FINGERPRINT: fingerprint}

    def _wait_facts(
        self,
        kind: str,
        name: str | None,
        until: datetime | Duration | None = None,
        owner: str | None = None,
        resume_ref: object = None,
    ) -> Attributes:
        return {
            "wait.kind": kind,
            "wait.name": values.label("name", name),
            "wait.owner": values.label("owner", owner),
            "wait.until": values.rfc3339(values.due("until", until, self._clock.now())),
            "wait.resume_ref": None if resume_ref is None else digest(self._key, b"resume", resume_ref),
        }

    def _open_wait(self, facts: Attributes) -> str:
        """Write `waiting`, and return the wait's ID."""
        wait_id, until = new_id(8), facts["wait.until"]
        self._writer.write("waiting", {"wait.id": wait_id, **facts})
        runs_out = datetime.fromisoformat(str(until)) if until and facts["wait.kind"] == "dependency" else None
        turn = shortest_turn(facts["wait.kind"], facts["wait.name"], bool(facts["wait.owner"]))
        self._progress.open_wait(wait_id, values.instant("until", runs_out), turn)
        return wait_id

    def _close_wait(self, wait_id: str) -> None:
        self._progress.close_wait(wait_id)
        self._writer.write("resumed", {"wait.id": wait_id})

    def _call_endings(self) -> CallEndings:
        """Call with the lock held."""
        if self._endings is None:
            self._endings = CallEndings()
        return self._endings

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
            if handoff in self._cancelled_handoffs:
                return
            self._cancelled_handoffs.add(handoff)
            self._handoffs.pop(handoff, None)
            self._writer.write("cancel_requested", {"handoff.id": handoff})
        if child := open_runs.get((self._unit.operation, handoff)):
            child.cancel()

    def close(self, error: BaseException | None = None) -> None:
        """End a run that was begun with `Scope.open`. Only the first call counts.

        Args:
            error: The exception that ended its work, if any. It decides the stop cause as if it had left a block.
        """
        self._close(error, still_attached=False)

    def _close(self, error: BaseException | None, *, still_attached: bool) -> None:
        """`still_attached` says that the caller's context may still hold this run, and so needs its `_fallback`."""
        writer, unit = self._writer, self._unit
        if self._endings:
            self._endings.end_abandoned()
        with writer.lock:
            if self._closed:
                return
            if not (self._parent or still_attached):
                self._fallback = None  # A task that outlives this run must not join the run around it.
            self._closed, self._generator = True, None
            self._calls.close()
            self._bare_calls = None
        if open_runs.get(key := (unit.operation, unit.handoff)) is self:
            open_runs.pop(key, None)
        shown = self._shown_by(error)
        stated = self._stop and self._stated_stop(error)
        is_inherited = writer.inherited
        stop = stated or shown
        if not is_inherited and (stop.cause in _CANCEL_CHILDREN or shown.cause in _CANCEL_CHILDREN):
            self.cancel()
        endings, self._endings = self._endings, None
        if endings and not stated:
            stop = endings.stop(error, shown, writer.verified)
        elif self._observed and not stated:
            stop = with_observed(self._observed, shown, writer.verified)
        if shown.error and stop.error is None and stop.cause not in (*FINISHES, *PAUSES):
            stop = stop._replace(error=shown.error)
        # A forked child that has written nothing is only leaving its parent's block, and must not report a stop.
        if writer.opened or writer.held:
            if self._interrupted_wait:
                self._reopen_wait(stop, *self._interrupted_wait)
            writer.write(
                "stopped",
                {
                    "stop.cause": stop.cause,
                    "stop.condition": stop.condition,
                    "stop.error": stop.error and values.label("error", stop.error),
                    "steps.count": stop.steps,
                    "steps.limit": stop.limit,
                    "steps.done_at": stop.done_at,
                    "tokens.input": self._input_tokens or None,
                    "tokens.output": self._output_tokens or None,
                    "progress.fingerprint": self._digest_of_work(),
                },
            )
        if self._parent:
            self._parent._last_handoff = stop
        if self._parent and stop.cause not in PAUSES:
            self._parent._handoffs.pop(cast(str, unit.handoff), None)
        if not is_inherited:
            self._progress.close(
                is_judged=stop.cause not in PAUSES and not self._was_handed_over,
                inside_tool=bool(self._parent and self._parent._calls.in_tool()),
            )
            self._span.end(stop, error)

    def _digest_of_work(self) -> str | None:
        """Lets the judge see a remote handoff repeat an earlier one. Its coalesced progress shows too little."""
        reported = self._unit.handoff and not self._parent and self._progress.everything_reported()
        return digest(self._key, b"work", " ".join(reported)) if reported else None

    def _stated_stop(self, error: BaseException | None) -> Stop | None:
        """What the application said with `Run.stop`, unless it said that it had finished and then raised."""
        stop = self._stop
        # `GeneratorExit` only means that the consumer of a finished stream did not ask for more.
        if stop is None or stop.cause not in FINISHES or error is None or isinstance(error, GeneratorExit):
            return stop
        return stop if stop_shown_by(error).cause in FINISHES else None

    def _shown_by(self, error: BaseException | None) -> Stop:
        shown = stop_shown_by(error)
        if self._enforce:
            if self._cancelled and shown.cause == "natural_finish":  # The code saw `run.cancelled`, and returned.
                return Stop("cancelled")
            if error is not None and is_asyncio("CancelledError", error) and self._clock.reached(self._cutoff):
                return Stop("timeout")  # An outer block with the same budget has cancelled the task.
        return shown

    def _reopen_wait(self, stop: Stop, ended: int, facts: Attributes) -> None:
        """Open a wait again if the run timed out or paused in it.

        The exception closed the wait on its way out. Left so, the run would seem to have ended while it was working.
        """
        if stop.cause in ("timeout", "approval_required") and self._clock.now() - ended <= self._unit.margin + SECOND:
            self._writer.write("waiting", {"wait.id": new_id(8), **facts})


class Handoff:
    """One attempt to delegate part of the work. Made by `Run.delegate`."""

    def __init__(self, sender: BaseRun, unit: UnitContext) -> None:
        self._sender = sender
        self._unit = unit

    @property
    def id(self) -> str:
        """The handoff's ID, as spans and the stage show it."""
        return self._unit.handoff or ""

    @property
    def ticket(self) -> Ticket:
        """Put it in the message for the recipient. Whoever holds it can write for this handoff."""
        return self._unit.ticket()

    def cancel(self) -> None:
        """Record that the recipient is asked to stop. One in another process must be told by the application."""
        self._sender._cancel_handoff(self.id)

    def __repr__(self) -> str:
        return f"<Handoff {self._unit.task!r} id={self.id}>"
