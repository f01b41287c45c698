"""The budget as the timeout of every request that a requests session makes."""

import threading
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, TypeVar

import requests
from urllib3.util import Timeout

from otel_deadline.children import shorter, timeout

__all__ = ["limit"]

_Session = TypeVar("_Session", bound=requests.Session)
_sending: ContextVar["_Cutoff | None"] = ContextVar("otel_deadline.requests", default=None)


def limit(session: _Session) -> _Session:
    """Shorten the session's timeouts to the budget of the run that is current at each request, and return it.

    A request raises `requests.Timeout` if it waits past the budget, and `BudgetExhausted` if no time is available.
    With urllib3 2.3 or later, that includes a body that keeps coming, unless you read it yourself with `stream=True`.

    Args:
        session: The session, which is changed in place.
    """
    send = session.send

    def send_in_time(request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if (budget := timeout(name="requests")) is None:
            return send(request, **options)
        options["timeout"] = _shortened(options.get("timeout"), budget)
        if options.get("stream", session.stream):
            return send(request, **options)
        if _on_headers not in (hooks := request.hooks["response"]):
            hooks.insert(0, _on_headers)
        with _Cutoff(request, budget):
            return send(request, **options)

    # Wrapping `send` covers redirects too, and leaves the session's own transport adapters in place.
    session.send = send_in_time  # type: ignore[method-assign]
    return session


class _Cutoff:
    """Ends the reading of a body when the budget ends. A timeout of requests starts again with each byte that comes."""

    def __init__(self, request: requests.PreparedRequest, budget: float) -> None:
        self._request = request
        self._ends = monotonic() + budget
        self._timers: list[threading.Timer] = []
        self._has_cut = False

    def watch(self, response: requests.Response) -> None:
        if hasattr(response.raw, "shutdown"):
            timer = threading.Timer(min(self._ends - monotonic(), threading.TIMEOUT_MAX), self._cut, [response.raw])
            timer.name, timer.daemon = "otel-deadline-timer", True
            self._timers.append(timer)
            with suppress(RuntimeError):  # The interpreter is shutting down, or is out of threads.
                timer.start()

    def _cut(self, body: Any) -> None:
        if body.connection is not None:  # Otherwise it has been read to its end.
            self._has_cut = True
            with suppress(ValueError, RuntimeError, OSError):
                body.shutdown()

    def __enter__(self) -> None:
        self._token = _sending.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _sending.reset(self._token)
        for timer in self._timers:
            timer.cancel()
        # A body that states no length seems complete when it is cut, so raise even if there is no error.
        if self._has_cut and (error is None or isinstance(error, requests.RequestException)):
            raise requests.ReadTimeout("the response outlived its budget", request=self._request) from error


def _on_headers(response: requests.Response, **_: Any) -> None:
    if cutoff := _sending.get():
        cutoff.watch(response)


def _shortened(asked: Any, budget: float) -> Timeout:
    if isinstance(asked, Timeout):
        shortened = asked.clone()
        shortened.total = shorter(asked.total if isinstance(asked.total, int | float) else None, budget)
        return shortened
    connect, read = asked if isinstance(asked, tuple) else (asked, asked)
    return Timeout(total=budget, connect=shorter(connect, budget), read=shorter(read, budget))
