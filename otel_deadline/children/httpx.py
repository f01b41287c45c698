"""The budget as the timeout of every request that an httpx client makes."""

from collections.abc import AsyncIterator, Iterator
from time import monotonic
from typing import Any, TypeVar

import httpx

from otel_deadline.children import shorter, timeout

__all__ = ["limit"]

_Client = TypeVar("_Client", httpx.Client, httpx.AsyncClient)
_ENDS = "otel_deadline.ends"


def limit(client: _Client) -> _Client:
    """Shorten the client's timeouts to the budget of the run that is current at each request, and return it."""
    hooks: Any = (_before_async, _after_async) if isinstance(client, httpx.AsyncClient) else (_before, _after)
    for event, hook in zip(("request", "response"), hooks, strict=True):
        if hook not in client.event_hooks[event]:
            client.event_hooks[event].append(hook)
    return client


def _before(request: httpx.Request) -> None:
    if (budget := timeout(name="httpx")) is not None:
        asked = request.extensions.get("timeout", {})
        phases = {phase: shorter(asked.get(phase), budget) for phase in ("connect", "read", "write", "pool")}
        request.extensions = {**request.extensions, "timeout": phases, _ENDS: monotonic() + budget}


def _after(response: httpx.Response) -> None:
    if ends := response.request.extensions.get(_ENDS):
        response.stream = _Body(response, ends)


async def _before_async(request: httpx.Request) -> None:
    _before(request)


async def _after_async(response: httpx.Response) -> None:
    _after(response)


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """httpx times each read on its own, so a model that keeps sending tokens would never time out."""

    def __init__(self, response: httpx.Response, ends: float) -> None:
        self._stream: Any = response.stream
        self._ends = ends

    def _in_time(self, chunk: bytes) -> bytes:
        if monotonic() > self._ends:
            raise httpx.ReadTimeout("the response outlived its budget")
        return chunk

    def __iter__(self) -> Iterator[bytes]:
        return map(self._in_time, self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield self._in_time(chunk)

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()
