"""Notices a chord whose callback is never sent.

With Redis and some other result backends, no message stands for the callback until the last task of the header sends
it. If the backend has lost count, nobody does, and every task that did run has succeeded. So the sender gives the chord
a handoff of its own, the *join*, beside those of the header's tasks:

- The sender accepts the join, opens one wait for each task of the header, and pauses it.
- A task of the header ends its wait when it is done. If it fails, it cancels the join: the failure is the alarm.
- Whoever sends the callback completes the join.

However slow or large the header is, the join is only waiting. It stalls if the waits end and no callback follows.
Its ticket travels as an option of the callback's signature, which Celery gives to every task of the header.
"""
# mypy: disable-error-code="import-untyped"

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import otel_deadline as od
from otel_deadline import integration
from otel_deadline.contract.ticket import NAME

JOIN = "celery.chord"
JOIN_OPTION = "otel_deadline_join"
JOIN_TERMS = {"expect": "callback-sent", "estimate": 0, "stall_after": 30}
POLLER = "celery.chord_unlock"
"""The task by which Celery polls for the header's results, with the other backends. It is a handoff like any task."""

_SENDING = "sending"


def is_polled(backend: Any) -> bool:
    return getattr(backend.apply_chord, "__qualname__", None) == "Backend.apply_chord"


def send_header(ticket: str, send: Callable[[], Any]) -> Any:
    """Call `send`, which sends a chord's header and returns the callback's result, and leave the join waiting."""
    join = od.accept({NAME: ticket}, enforce=False).open()
    try:
        integration.begin_wait(join, _SENDING, "chord header")
        result = send()
        for task_id in _task_ids(result.parent):
            integration.begin_wait(join, task_id, "chord header")
        integration.end_wait(join, _SENDING)
        return result
    except BaseException:
        od.cancel({NAME: ticket})
        raise
    finally:
        join.stop("retrying")  # A pause, which keeps the waits open and needs no process.
        join.close()


def _task_ids(result: Any) -> Iterator[str]:
    """The tasks that a header's result waits for. Of a chain that is its last task."""
    if hasattr(result, "results"):
        for member in result.results:
            yield from _task_ids(member)
    else:
        yield result.id


def complete(ticket: str) -> None:
    """Say that the callback has been sent."""
    join = od.accept({NAME: ticket}, enforce=False).open()
    join.verify(True, source="destination")
    join.close()


def end_part(request: Any, dropped: list[Any]) -> None:
    """End the wait for a task, if it is in a header, and for the `dropped` steps of its chain, which were not sent."""
    rest = (step.get("options", {}) for step in dropped)
    for part in ({"chord": request.chord, "task_id": request.id}, *rest):
        if (callback := part.get("chord")) and (ticket := callback.get("options", {}).get(JOIN_OPTION)):
            integration.end_wait({NAME: ticket}, part["task_id"])


def cancel_joins(callback: Any, chain: Any) -> None:
    """Cancel the join of each chord that can no longer finish, since a task with these followers has failed."""
    for ticket in set(_tickets([callback, chain])):
        od.cancel({NAME: ticket})


def _tickets(canvas: Any) -> Iterator[str]:
    if isinstance(canvas, list | tuple):
        for member in canvas:
            yield from _tickets(member)
    elif isinstance(canvas, Mapping):
        options = canvas.get("options", {})
        if JOIN_OPTION in options:
            yield options[JOIN_OPTION]
        yield from _tickets([options.get("chord"), options.get("chain")])


def header_succeeded(poller: Any) -> bool:
    """Whether every task that a poller waited for has succeeded. It asks the result backend."""
    from celery.result import result_from_tuple  # Not above: importing that module may be what installs the adapter.

    return all(result_from_tuple(each, app=poller.app).successful() for each in poller.request.kwargs["result"])
