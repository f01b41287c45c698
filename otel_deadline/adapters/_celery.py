"""The sender's side of the Celery adapter: which handoff a message is, and the headers that say so."""
# mypy: disable-error-code="import-untyped"

import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import otel_deadline as od
from otel_deadline import integration
from otel_deadline.adapters import _celery_chords as chords
from otel_deadline.adapters._extras import extra
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import NAME, read
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND

with extra("celery"):
    from celery.app.routes import MapRoute
    from celery.utils.time import maybe_iso8601, maybe_make_aware

_OPTION = "otel_deadline"
_SENDER = NAME + "sender"
"""A header with the sender's ticket, since Celery sends what follows or replaces a task from the worker."""
OBSERVE = NAME + "observe"
"""A header that says that the sender's run is not enforced."""
WAIT = NAME + "wait"
"""A header with the ID of the wait that this retry ends."""
_HEADERS = (NAME, _SENDER, OBSERVE, WAIT)

_POSITIONAL = ("name", "args", "kwargs", "countdown", "eta", "task_id")
_REMEMBERED = 10_000
Call = Callable[..., Any]


@dataclass(slots=True)
class Attempt:
    """A task that is executing. It has no run if it came without a ticket."""

    request: Any
    outer: "Attempt | None"
    headers: Mapping[str, Any]
    run: od.Run | None = None
    attached: AbstractContextManager[object] | None = None
    """Keeps the run current until it is left."""
    time_limit: od.Step | None = None
    """An open step whose timeout is the task's time limit."""
    handling: BaseException | None = None
    """The exception that the caller was handling when the task began, as an eager task's caller may be."""
    has_sent: bool = False
    replaced: bool = False
    completed_join: str | None = None
    chain: list[Any] = field(init=False)
    """The steps after it, last first, as they arrived. Older releases of Celery take the next one off the request."""

    def __post_init__(self) -> None:
        self.chain = list(self.request.chain or ())


executing: ContextVar[Attempt | None] = ContextVar("otel_deadline.celery", default=None)
sent: OrderedDict[str, str] = OrderedDict()
"""The latest tickets by task ID, since a revoke names only that."""
_unsent: WeakKeyDictionary[od.Run, dict[str, str]] = WeakKeyDictionary()
"""The handoffs that a run failed to publish, by a digest of the call, so that sending one again replaces it."""


def send_task(_: object, send: Call, app: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    join = kwargs.pop(chords.JOIN_OPTION, None)
    try:
        return _send(send, app, args, kwargs)
    finally:
        if join:  # This is a chord's callback. If it could not be sent, its own handoff says so.
            _complete(join)


def _complete(join: str) -> None:
    """Complete a join once, though a callback that is a group is many messages."""
    if attempt := executing.get():
        if attempt.completed_join == join:
            return
        attempt.completed_join = join
    chords.complete(join)


def run_chord(send: Call, chord: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Send a chord's header, with a join that notices if the callback never follows."""
    # If this chord is another's callback, it has that one's option, which Celery would pass on to its own callback.
    outer = [options.pop(chords.JOIN_OPTION, None) for options in (chord.options, kwargs)]
    given = {**dict(zip(("header", "body"), args, strict=False)), **chord.options, **kwargs}
    run, callback = od.current(), given["body"]
    terms = given.get(_OPTION, callback.options.get(_OPTION))
    apart = terms is False or (isinstance(terms, Mapping) and terms.get("detached"))
    if run is None or apart or chords.is_polled((given.get("app") or chord.app).backend):
        result = send(*args, **kwargs)
    else:
        call = {"name": chords.JOIN, "replaced_task_nesting": given.get("replaced_task_nesting")}
        ticket = _delegate(run, call, dict(chords.JOIN_TERMS), executing.get())[1][NAME]
        callback.options[chords.JOIN_OPTION] = ticket
        result = chords.send_header(ticket, lambda: send(*args, **kwargs))
    for join in filter(None, outer):
        _complete(join)
    return result


def _send(send: Call, app: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    stated = kwargs.pop(_OPTION, None)
    call = kwargs.copy()
    call.update(zip(_POSITIONAL, args, strict=False))
    attempt, headers = executing.get(), call.get("headers") or {}
    if attempt:
        attempt.has_sent = True
        attempt.replaced |= _replaces(attempt, call)
    if attempt and call.get("retries") and call.get("task_id") == attempt.request.id:
        return _send_retry(attempt, call, lambda: send(*args, **kwargs), kwargs)
    if NAME in headers:
        if not attempt or headers[NAME] != attempt.headers.get(NAME):
            return send(*args, **kwargs)  # The application delegated by itself.
        kwargs["headers"] = headers = _without_ours(headers)  # A task passed its own headers on.

    name = call.get("name", "")
    task = call.get("task_type") or app._tasks.get(name)  # noqa: SLF001  # `app.tasks` would finalize the app.
    sender, terms = _sender(call, task, stated)
    with sender as run:
        if run is None:
            return send(*args, **kwargs)
        handoff, ours = _delegate(run, call, terms | {"queue": _queue(app, call)}, attempt)
        kwargs["headers"] = {**headers, **ours}
        try:
            result = send(*args, **kwargs)
        except BaseException:
            od.reject(ours, "publish_failed")
            _unsent.setdefault(run, {})[_call_digest(call)] = handoff.id
            raise
    if attempt and attempt.run is run and _replaces(attempt, call):
        run.stop("retrying")  # It has not finished: the work goes on elsewhere.
    sent[result.id] = ours[NAME]
    if len(sent) > _REMEMBERED:
        sent.popitem(last=False)
    return result


def delegate_eagerly(task: Any, outer: Attempt | None) -> Mapping[str, Any]:
    """The headers for a task that runs eagerly. It is never published, but is a handoff as it would be in a worker."""
    call = {"name": task.name, "task_id": task.request.id, "args": task.request.args, "kwargs": task.request.kwargs}
    sender, terms = _sender(call, task, None)
    with sender as run:
        return _delegate(run, call, terms, outer)[1] if run else {}


def _sender(
    call: Mapping[str, Any], task: Any, stated: Any
) -> tuple[AbstractContextManager[od.Run | None], dict[str, Any]]:
    """A block that gives the run whose handoff a task is, if any, and the call's terms over the task's."""
    declared, run = getattr(task, _OPTION, None), od.current()
    if declared is None and stated is None:
        return nullcontext(run), {}
    for given in (declared, stated):
        if not (given is None or given is False or isinstance(given, Mapping)):
            raise TypeError(f"{_OPTION} must be a dictionary of terms or False, not {type(given).__name__}")
    chosen = declared if stated is None else stated
    terms = {**(declared or {}), **(stated or {})}
    if chosen is False:
        return nullcontext(), terms
    if "ref" in terms:
        described = {"args": call.get("args") or (), "kwargs": call.get("kwargs") or {}}
        described |= {key: call.get(key) for key in ("name", "task_id")}
        terms["ref"] = integration.ref_of_call(terms["ref"], described)
    if terms.pop("detached", False) or run is None:
        # The operation begins here and not in the worker, so that it is seen in the queue and outlives a redelivery.
        return od.run(call.get("name", ""), expect=None, detached=True, ref=terms.get("ref")), terms
    return nullcontext(run), terms


def _delegate(
    run: od.Run, call: dict[str, Any], terms: Any, attempt: Attempt | None
) -> tuple[od.Handoff, dict[str, str]]:
    """Write `delegated`, and return the handoff and its headers."""
    if call["name"] == chords.POLLER:
        terms["stall_after"] = float("inf")  # It retries until the chord's tasks are done, and they are watched.
    replaces = unsent.pop(_call_digest(call), None) if (unsent := _unsent.get(run)) else None

    # The steps of a chain are siblings under the run that sent the chain. If each were a child of the step before,
    # that step's verdict would hide it.
    parent, sender = None, run.ticket[NAME]
    if attempt and attempt.run is run and _SENDER in attempt.headers:
        if replacing := _replaces(attempt, call):
            replaces = run.handoff_id
        if (replacing or _follows(attempt, call)) and (parent := read({NAME: attempt.headers[_SENDER]})):
            sender = attempt.headers[_SENDER]
    delay = _delay(run, call)
    handoff = integration.delegate(run, call["name"], delay=delay, replaces=replaces, parent=parent, **terms)
    headers = {**handoff.ticket, _SENDER: sender}
    if not run.enforce:
        headers[OBSERVE] = "1"
    return handoff, headers


def _replaces(attempt: Attempt, call: Mapping[str, Any]) -> bool:
    """Whether this is the work of `Task.replace`."""
    return bool((call.get("replaced_task_nesting") or 0) > (attempt.request.replaced_task_nesting or 0))


def _queue(app: Any, call: Mapping[str, Any]) -> str | None:
    """The queue that Celery will choose. None if an exchange chooses, or a function, which must not be asked twice."""
    route, amqp = call, app.amqp
    if not call.get("queue"):
        for router in (call.get("router") or amqp.router).routes:
            if not isinstance(router, MapRoute):
                return None
            if found := router(call.get("route_name") or call.get("name", "")):
                route = {**call, **found}
                break
    queue = route.get("queue")
    if not (queue or route.get("exchange") or route.get("routing_key")):
        queue = amqp.default_queue
    name = getattr(queue, "name", queue)
    return name if isinstance(name, str) else None


def _delay(run: od.Run, call: Mapping[str, Any]) -> float:
    """Seconds until the task is due."""
    try:
        if countdown := call.get("countdown"):
            return max(0.0, float(countdown))
        eta = call.get("eta") and maybe_iso8601(call["eta"])
        return max(0.0, float(maybe_make_aware(eta).timestamp()) - integration.now(run).timestamp()) if eta else 0
    except Exception:
        return 0  # Celery is about to say what is wrong with it.


def _call_digest(call: Mapping[str, Any]) -> str:
    return digest(b"", b"publish", (call["name"], list(call.get("args") or ()), call.get("kwargs") or {}))


def _follows(attempt: Attempt, call: Mapping[str, Any]) -> bool:
    """Whether this is what comes after the task in a chain, a chord or a link, and not a task that its body sends."""
    request = attempt.request
    next_steps = attempt.chain[-1:], (request.chain or [])[-1:]  # The task itself may have changed its chain.
    followers = {*_names([next_steps, request.chord, request.callbacks, request.errbacks])}
    return request.get("task") == chords.POLLER or not followers.isdisjoint((call["name"], call.get("task_id")))


def _names(canvas: Any) -> Iterator[str]:
    """Each task in a signature, or in lists of them: its ID if it has one yet, else its name."""
    if isinstance(canvas, list | tuple):
        for member in canvas:
            yield from _names(member)
    elif isinstance(canvas, Mapping):
        if canvas.get("subtask_type") in ("chain", "group", "chord"):
            yield from (chords.POLLER, chords.JOIN)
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
        if own := od.current():  # The task opened a run by itself.
            integration.stop_unless_resumable(own, "retry")
        return send()
    kwargs["headers"] = headers = retry_headers(attempt, call.get("headers"))
    delay, unit = _delay(run, call), read(run.ticket)
    stall_after = (unit and unit.stall_after) or DEFAULT_TERMS["stall_after"]
    # A long pause was planned, and is no stall. Short ones get no wait, or a task could retry unseen for ever.
    if planned := delay * 2 >= stall_after / SECOND:
        headers[WAIT] = secrets.token_hex(8)
    result = send()
    if planned:
        integration.begin_wait(run, headers[WAIT], "retry", until=delay + DEFAULT_TERMS["accept_within"] / SECOND)
    run.stop("retrying")  # With `throw=False` no exception shows it.
    return result


def revoke(_: object, broadcast: Call, control: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A worker tells of a revoke only once it holds the task and the task is due, so the sender says it too."""
    result = broadcast(*args, **kwargs)
    named = args[0] if args else kwargs.get("task_id")
    for task_id in named if isinstance(named, list | tuple | set) else [named]:
        if ticket := sent.pop(str(task_id), None):
            od.cancel({NAME: ticket})
    return result
