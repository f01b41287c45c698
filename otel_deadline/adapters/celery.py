"""Celery: a task that is sent inside a run is a handoff.

The sender (`_celery`) puts the handoff's ticket in the message's headers. This module is the worker's side: it accepts
the handoff at `task_prerun`, and closes it at `task_postrun`. A task that is killed, revoked or never run cannot report
that itself, so the worker's main process does, from its own signals.
"""
# mypy: disable-error-code="import-untyped"

import sys
from collections.abc import Collection, Iterator, Mapping
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.trace import TracerProvider

import otel_deadline as od
from otel_deadline import integration, shared_processor
from otel_deadline.adapters import _celery as sending
from otel_deadline.adapters import _celery_chords as chords
from otel_deadline.adapters._celery import OBSERVE, WAIT, Attempt, Call, executing
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._instrumentor import STANDARD, Instrumentor, Patch
from otel_deadline.adapters._peers import keep_out_of_logs
from otel_deadline.contract.ticket import NAME, read

with extra("celery"):
    from celery import Celery, signals, states
    from celery.app.control import Control
    from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError
    from wrapt import wrap_function_wrapper

__all__ = ["CeleryInstrumentor"]

od.register_cause(Retry, "retrying")
od.register_cause(Reject, lambda error: "retrying" if error.requeue else "error")
od.register_cause(Ignore, "natural_finish")
od.register_cause(SoftTimeLimitExceeded, "timeout")
od.register_cause(TimeLimitExceeded, "timeout")


_received: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""A worker's requests by task ID, since the news of a lost child comes without its headers."""


def _prerun(task: Any, **_: Any) -> None:
    shared_processor.attach()
    request, outer = task.request, executing.get()
    headers = request.headers or {}
    if request.is_eager and NAME not in headers:
        headers = sending.delegate_eagerly(task, outer)
    if NAME not in headers:
        executing.set(Attempt(request, outer, headers, handling=sys.exception()))
        return
    run = od.accept(headers, enforce=OBSERVE not in headers).open()
    attached = run.use()
    attached.__enter__()
    executing.set(attempt := Attempt(request, outer, headers, run, attached, handling=sys.exception()))
    if WAIT in headers:
        integration.end_wait(run, headers[WAIT])
    if (limit := _own_time_limit(task, request)) and (unit := read(headers)) and unit.stall_after is None:
        attempt.time_limit = run.step(task.name, timeout=limit, enforce=False).__enter__()


def _own_time_limit(task: Any, request: Any) -> float | None:
    """The call's or the task's limit. One for the whole app is a safety net, and says nothing of this task's length."""
    hard, soft = request.timelimit or (None, None)
    hard, soft = hard or task.time_limit, soft or task.soft_time_limit
    if hard and hard != task.app.conf.task_time_limit:
        return float(hard)
    return float(soft) if soft and soft != task.app.conf.task_soft_time_limit else None


def _postrun(task: Any, task_id: str, retval: Any, state: str | None, **_: Any) -> None:
    attempt = executing.get()
    if attempt is None or attempt.request.id != task_id:  # It began before we were installed.
        return
    executing.set(attempt.outer)
    error = retval if state and state != states.SUCCESS and isinstance(retval, BaseException) else None
    # Celery has not caught it: it is a `SystemExit`, or came after the task returned, from sending what follows it.
    if error is None and sys.exception() is not attempt.handling:
        error = sys.exception()
    try:
        _tell_chord(task, attempt, error)
    finally:
        _close(attempt, error)


def _tell_chord(task: Any, attempt: Attempt, error: BaseException | None) -> None:
    request = attempt.request
    if task.name == chords.POLLER:
        if attempt.run and not (error or attempt.has_sent) and chords.header_succeeded(task):
            attempt.run.stop("error", condition="callback_not_sent")
        return
    goes_on = attempt.replaced or isinstance(error, Retry) or (isinstance(error, Reject) and error.requeue)
    if goes_on or not (request.chord or attempt.chain):
        return
    if error and attempt.run and not isinstance(error, Ignore):
        chords.cancel_joins(request.chord, attempt.chain)
    else:
        dropped = error or not (request.chain or attempt.has_sent)  # A task can also end its chain by emptying it.
        chords.end_part(request, attempt.chain if dropped else [])


def _close(attempt: Attempt, error: BaseException | None) -> None:
    if attempt.run is None or attempt.attached is None:
        return
    if attempt.time_limit:
        attempt.time_limit.__exit__(type(error) if error else None, error, None)
    if isinstance(error, SystemExit):  # A pool ends a child by a signal, whose handler exits with a negative code.
        attempt.run.stop("cancelled" if isinstance(error.code, int) and error.code < 0 else "error")
    elif isinstance(error, Retry) and error.is_eager and error.sig is not None:
        error.sig.set(headers=sending.retry_headers(attempt, error.sig.options.get("headers")))
    attempt.attached.__exit__(None, None, None)
    attempt.run.close(error)


# What only the worker's main process sees.


def _stop_for(headers: Mapping[str, Any] | None, cause: str, condition: str) -> None:
    """Say how a task ended whose own process cannot."""
    if headers and NAME in headers:
        with od.resume(headers) as run:
            run.stop(cause, condition=condition)


def _on_received(request: Any, **_: Any) -> None:
    if NAME in request.request_dict:
        _received[request.id] = request


def _on_failure(task_id: str, exception: BaseException, **_: Any) -> None:
    request, attempt = _received.get(task_id), executing.get()
    if request is None or (attempt and attempt.request.id == task_id):
        return
    if isinstance(exception, TimeLimitExceeded):
        _stop_for(request.request_dict, "timeout", "time_limit")
    elif isinstance(exception, WorkerLostError):
        _stop_for(request.request_dict, "error", "worker_lost")
    _cancel_joins(request.message)


def _cancel_joins(message: Any) -> None:
    followers = message.payload[2] or {}  # After the task's arguments and keyword arguments.
    chords.cancel_joins(followers.get("chord"), followers.get("chain"))


def _on_revoked(request: Any, terminated: bool, expired: bool, **_: Any) -> None:
    if NAME not in (headers := request.headers or {}):
        return
    chords.cancel_joins(request.chord, request.chain)
    if expired and request.retries:
        _stop_for(headers, "timeout", "expires")
    elif expired:
        _refuse(headers, "expired")
    else:
        od.cancel(headers)
        if terminated:
            _stop_for(headers, "cancelled", "terminate")


def _on_unknown(message: Any, **_: Any) -> None:
    _refuse(message.headers, "unregistered")
    if NAME in (message.headers or {}):
        _cancel_joins(message)


def _on_invalid(message: Any, **_: Any) -> None:
    _refuse(message.headers, "invalid_message")


def _refuse(headers: Mapping[str, Any] | None, reason: str) -> None:
    if headers and NAME in headers:
        od.reject(headers, reason)


def _contained(receiver: Call) -> Call:
    @wraps(receiver)
    def guarded(**named: Any) -> None:
        try:
            receiver(**named)
        except Exception as error:
            integration.contain("follow a Celery task", error)

    return guarded


_RECEIVERS = {
    signals.task_prerun: _contained(_prerun),
    signals.task_postrun: _contained(_postrun),
    signals.task_received: _contained(_on_received),
    signals.task_failure: _contained(_on_failure),
    signals.task_revoked: _contained(_on_revoked),
    signals.task_unknown: _contained(_on_unknown),
    signals.task_rejected: _contained(_on_invalid),
}


def _keep_ours_last(_: object, connect: Call, signal: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = connect(*args, **kwargs)
    signal.receivers.sort(key=lambda entry: entry[1] is _RECEIVERS[signal])
    return result


class CeleryInstrumentor(Instrumentor):
    """Call `CeleryInstrumentor().instrument()` where the Celery app is made, so that senders and workers have it."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("celery >= 5.5",)

    def instrument(self, *, tracer_provider: TracerProvider | None = None, **standard: Any) -> None:
        """Install the adapter, and a processor unless there is one.

        Args:
            tracer_provider: Where runs open their spans. By default the global one.
            **standard: What every OpenTelemetry instrumentor takes, such as `skip_dep_check`.

        Raises:
            TypeError: It was given an option of the agent adapters. A task states its own terms.
        """
        for name in sorted(standard.keys() - STANDARD):
            raise TypeError(
                f"unexpected keyword argument {name!r}: a task states its terms as @app.task(otel_deadline={{...}})"
            )
        super().instrument(tracer_provider=tracer_provider, **standard)

    def _patches(self) -> Iterator[Patch]:
        yield Celery, "send_task", sending.send_task
        yield Celery, "__init__", self._make_app
        yield Control, "revoke", sending.revoke
        yield signals.task_prerun, "_connect_signal", _keep_ours_last

    def _make_app(self, _: object, init: Call, app: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._patch_chords()
        return init(*args, **kwargs)

    def _patch_chords(self) -> None:
        """If an import of Celery installs the adapter, `chord` may not exist until an app is made."""
        try:
            from celery.canvas import chord
        except ImportError:
            return
        if not any(owner is chord for owner, *_ in self._wrapped):
            self._wrapped.append((chord, "run", wrap_function_wrapper(chord, "run", sending.run_chord)))

    def _instrument(self, **kwargs: Any) -> None:
        super()._instrument(**kwargs)
        self._patch_chords()
        keep_out_of_logs("celery.worker.consumer.consumer")  # It prints the headers of a task that it does not know.
        for signal, receiver in _RECEIVERS.items():
            signal.connect(receiver, weak=False)
        # Contexts must be left in the reverse of the order in which they were entered, but Celery calls receivers in
        # the same order before and after a task. So ours goes last before the task, and first after it.
        signals.task_postrun.receivers.sort(key=lambda entry: entry[1] is not _RECEIVERS[signals.task_postrun])

    def _uninstrument(self, **kwargs: Any) -> None:
        for signal, receiver in _RECEIVERS.items():
            signal.disconnect(receiver)
        sending.sent.clear()
        super()._uninstrument(**kwargs)
