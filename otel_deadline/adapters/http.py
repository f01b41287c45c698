"""Makes the requests of an `httpx`, `httpx2` or `requests` client to your own services handoffs.

    client = hand_off(httpx.Client(), {"research": "http://research:8000"})

The service takes them with `otel_deadline.adapters.asgi`.
"""

from collections.abc import Mapping
from typing import TypeVar

import requests

from otel_deadline.adapters import _httpx, _requests
from otel_deadline.adapters._peers import Peers

__all__ = ["hand_off"]

_Client = TypeVar("_Client")


def hand_off(client: _Client, peers: Mapping[str, str]) -> _Client:
    """Make each request to one of `peers` a handoff of the run that is current, and return the client.

    Requests to anywhere else, and those outside a run, are left alone.

    Args:
        client: A `Client` or `AsyncClient` of `httpx` or `httpx2`, or a `requests.Session`. It is changed in place.
        peers: Each peer's name, which is its handoffs' task, and its URL. The scheme, host and port must match
            exactly. If the URL has a path, only requests under that path count. A later call replaces the peers.

    Raises:
        TypeError: `client` is anything else, or `peers` is not a dictionary with strings as keys.
        ValueError: A name is empty, or a URL is not an HTTP URL with one exact host.
    """
    named = Peers(peers)
    if library := _httpx.library_of(client):
        _httpx.Sender.of(client, library).peers = named
    elif isinstance(client, requests.Session):
        _requests.Sender.of(client).peers = named
    else:
        raise TypeError(f"client must be an httpx or httpx2 client, or a requests.Session, not {type(client).__name__}")
    return client
