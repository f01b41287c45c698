"""Puts tickets on the requests of an `httpx` or `httpx2` client. Neither library is imported here.

The ticket is added at the last moment, to a copy of the request on its way into the transport. So event hooks,
authentication, redirects, exceptions and `response.request` never hold it. Only the transport shows whether a proxy is
used, and the libraries have no public way to reach it, hence the private names below.
"""

import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from otel_deadline.adapters._caller import ACKNOWLEDGEMENT, PeerCall
from otel_deadline.adapters._peers import Peer, Peers, readable_by_proxy
from otel_deadline.contract.ticket import NAME

_REDIRECTED = "otel_deadline.redirected"
"""A request extension that refers to the request that was redirected. The request for the new location inherits it."""


class Protocol(NamedTuple):
    """A protocol above HTTP that follows its calls by itself, and only needs their tickets sent safely."""

    peers: Peers
    header: str
    begin: Callable[[Peer], PeerCall | None]


carrying: ContextVar[Protocol | None] = ContextVar("otel_deadline.protocol", default=None)


def library_of(client: object) -> ModuleType | None:
    for name in ("httpx", "httpx2"):
        if (library := sys.modules.get(name)) and isinstance(client, library.Client | library.AsyncClient):
            return library
    return None


def uses_proxy(client: Any, url: Any) -> bool:
    return _is_proxy(client._transport_for_url(url))  # noqa: SLF001


def _is_proxy(transport: object) -> bool:
    while inner := getattr(transport, "_transport", None):  # Instrumentation wraps transports.
        transport = inner
    return "Proxy" in type(getattr(transport, "_pool", None)).__name__


class Sender:
    """Takes the place of a client's choice of transport."""

    def __init__(self, client: Any, library: ModuleType) -> None:
        self.peers = Peers({})
        self.library = library
        self._choose = client._transport_for_url  # noqa: SLF001

    @classmethod
    def of(cls, client: Any, library: ModuleType) -> "Sender":
        """The client's sender, which is installed the first time."""
        if not isinstance(sender := client._transport_for_url, cls):  # noqa: SLF001
            sender = client._transport_for_url = cls(client, library)  # noqa: SLF001
        return sender

    def __call__(self, url: object) -> "_Hop":
        return _Hop(self, self._choose(url))


class _Hop:
    """One request and its response. A redirect or an authentication round is another hop."""

    def __init__(self, sender: Sender, transport: Any) -> None:
        self._sender = sender
        self._transport = transport
        self._call: PeerCall | None = None

    def handle_request(self, request: Any) -> Any:
        with self._with_ticket(request) as sent:
            return self._follow(request, self._transport.handle_request(sent))

    async def handle_async_request(self, request: Any) -> Any:
        with self._with_ticket(request) as sent:
            return self._follow(request, await self._transport.handle_async_request(sent))

    @contextmanager
    def _with_ticket(self, request: Any) -> Iterator[Any]:
        protocol, call = carrying.get(), None
        if peer := self._peer(request, protocol.peers if protocol else self._sender.peers):
            if protocol:
                call = protocol.begin(peer)
            else:
                body = request.content if isinstance(request.stream, self._sender.library.ByteStream) else None
                call = self._call = PeerCall.begin(peer.name, (request.method, str(request.url), body))
        if call:
            original, request = request, object.__new__(type(request))  # `copy` would drop the body's stream.
            vars(request).update(vars(original), headers=original.headers.copy())
            request.headers[protocol.header if protocol else NAME] = call.ticket
        try:
            yield request
        except BaseException as error:
            if self._call:
                self._call.interrupt(error)
            raise

    def _peer(self, request: Any, peers: Peers) -> Peer | None:
        redirected = request.extensions.get(_REDIRECTED)
        if NAME in request.headers or (redirected and redirected() is not request):
            return None
        peer = peers.find(request.method, url := str(request.url))
        return None if peer is None or readable_by_proxy(peer.name, url, _is_proxy(self._transport)) else peer

    def _follow(self, request: Any, response: Any) -> Any:
        if response.has_redirect_location:
            request.extensions = {_REDIRECTED: weakref.ref(request), **request.extensions}
        if call := self._call:
            call.http_response(response.status_code, response.headers.get(ACKNOWLEDGEMENT))
            response.stream = _body_class(self._sender.library)(response.stream, call)
        return response


class _Body:
    """A response's body, which tells its call whether it was read to the end."""

    def __init__(self, stream: Any, call: PeerCall) -> None:
        self._stream = stream
        self._call = call

    def __iter__(self) -> Iterator[bytes]:
        with self._call.reading():
            yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._call.reading():
            async for chunk in self._stream:
                yield chunk

    def close(self) -> None:
        self._call.withdraw()
        self._stream.close()

    async def aclose(self) -> None:
        self._call.withdraw()
        await self._stream.aclose()


@cache
def _body_class(library: ModuleType) -> type[_Body]:
    return type("PeerBody", (_Body, library.SyncByteStream, library.AsyncByteStream), {})
