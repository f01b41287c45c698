"""Keeps every request of an `httpx` or `httpx2` client within the budget. Neither library is imported here.

A request hook turns the budget into the request's timeouts, and a response hook does the same for the body. Both
libraries time each phase and each read separately, so the time that is left is worked out again for each.

The `openai` and `anthropic` clients retry above the HTTP client, and sleep in between. `_retries` says when such a
retry would not fit in the budget, and how to stop it.
"""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache
from time import monotonic
from types import ModuleType
from typing import Any, TypeVar

import otel_deadline as od
from otel_deadline.children import _retries, shorter, timeout

__all__ = ["limit"]

_Client = TypeVar("_Client")
_BUDGET = "otel_deadline.budget"
"""The request extension that holds a `_Budget`."""


def limit(client: _Client) -> _Client:
    """Keep the client's requests within the budget of the run that is current at each request, and return it.

    A request that outlives the budget raises the library's own timeout, and one with no time available raises
    `BudgetExhausted`. Under the `openai` or `anthropic` client both raise `BudgetExhausted`, which is not retried.

    Args:
        client: A `Client` or `AsyncClient` of `httpx` or `httpx2`. It is changed in place.

    Raises:
        TypeError: If `client` is anything else.
    """
    http: Any = client
    library = _library_of(client)
    is_async = isinstance(client, library.AsyncClient)
    if _before in http.event_hooks["request"] or _before_async in http.event_hooks["request"]:
        return client
    send = http.send

    def after(response: Any) -> None:
        if budget := response.request.extensions.get(_BUDGET):
            _retries.check_response(response, budget.for_retries())
            response.stream = _body_class(library)(response, budget, library)

    async def after_async(response: Any) -> None:
        after(response)

    def send_in_time(request: Any, **options: Any) -> Any:
        with _no_late_retry(request, library):
            return send(request, **options)

    async def send_in_time_async(request: Any, **options: Any) -> Any:
        with _no_late_retry(request, library):
            return await send(request, **options)

    http.event_hooks["request"].append(_before_async if is_async else _before)
    http.event_hooks["response"].append(after_async if is_async else after)
    http.send = send_in_time_async if is_async else send_in_time  # No hook is called when a request fails.
    return client


def _library_of(client: object) -> ModuleType:
    for name in ("httpx", "httpx2"):
        if (library := sys.modules.get(name)) and isinstance(client, library.Client | library.AsyncClient):
            return library
    raise TypeError(f"client must be a Client or AsyncClient of httpx or httpx2, not {type(client).__name__}")


class _Budget(dict[str, Any]):
    """A request's timeouts. The transport asks for each when its phase begins, and gets no more than is left."""

    def __init__(self, asked: dict[str, Any], attempt: float, available: float) -> None:
        super().__init__({phase: shorter(asked.get(phase), attempt) for phase in ("connect", "read", "write", "pool")})
        self.asked = asked
        self.attempt_ends = monotonic() + attempt
        self._ends = monotonic() + available  # Later than `attempt_ends` in a step with several attempts.

    def get(self, phase: str, default: Any = None) -> float:
        return self.shorten(super().get(phase, default))

    def shorten(self, asked: float | None) -> float:
        return shorter(asked, max(self.attempt_ends - monotonic(), 0.001))  # A socket takes 0 as "do not block".

    def for_retries(self) -> float:
        """The seconds that are left for further attempts, and the sleeps before them."""
        return self._ends - monotonic()


def _before(request: Any) -> None:
    extensions = dict(request.extensions)
    if earlier := extensions.pop(_BUDGET, None):  # A redirect, or a request that is sent a second time.
        extensions["timeout"] = earlier.asked
    if (attempt := timeout(name="httpx")) is not None and (run := od.current()):
        _retries.check_request(request)
        budget = _Budget(extensions.get("timeout", {}), attempt, max(attempt, run.available))
        extensions |= {"timeout": budget, _BUDGET: budget}
    request.extensions = extensions


async def _before_async(request: Any) -> None:
    _before(request)


@contextmanager
def _no_late_retry(request: Any, library: ModuleType) -> Iterator[None]:
    """Replace a failure that the API client would retry after the budget's end with one that it does not retry."""
    try:
        yield
    except (od.BudgetExhausted, library.TransportError) as error:
        if budget := request.extensions.get(_BUDGET):
            _retries.check_failure(request, error, budget.for_retries(), isinstance(error, library.TimeoutException))
        elif isinstance(error, od.BudgetExhausted):
            _retries.check_failure(request, error, 0, timed_out=False)
        raise


class _Body:
    """A response's body that ends with the budget, whether it keeps coming or stalls halfway."""

    def __init__(self, response: Any, budget: _Budget, library: ModuleType) -> None:
        self._stream = response.stream
        self._request = response.request
        self._budget = budget
        self._library = library
        # An HTTP/2 connection is shared with other requests, which must keep their own timeouts.
        self._connection = response.extensions.get("network_stream") if response.http_version == "HTTP/1.1" else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Limit the wait for one chunk. The transport fixes one read timeout for the whole body, so shorten it here."""
        if connection := self._connection:
            read = connection.read
            connection.read = lambda max_bytes, timeout=None: read(max_bytes, self._budget.shorten(timeout))
        try:
            with _no_late_retry(self._request, self._library):
                yield
        finally:
            if connection:
                del connection.read

    def _in_time(self, chunk: bytes | None) -> bytes | None:
        if chunk is not None and monotonic() > self._budget.attempt_ends:
            raise self._library.ReadTimeout("the response outlived its budget", request=self._request)
        return chunk

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._stream)
        while True:
            with self._reading():
                chunk = self._in_time(next(chunks, None))
            if chunk is None:
                return
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            with self._reading():
                chunk = self._in_time(await anext(chunks, None))
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


@cache
def _body_class(library: ModuleType) -> type[_Body]:
    """Each library accepts only streams that inherit from its own base classes."""
    return type("Body", (_Body, library.SyncByteStream, library.AsyncByteStream), {})
