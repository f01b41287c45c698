"""The sender's side of the Celery adapter: which handoff a message is, and the headers that say so."""
# mypy: disable-error-code="import-untyped"

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import otel_deadline as od
from otel_deadline._runtime import values
from otel_deadline._runtime.context import Attachment
from otel_deadline._runtime.terms import Terms
from otel_deadline._runtime.writer import new_id
from otel_deadline.adapters._extras import extra
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import NAME, UnitContext, read
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND

with extra("celery"):
    from celery.utils.time import maybe_iso8601, maybe_make_aware

_OPTION = "otel_deadline"
_SENDER = NAME + "sender"
"""A header with the sender's ticket, since Celery sends what follows or replaces a task from the worker."""
OBSERVE = NAME + "observe"
WAIT = NAME + "wait"
_HEADERS = (NAME, _SENDER, OBSERVE, WAIT)

_POSITIONAL = ("name", "args", "kwargs", "countdown", "eta", "task_id")
_CHORD_POLLER = "celery.chord_unlock"
_REMEMBERED = 10_000
Call = Callable[..., Any]


class Attempt(NamedTuple):
    """A task that is executing. It has no run if it came without a ticket."""

    request: Any
    outer: "Attempt | None"
    headers: Mapping[str, Any]
    run: od.Run | None = None
    attachment: Attachment | None = None


executing: ContextVar[Attempt | None] = ContextVar("otel_deadline.celery", default=None)
sent: OrderedDict[str, str] = OrderedDict()
"""The latest tickets by task ID, since a revoke names only that."""
_unsent: WeakKeyDictionary[od.Run, dict[str, str]] = WeakKeyDictionary()
"""The handoffs that a run failed to publish, by a digest of the call, so that sending one again replaces it."""


def send_task(_: object, send: Call, app: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    stated = kwargs.pop(_OPTION, None)
    call = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
    attempt, headers = executing.get(), call.get("headers") or {}
    if attempt and call.get("retries") and call.get("task_id") == attempt.request.id:
        return _send_retry(attempt, call, lambda: send(*args, **kwargs), kwargs)
    if NAME in headers:
        if not attempt or headers[NAME] != attempt.headers.get(NAME):
            return send(*args, **kwargs)  # The application delegated by itself.
        kwargs["headers"] = headers = _without_ours(headers)  # A task passed its own headers on.

    name = call.get("name", "")
    with _sender(name, call.get("task_type") or app._tasks.get(name), stated) as (run, terms):
        if run is None:
            return send(*args, **kwargs)
        unit, ours = _delegate(run, call, terms, attempt)
        kwargs["headers"] = {**headers, **ours}
        try:
            result = send(*args, **kwargs)
        except BaseException:
            od.reject(ours, "publish_failed")
            _unsent.setdefault(run, {})[_call_digest(run, call)] = str(unit.handoff)
            raise
    if attempt and attempt.run is run and _replaces(attempt, call):
        run.stop("retrying")  # It has not finished: the work goes on elsewhere.
    sent[result.id] = ours[NAME]
    if len(sent) > _REMEMBERED:
        sent.popitem(last=False)
    return result


def delegate_eagerly(task: Any, outer: Attempt | None) -> Mapping[str, Any]:
    """Nothing is published, but the verdicts are those that a worker would bring about."""
    with _sender(task.name, task, None) as (run, terms):
        return _delegate(run, {"name": task.name, "task_id": task.request.id}, terms, outer)[1] if run else {}


@contextmanager
def _sender(name: str, task: Any, stated: Any) -> Iterator[tuple[od.Run | None, dict[str, Any]]]:
    """The run whose handoff a task is, if any, and the call's terms over the task's."""
    declared = getattr(task, _OPTION, None)
    for given in (declared, stated):
        if not (given is None or given is False or isinstance(given, Mapping)):
            raise TypeError(f"{_OPTION} must be a dictionary of terms or False, not {type(given).__name__}")
    chosen, run = declared if stated is None else stated, od.current()
    terms = {**(declared or {}), **(stated or {})}
    if chosen is False or (chosen is None and run is None):
        yield None, terms
    elif terms.pop("detached", False) or run is None:
        # The operation begins here and not in the worker, so that it is seen in the queue and outlives a redelivery.
        with od.run(name, expect=None, detached=True) as own:
            yield own, terms
    else:
        yield run, terms


def _delegate(
    run: od.Run, call: dict[str, Any], terms: Any, attempt: Attempt | None
) -> tuple[UnitContext, dict[str, str]]:
    """Write `delegated`, and return the handoff and its headers."""
    name, now = call["name"], run._clock.now()
    window = values.duration("accept_within", terms.pop("accept_within", None))
    if delay := _delay(call, now):
        window = delay + (DEFAULT_TERMS["accept_within"] if window is None else window)
    if name == _CHORD_POLLER:
        terms["stall_after"] = float("inf")  # It retries until the chord's tasks are done, and they are watched.
    checked = Terms.check(name, terms.pop("expect", None), terms)
    if delay and checked.timeout is not None:
        checked = checked._replace(timeout=checked.timeout + delay)
    more: values.Attributes = {"accept_within": values.seconds(window)}
    if unsent := _unsent.get(run):
        more["handoff.replaces"] = unsent.pop(_call_digest(run, call), None)

    # The steps of a chain are siblings. As a child, each would hide behind the verdict of the one before.
    sender = None
    if attempt and attempt.run is run and _SENDER in attempt.headers:
        if _replaces(attempt, call):
            more["handoff.replaces"] = run.handoff_id
        if _replaces(attempt, call) or _follows(attempt, call):
            sender = read({NAME: attempt.headers[_SENDER]})
    with run._writer.lock:
        unit = run._delegate(checked, more, sender)
        if sender is None:
            run._handoffs[str(unit.handoff)] = None
    headers = {**unit.ticket(), _SENDER: _ticket_of(sender or run._unit)}
    if not run.enforce:
        headers[OBSERVE] = "1"
    return unit, headers


@lru_cache(maxsize=16)
def _ticket_of(unit: UnitContext) -> str:
    return unit.ticket()[NAME]


def _replaces(attempt: Attempt, call: Mapping[str, Any]) -> bool:
    """Whether this is the work of `Task.replace`."""
    return bool((call.get("replaced_task_nesting") or 0) > (attempt.request.replaced_task_nesting or 0))


def _delay(call: Mapping[str, Any], now: int) -> int:
    """Nanoseconds until the task is due."""
    try:
        if countdown := call.get("countdown"):
            return max(round(countdown * SECOND), 0)
        eta = maybe_iso8601(call.get("eta"))
        return max(round(maybe_make_aware(eta).timestamp() * SECOND) - now, 0) if eta else 0
    except Exception:
        return 0  # Celery is about to say what is wrong with it.


def _call_digest(run: od.Run, call: Mapping[str, Any]) -> str:
    return digest(run._key, b"publish", (call["name"], list(call.get("args") or ()), call.get("kwargs") or {}))


def _follows(attempt: Attempt, call: Mapping[str, Any]) -> bool:
    """Whether this is what comes after the task in a chain, a chord or a link, and not a task that its body sends."""
    request = attempt.request
    followers = {*_names([(request.chain or [])[-1:], request.chord, request.callbacks, request.errbacks])}
    return request.get("task") == _CHORD_POLLER or not followers.isdisjoint((call["name"], call.get("task_id")))


def _names(canvas: Any) -> Iterator[str]:
    """Each task in a signature, or in lists of them: its ID if it has one yet, else its name."""
    if isinstance(canvas, list | tuple):
        for member in canvas:
            yield from _names(member)
    elif isinstance(canvas, Mapping):
        if canvas.get("subtask_type") in ("chain", "group", "chord"):
            yield _CHORD_POLLER
            yield from _names([canvas["kwargs"].get(part) for part in ("tasks", "header", "body")])
        else:
            yield canvas.get("options", {}).get("task_id") or canvas["task"]


def _without_ours(headers: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (headers or {}).items() if name not in _HEADERS}


def retry_headers(attempt: Attempt, headers: Mapping[str, Any] | None) -> dict[str, Any]:
    kept = {name: attempt.headers[name] for name in (NAME, _SENDER, OBSERVE) if name in attempt.headers}
    return {**_without_ours(headers), **kept}


def _send_retry(attempt: Attempt, call: dict[str, Any], send: Callable[[], Any], kwargs: dict[str, Any]) -> Any:
    """A retry is the same handoff, so it carries the same ticket."""
    if (run := attempt.run) is None:
        _abandon(od.current())
        return send()
    kwargs["headers"] = headers = retry_headers(attempt, call.get("headers"))
    now = run._clock.now()
    delay = _delay(call, now)
    # A long pause was planned, and is no stall. Short ones get no wait, or a task could retry unseen for ever.
    if planned := delay * 2 >= (run._unit.stall_after or DEFAULT_TERMS["stall_after"]):
        headers[WAIT] = new_id(8)
    result = send()
    if planned:
        until = (delay + DEFAULT_TERMS["accept_within"]) / SECOND
        run._writer.write("waiting", {"wait.id": headers[WAIT], **run._wait("dependency", "retry", until, None, None)})
    run.stop("retrying")  # With `throw=False` no exception shows it.
    return result


def _abandon(run: od.Run | None) -> None:
    """Runs that a task opened by itself end with its retry, unless a key or a ticket lets the next attempt go on."""
    nested = []
    while run is not None:
        nested.append(run)
        run = run._parent
    if nested and nested[-1].handoff_id is None and nested[-1]._progress._pace._fresh:
        for each in nested:
            each.stop("error", condition="retry")


def revoke(_: object, broadcast: Call, control: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A worker tells of a revoke only once it holds the task and the task is due, so the sender says it too."""
    result = broadcast(*args, **kwargs)
    named = args[0] if args else kwargs.get("task_id")
    for task_id in named if isinstance(named, list | tuple | set) else [named]:
        if ticket := sent.pop(str(task_id), None):
            od.cancel({NAME: ticket})
    return result
