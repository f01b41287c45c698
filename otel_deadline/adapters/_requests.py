"""Puts tickets on the requests of a `requests` session.

The ticket is added at the last moment, to a copy of the request on its way into the transport adapter. So hooks,
redirects, exceptions and `response.request` never hold it.
"""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import requests
from requests.utils import select_proxy

from otel_deadline.adapters._caller import ACKNOWLEDGEMENT, PeerCall
from otel_deadline.adapters._peers import Peers, readable_by_proxy
from otel_deadline.contract.ticket import NAME


class Sender:
    """Takes the place of a session's `get_adapter`."""

    def __init__(self, session: Any) -> None:
        self.peers = Peers({})
        self.redirects: WeakSet[requests.PreparedRequest] = WeakSet()
        self._get_adapter = session.get_adapter
        rebuild_auth = session.rebuild_auth

        def note_redirect(prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
            self.redirects.add(prepared_request)
            rebuild_auth(prepared_request, response)

        session.rebuild_auth = note_redirect  # The session calls it with each request that follows a redirect.

    @classmethod
    def of(cls, session: Any) -> "Sender":
        """The session's sender, which is installed the first time."""
        if not isinstance(sender := session.get_adapter, cls):
            sender = session.get_adapter = cls(session)
        return sender

    def __call__(self, url: str) -> Any:
        adapter = self._get_adapter(url)
        return _Hop(self, adapter) if self.peers.find("POST", url) else adapter


class _Hop:
    """A transport adapter, as it is for one request to a peer."""

    def __init__(self, sender: Sender, adapter: Any) -> None:
        self._sender = sender
        self._adapter = adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def send(self, request: Any, **options: Any) -> Any:
        if (call := self._begin(request, options.get("proxies"))) is None:
            return self._adapter.send(request, **options)
        sent = request.copy()
        sent.headers[NAME] = call.ticket
        try:
            response = self._adapter.send(sent, **options)
        except BaseException as error:
            call.interrupt(error)
            raise
        finally:
            sent.headers.pop(NAME, None)  # The response, or the exception, refers to the copy.
        call.http_response(response.status_code, response.headers.get(ACKNOWLEDGEMENT))
        _follow_body(response, call)
        return response

    def _begin(self, request: Any, proxies: Any) -> PeerCall | None:
        if NAME in request.headers or request in self._sender.redirects:
            return None
        peer = self._sender.peers.find(request.method, request.url)
        if peer is None or readable_by_proxy(peer.name, request.url, bool(select_proxy(request.url, proxies))):
            return None
        body = request.body if isinstance(request.body, str | bytes) else None
        return PeerCall.begin(peer.name, (request.method, request.url, body))


def _follow_body(response: Any, call: PeerCall) -> None:
    """Tell the call whether the body is read to its end. `content` and `iter_lines` both read by `iter_content`."""
    iter_content, close = response.iter_content, response.close

    def read(chunks: Iterator[Any]) -> Iterator[Any]:
        with call.reading():
            yield from chunks
        vars(response).pop("iter_content", None)  # These refer to the response, which would wait for the collector.
        vars(response).pop("close", None)

    def close_early() -> None:
        if not getattr(response.raw, "closed", False):  # If it is closed, the application has read `raw` to its end.
            call.withdraw()
        close()

    response.iter_content = lambda *args, **kwargs: read(iter_content(*args, **kwargs))
    response.close = close_early
