"""The ways into a run: `run`, `accept` and `resume`, as blocks and as decorators."""

import hashlib
import hmac
import inspect
import sys
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, TypeVar, Unpack

from opentelemetry import trace

from otel_deadline._guard import warn_once
from otel_deadline._runtime import sink as _sink
from otel_deadline._runtime import values
from otel_deadline._runtime.alarm import Alarm
from otel_deadline._runtime.blocks import open_step
from otel_deadline._runtime.context import Attachment, current
from otel_deadline._runtime.decorate import decorate
from otel_deadline._runtime.execution import sink_and_clock
from otel_deadline._runtime.host import Host
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import Stated, Terms
from otel_deadline._runtime.values import Attributes, Duration
from otel_deadline._runtime.writer import Draft, new_id
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, UnitContext, read

_Function = TypeVar("_Function", bound=Callable[..., Any])
_UNREADABLE = Terms.check("unreadable-ticket", None, {})


class Scope:
    """A run that has not begun: enter it with `with` or `async with`, or decorate a function with it.

    Its timeout counts from entry. It may be entered again once it has been left, for a new run.
    """

    def __init__(self, begin: Callable[[], Run]) -> None:
        self._begin = begin
        self._entered: tuple[Run, Attachment] | None = None
        self._alarm: Alarm | None = None

    def open(self) -> Run:
        """Begin the run without making it current, for callbacks: see `Run.use` and `Run.close`."""
        return self._begin()

    def __call__(self, function: _Function) -> _Function:
        return decorate(function, lambda: Scope(self._begin))

    def __enter__(self) -> Run:
        return self._enter(Host.of(sys._getframe(1)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error)

    async def __aenter__(self) -> Run:
        run = self._enter(Host.of(sys._getframe(1)))
        if run._enforce:
            self._alarm = Alarm(f"run {run.task!r}", run._clock, run._cutoff, run._unit.deadline, run._host)
            run._when_cancelled(self._alarm.interrupt)
        return run

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        alarm, self._alarm = self._alarm, None
        interruption = None
        if alarm and self._entered:
            self._entered[0]._on_cancel.discard(alarm.interrupt)
            interruption = alarm.close(error)
        self._leave(interruption or error)
        if interruption:
            raise interruption from error

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Another decorator may hide an async function behind a plain one. The run then goes on in its coroutine."""
        run = self._begin()
        attachment = Attachment(run, run._span.context_for(run))
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            run._close(error, lingers=not attachment.undo())
            raise
        lingers = not attachment.undo()
        if inspect.iscoroutine(result):
            return Scope(lambda: run)._await(result)
        run._close(None, lingers=lingers)
        return result

    async def _await(self, work: Awaitable[Any]) -> Any:
        async with self:
            return await work

    def _enter(self, host: Host | None) -> Run:
        if self._entered:
            raise RuntimeError("this run is already open: call run() again for each block")
        run = self._begin()
        self._entered = run, Attachment(run, run._span.context_for(run))
        run._host = host
        return run

    def _leave(self, error: BaseException | None) -> None:
        if self._entered:
            (run, attachment), self._entered = self._entered, None
            run._close(error, lingers=not attachment.undo())


def run(
    task: str,
    *,
    expect: str | None,
    key: object = None,
    detached: bool = False,
    enforce: bool | None = None,
    **terms: Unpack[Stated],
) -> Scope:
    """Begin an operation or, inside a run, an inline handoff that shares its operation and deadline.

    `expect` names what must exist at the end, or is None if there is nothing to check. `detached` begins a new
    operation even inside a run. So does `key`, from which the operation's ID is derived, so that a restart finds it.
    """
    checked = Terms.check(task, expect, terms)

    def begin() -> Run:
        outer = current()
        if outer is None or detached or key is not None:
            return _start(checked, key, enforce is not False, outer)
        return inline(checked, outer._enforce if enforce is None else enforce, outer)

    return Scope(begin)


def accept(
    ticket: Carrier, *, timeout: Duration | None = None, estimate: Duration | None = None, enforce: bool = True
) -> Scope:
    """Take on the handoff that a ticket stands for. A `timeout` can shorten its deadline, and nothing extends it.

    If the ticket is missing or damaged, the work goes ahead as an operation of its own, named `unreadable-ticket`.
    """
    return _continue(ticket, timeout, estimate, enforce, fresh=True)


def resume(
    ticket: Carrier, *, timeout: Duration | None = None, estimate: Duration | None = None, enforce: bool = True
) -> Scope:
    """Go on with a run or a handoff after a pause or a restart: a new execution, under the same deadline."""
    return _continue(ticket, timeout, estimate, enforce, fresh=False)


def _start(terms: Terms, key: object, enforce: bool, outer: Run | None) -> Run:
    sink = _sink.active()
    clock = sink.clock()
    now = clock.now()
    unit, facts = terms.fix(now, _operation(terms.task, key, sink))
    link = (outer._writer.trace_id, _span_id_in(outer)) if outer else None
    opening = Draft("started", now, facts, link)
    return Run(sink, clock, unit, opening, enforce=enforce, outer=outer, new_trace=bool(outer), fresh=key is None)


def _span_id_in(run: Run) -> int:
    span = trace.get_current_span().get_span_context()
    return span.span_id if span.trace_id == run._writer.trace_id else run._opening_id


def _operation(task: str, key: object, sink: _sink.Sink) -> UnitContext:
    if key is not None:
        if secret := sink.secret():
            name = digest(hashlib.sha256(secret).digest(), b"operation", (task, key)).encode()
            operation, digest_key = (hmac.digest(secret, use + name, "sha256").hex() for use in (b"id", b"key"))
            return UnitContext(operation[:32], digest_key, task)
        if sink is not _sink.NOWHERE:
            # Without a secret, anyone who can guess the key could derive the ID and undo the digests.
            warn_once("key= needs OTEL_DEADLINE_SECRET. Until it is set, each restart is a new operation.")
    return UnitContext(new_id(16), new_id(32), task)


def inline(terms: Terms, enforce: bool, parent: Run, replaces: str | None = None) -> Run:
    unit = parent._delegate(terms, {"handoff.inline": True, "handoff.replaces": replaces})
    step = open_step(parent)
    cutoff = step._ends if step else parent._cutoff
    opening = Draft("accepted", parent._clock.now(), {}, unit.origin)
    sink, clock = parent._writer.sink, parent._clock
    return Run(sink, clock, unit, opening, enforce=enforce, outer=parent, inline=True, cutoff=cutoff)


def _continue(
    ticket: Carrier, timeout: Duration | None, estimate: Duration | None, enforce: bool, *, fresh: bool
) -> Scope:
    fallback = _UNREADABLE
    if timeout is not None or estimate is not None:
        fallback = Terms.check(fallback.task, None, {"timeout": timeout, "estimate": estimate})
    stated = read(ticket)

    def begin() -> Run:
        outer = current()
        if stated is None:
            return _start(fallback, None, enforce, outer)
        sink, clock = sink_and_clock(stated)
        now = clock.now()
        unit = stated
        if fallback.timeout is not None:
            shortened, _ = fallback.fix(now, stated)
            unit = stated._replace(deadline=shortened.deadline, margin=shortened.margin)
        facts: Attributes = {"deadline": values.rfc3339(unit.deadline), "estimate": fallback.facts["estimate"]}
        if unit.handoff is None:
            facts["task"] = unit.task
        opening = Draft("accepted" if unit.handoff else "started", now, facts, unit.origin)
        return Run(sink, clock, unit, opening, enforce=enforce, outer=outer, fresh=fresh)

    return Scope(begin)
