"""Celery: a task that is sent inside a run is a handoff.

The sender (`_celery`) puts the handoff's ticket in the message's headers. This module is the worker's side: it accepts
the handoff at `task_prerun`, and closes it at `task_postrun`. A task that is killed, revoked or never run cannot report
that itself, so the worker's main process does, from its own signals.
"""
# mypy: disable-error-code="import-untyped"

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry.trace import TracerProvider

import otel_deadline as od
from otel_deadline import integration, shared_processor
from otel_deadline.adapters import _celery as sending
from otel_deadline.adapters._celery import OBSERVE, WAIT, Attempt, Call, executing
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._instrumentor import STANDARD, Instrumentor, Patch
from otel_deadline.contract.ticket import NAME

with extra("celery"):
    from celery import Celery, signals, states
    from celery.app.control import Control
    from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError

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
        executing.set(Attempt(request, outer, headers))
        return
    run = od.accept(headers, enforce=OBSERVE not in headers).open()
    attached = ExitStack()
    attached.enter_context(run.use())
    executing.set(Attempt(request, outer, headers, run, attached))
    if WAIT in headers:
        integration.end_wait(run, headers[WAIT])


def _postrun(task_id: str, retval: Any, state: str | None, **_: Any) -> None:
    attempt = executing.get()
    if attempt is None or attempt.request.id != task_id:  # It began before we were installed.
        return
    executing.set(attempt.outer)
    if attempt.run is None or attempt.attached is None:
        return
    # No state means that Celery did not catch the exception, as with `SystemExit`, so it is still being raised.
    error = None if state == states.SUCCESS else retval if state else sys.exception()
    if isinstance(error, SystemExit):  # A pool ends a child by a signal, whose handler exits with a negative code.
        attempt.run.stop("cancelled" if isinstance(error.code, int) and error.code < 0 else "error")
    elif isinstance(error, Retry) and error.is_eager and error.sig is not None:
        error.sig.set(headers=sending.retry_headers(attempt, error.sig.options.get("headers")))
    attempt.attached.close()
    attempt.run.close(error if isinstance(error, BaseException) else None)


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


def _on_revoked(request: Any, terminated: bool, expired: bool, **_: Any) -> None:
    if NAME not in (headers := request.headers or {}):
        return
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
        yield Control, "revoke", sending.revoke
        yield signals.task_prerun, "_connect_signal", _keep_ours_last

    def _instrument(self, **kwargs: Any) -> None:
        super()._instrument(**kwargs)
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
