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
from otel_deadline._runtime import backend as _backend
from otel_deadline._runtime import references, values
from otel_deadline._runtime.base_run import backend_and_clock
from otel_deadline._runtime.blocks import open_step
from otel_deadline._runtime.caller import remote_caller
from otel_deadline._runtime.cancel_timer import CancelTimer
from otel_deadline._runtime.context import Attachment, SpanEntry, innermost, still_open
from otel_deadline._runtime.decorate import decorate
from otel_deadline._runtime.generators import EnclosingGenerator
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import CheckedTerms, TermArguments
from otel_deadline._runtime.values import Attributes, Duration
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, UnitContext, read
from otel_deadline.loops.drafts import Draft

_Function = TypeVar("_Function", bound=Callable[..., Any])
_UNREADABLE = CheckedTerms.check("unreadable-ticket", None, {})


class Scope:
    """A run that has not begun: enter it with `with` or `async with`, or decorate a function with it.

    Its timeout counts from entry. It may be entered again once it has been left, for a new run.
    """

    def __init__(self, begin: Callable[[], Run]) -> None:
        self._begin = begin
        self._entered: tuple[Run, Attachment] | None = None
        self._cancel_timer: CancelTimer | None = None

    def open(self) -> Run:
        """Begin the run without making it current, for callbacks: see `Run.use` and `Run.close`."""
        return self._begin()

    def __call__(self, function: _Function) -> _Function:
        """Make each call of `function` a run. Raises `TypeError` if it is not callable."""
        return decorate(function, lambda: Scope(self._begin))

    def __enter__(self) -> Run:
        return self._enter(EnclosingGenerator.of(sys._getframe(1)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error)

    async def __aenter__(self) -> Run:
        run = self._enter(EnclosingGenerator.of(sys._getframe(1)))
        if run._enforce:
            self._cancel_timer = CancelTimer(
                f"run {run.task!r}", run._clock, run._cutoff, run._unit.deadline, run._generator
            )
            run._when_cancelled(self._cancel_timer.interrupt)
        return run

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        timer, self._cancel_timer = self._cancel_timer, None
        interruption = None
        if timer and self._entered:
            self._entered[0]._on_cancel.discard(timer.interrupt)
            interruption = timer.close(error)
        self._leave(interruption or error)
        if interruption:
            raise interruption from error

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a plain function inside the run.

        It returns a coroutine if another decorator hides an async function. The run then lasts until that has ended.
        """
        run = self._begin()
        attachment = Attachment(run, run._span.context_for(run))
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            run._close(error, still_attached=not attachment.undo())
            raise
        still_attached = not attachment.undo()
        if inspect.iscoroutine(result):
            return Scope(lambda: run)._await(result)
        run._close(None, still_attached=still_attached)
        return result

    async def _await(self, work: Awaitable[Any]) -> Any:
        async with self:
            return await work

    def _enter(self, generator: EnclosingGenerator | None) -> Run:
        if self._entered:
            raise RuntimeError("this run is already open: call run() again for each block")
        run = self._begin()
        self._entered = run, Attachment(run, run._span.context_for(run))
        run._generator = generator
        return run

    def _leave(self, error: BaseException | None) -> None:
        if self._entered:
            (run, attachment), self._entered = self._entered, None
            run._close(error, still_attached=not attachment.undo())


def run(
    task: str,
    *,
    expect: str | None,
    key: object = None,
    detached: bool = False,
    enforce: bool | None = None,
    **terms: Unpack[TermArguments],
) -> Scope:
    """Begin an operation or, inside a run, an inline handoff that shares its operation and deadline.

    Use the result with `with` or `async with`, or as a decorator. Durations are seconds or a `timedelta`.

    Args:
        task: The kind of work, such as "export-csv". It becomes a metric label, so put no ID in it.
        expect: A label for what must exist at the end, or None if there is nothing to check.
        key: Your own ID for the job. The operation's ID is derived from it and `OTEL_DEADLINE_SECRET`, so that a
            restart continues the same operation. A run with a key is never a handoff.
        detached: True to begin a new operation even inside a run.
        enforce: False to only observe: nothing is refused, shortened or cancelled. By default True, or inherited.
        ref: Your own ID for the job, to find the run by: a string, a number or a UUID. It leaves the process as it
            is. Handoffs inherit it.
        timeout: The time from entry until the result is due.
        deadline: When the result is due, as a `datetime` with a time zone. With `timeout`, the earlier counts.
        estimate: How long the work should take. The run is at risk once the work that is left no longer fits.
        margin: Time before the deadline that steps may not use, kept for cleanup and the check. By default a tenth of
            the budget, and at most 15 s.
        stall_after: The longest that healthy work goes without new progress. After that the run is stalled.
        verify_within: How soon after a finish the outcome must be checked.
        estimate_version: A label for where the estimate came from.
        policy_version: A label for where these terms came from.

    Raises:
        TypeError, ValueError: An argument is unknown, of the wrong type, or out of range.
        TimeoutError: From `async with`, if the budget ended.
        RunCancelled: From `async with`, if the run was cancelled.
    """
    checked = CheckedTerms.check(task, expect, terms)

    def begin() -> Run:
        outer = _outer_run(joins=not detached and key is None)
        if outer is None or detached or key is not None:
            return start(checked, key, enforce is not False, outer)
        return inline(checked, outer._enforce_nested if enforce is None else enforce, outer)

    return Scope(begin)


def accept(
    ticket: Carrier, *, timeout: Duration | None = None, estimate: Duration | None = None, enforce: bool = True
) -> Scope:
    """Take on the handoff that a ticket stands for.

    Args:
        ticket: `handoff.ticket`, or a mapping that it was merged into, such as headers. If it is missing or damaged,
            the work goes ahead as an operation of its own, named `unreadable-ticket`.
        timeout: Shortens the deadline to this long from entry. Nothing extends it.
        estimate: The work that is left.
        enforce: False to only observe.

    Raises:
        TypeError, ValueError: `timeout` or `estimate` is not a duration. `async with` raises as for `run`.
    """
    return _continue(ticket, timeout, estimate, enforce, fresh=True)


def resume(
    ticket: Carrier, *, timeout: Duration | None = None, estimate: Duration | None = None, enforce: bool = True
) -> Scope:
    """Go on with a run or a handoff after a pause or a restart: a new execution, under the same deadline.

    Args:
        ticket: From `run.pause` or `run.ticket`. A missing or damaged one is treated as in `accept`.
        timeout: Shortens the deadline to this long from entry. Nothing extends it.
        estimate: The work that is left.
        enforce: False to only observe.

    Raises:
        TypeError, ValueError: `timeout` or `estimate` is not a duration. `async with` raises as for `run`.
    """
    return _continue(ticket, timeout, estimate, enforce, fresh=False)


def enforce_nested_runs(outer: Run) -> None:
    """Keep the application's own runs enforced inside `outer`, a run that an adapter opened only to observe."""
    outer._enforce_nested = True


def _outer_run(*, joins: bool) -> Run | None:
    """The run around one that is about to begin, which `joins` it as a handoff or else has an operation of its own."""
    entry = innermost()
    if isinstance(entry, SpanEntry):
        entry.make_way(None, None)
        if entry.turns_away():
            return None
    outer: Run | None = still_open(entry)
    # A run that was only read from spans is no reason to begin a new trace.
    return None if outer and outer._span.is_adopted and not joins else outer


def start(terms: CheckedTerms, key: object, enforce: bool, outer: Run | None) -> Run:
    backend = _backend.active()
    clock = backend.clock()
    now = clock.now()
    unit, facts = terms.start_at(now, _operation(terms.task, key, backend))
    link = (outer._writer.trace_id, _span_id_in(outer)) if outer else None
    opening = Draft("started", now, facts if outer else facts | remote_caller(), link)
    return Run(backend, clock, unit, opening, enforce=enforce, outer=outer, new_trace=bool(outer), fresh=key is None)


def _span_id_in(run: Run) -> int:
    span = trace.get_current_span().get_span_context()
    return span.span_id if span.trace_id == run._writer.trace_id else run._opening_id


def _operation(task: str, key: object, backend: _backend.Backend) -> UnitContext:
    if key is not None:
        if secret := backend.secret():
            name = digest(hashlib.sha256(secret).digest(), b"operation", (task, key)).encode()
            operation, digest_key = (hmac.digest(secret, use + name, "sha256").hex() for use in (b"id", b"key"))
            return UnitContext(operation[:32], digest_key, task)
        if backend is not _backend.NOWHERE:
            # Without a secret, anyone who can guess the key could derive the ID and undo the digests.
            warn_once("key= needs OTEL_DEADLINE_SECRET. Until it is set, each restart is a new operation.")
    return references.new_operation(task)


def inline(terms: CheckedTerms, enforce: bool, parent: Run, replaces: str | None = None) -> Run:
    """Open a handoff of `parent` that runs in this process. It ends no later than the step that it begins in."""
    unit = parent._delegate(terms, {"handoff.inline": True, "handoff.replaces": replaces})
    step = open_step(parent)
    cutoff = step._ends if step else parent._cutoff
    opening = Draft("accepted", parent._clock.now(), {}, unit.origin)
    backend, clock = parent._writer.backend, parent._clock
    return Run(backend, clock, unit, opening, enforce=enforce, outer=parent, inline=True, cutoff=cutoff)


def _continue(
    ticket: Carrier, timeout: Duration | None, estimate: Duration | None, enforce: bool, *, fresh: bool
) -> Scope:
    fallback = _UNREADABLE
    if timeout is not None or estimate is not None:
        fallback = CheckedTerms.check(fallback.task, None, {"timeout": timeout, "estimate": estimate})
    stated = read(ticket)

    def begin() -> Run:
        outer = _outer_run(joins=False)
        if stated is None:
            return start(fallback, None, enforce, outer)
        backend, clock = backend_and_clock(stated)
        now = clock.now()
        unit = stated
        if fallback.timeout is not None:
            shortened, _ = fallback.start_at(now, stated)
            unit = stated._replace(deadline=shortened.deadline, margin=shortened.margin)
        facts: Attributes = {"deadline": values.rfc3339(unit.deadline), "estimate": fallback.facts.get("estimate")}
        if unit.handoff is None:
            facts["task"] = unit.task
        opening = Draft("accepted" if unit.handoff else "started", now, facts, unit.origin)
        return Run(backend, clock, unit, opening, enforce=enforce, outer=outer, fresh=fresh)

    return Scope(begin)
