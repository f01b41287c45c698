"""Where a ticket may go: to the peers that a user has named, and not to a proxy or into a log."""

import logging
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from otel_deadline.contract.ticket import NAME

_TICKET = re.compile(rf"""({NAME}\w*['"]: ?['"])[^'"]+""")
_PORTS = {"http": 80, "https": 443}
_HEALTH_CHECK = re.compile(
    r"(/(api|v\d+|_|-|actuator|internal))*"
    r"/_*(health[zy]?|health[-_]?check|livez?|readyz?|liveness|readiness|startupz|ping|metrics)_*"
    r"(/(live|ready|liveness|readiness|startup))?/?"
)


class Peer(NamedTuple):
    name: str
    origin: tuple[str, str, int]
    path: str
    """What its URLs' paths begin with, up to and including a slash."""


class Peers:
    """Raises `TypeError` or `ValueError` unless `named` maps names to HTTP URLs."""

    def __init__(self, named: Mapping[str, str]) -> None:
        if not isinstance(named, Mapping):
            raise TypeError(f"peers must be a dictionary of names and URLs, not {type(named).__name__}")
        self._peers = []
        for name, url in named.items():
            check_name(name)
            if not (place := _place(str(url))):  # The URL may hold a password, so it is not quoted.
                raise ValueError(f"the URL of peer {name!r} must begin with http:// or https:// and one exact host")
            self._peers.append(Peer(name, *place))
        self._peers.sort(key=lambda peer: -len(peer.path))

    def find(self, method: str, url: str) -> Peer | None:
        """The peer that this request gives work to, if any. A health check gives none."""
        if place := _place(url):
            origin, path = place
            for peer in self._peers:
                if peer.origin == origin and path.startswith(peer.path):
                    return None if is_health_check(method, path[len(peer.path) - 1 :]) else peer
        return None


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    if not name:
        raise ValueError("a name must not be empty")


def _place(url: str) -> tuple[tuple[str, str, int], str] | None:
    """A URL's origin and path, or None if it is not HTTP, or if clients and servers could read it in different ways."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        return None
    path = unquote(parts.path).removesuffix("/") + "/"
    if parts.scheme not in _PORTS or not host or "*" in host or "\\" in parts.netloc or "/../" in path:
        return None
    return (parts.scheme, host, _PORTS[parts.scheme] if port is None else port), path


def is_health_check(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") and _HEALTH_CHECK.fullmatch(path) is not None


def readable_by_proxy(name: str, url: str, proxied: bool) -> bool:
    """Whether a proxy could read a ticket on its way to the peer. HTTPS goes through a tunnel, which it cannot read."""
    if exposed := proxied and not url.lower().startswith("https:"):
        warn_once(f"Calls to peer {name!r} are no handoffs: they go through a proxy as plain HTTP. See NO_PROXY.")
    return exposed


def keep_out_of_logs(*loggers: str) -> None:
    """Blank the tickets in the records of these loggers, which print whole requests or messages."""
    for name in loggers:
        logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    if NAME in (text := record.getMessage()):
        record.msg, record.args = _TICKET.sub(r"\1...", text), ()
    return True


@cache
def warn_once(message: str) -> None:
    logging.getLogger("otel_deadline").warning(message)
