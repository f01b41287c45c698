"""Keeping connections within the limit on open files, so that a new sender is heard and the store can open its own.

Each agent keeps a connection, and each connection takes a file descriptor. So the stage raises its limit, sets some
descriptors aside for itself, and divides the rest between its two ports.

- HTTP connections are accepted here, because asyncio's server accepts until the descriptors run out. When their share
  is used up, those that have been idle longest are closed. If none is idle, new ones wait in the kernel's backlog.
- gRPC enforces its share itself: it closes idle connections after a while, and new ones that do not fit. It does not
  tell us of those, so once a second we count the open files.

Whenever a sender may have been kept out, the timers are held.
"""

import asyncio
import contextlib
import os
import resource
import socket
import ssl
import time
from dataclasses import dataclass
from typing import NamedTuple, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from otel_deadline_processor import limits
from otel_deadline_processor.ingest.intake import Intake

_RESERVED = 128
"""Descriptors for the store, the exporters and the libraries, which use about 40."""
_IDLE_AFTER = 1
"""Seconds. A younger connection may have a request on its way."""


class Shares(NamedTuple):
    """How many connections each port may have."""

    http: int
    grpc: int

    @classmethod
    def claim(cls, *, with_grpc: bool) -> Self:
        """Raise this process's limit on open files as far as it may go, and divide it."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = limits.OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, limits.OPEN_FILES)
        if soft != resource.RLIM_INFINITY and soft < files:
            try:
                resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
            except (ValueError, OSError):  # macOS can have a lower maximum than the hard limit that it reports.
                files = soft
        spare = files - min(_RESERVED, files // 2)
        grpc = spare // 3 if with_grpc else 0
        return cls(spare - grpc, grpc)


@dataclass(slots=True)
class _Connection:
    socket: socket.socket
    idle_since: float | None
    """None while a request is being answered."""
    setup: "asyncio.Task[None]"
    """Only kept because the event loop does not keep its tasks alive."""


class Connections:
    def __init__(self, shares: Shares, intake: Intake) -> None:
        self._shares, self._intake = shares, intake
        self._open: dict[object, _Connection] = {}

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A middleware that notes when each connection is in use."""
        if (connection := self._open.get(request.protocol)) is None:  # It has closed already.
            return await handler(request)
        connection.idle_since = None
        try:
            return await handler(request)
        finally:
            connection.idle_since = time.monotonic()

    async def accept(self, listener: socket.socket, server: web.Server, tls: ssl.SSLContext | None) -> None:
        """Give each connection on `listener` to `server`, until cancelled."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)

        async def set_up(accepted: socket.socket, protocol: web.RequestHandler) -> None:
            try:
                await loop.connect_accepted_socket(lambda: protocol, accepted, ssl=tls)
            except ssl.SSLError:
                self._intake.warn("a TLS handshake failed: senders need https:// and must trust the certificate")
            except OSError:  # The client has gone, as a port check does.
                accepted.close()

        while True:
            while len(self._open) >= self._shares.http and not self._make_room():
                await self._wait_for_room()
            try:
                accepted, _ = await loop.sock_accept(listener)
            except ConnectionError:
                continue
            except OSError:  # Something else has used up the descriptors, or the system's memory.
                self._close_idle()
                await self._wait_for_room()
                continue
            protocol = server()
            self._open[protocol] = _Connection(accepted, time.monotonic(), loop.create_task(set_up(accepted, protocol)))
            await asyncio.sleep(0)  # `sock_accept` does not yield while connections are waiting.

    async def watch(self) -> None:
        """Forget closed connections, and notice when gRPC is full, until cancelled."""
        while True:
            await asyncio.sleep(1)
            self._forget_closed()
            if self._shares.grpc and self._grpc_may_be_full():
                self._report_full()

    def _grpc_may_be_full(self) -> bool:
        """The stage's own files are counted with gRPC's connections, so this is true a little early."""
        try:
            return len(os.listdir("/dev/fd")) - len(self._open) >= self._shares.grpc
        except FileNotFoundError:
            return False
        except OSError:  # Not even one descriptor is left to list them with.
            return True

    def _forget_closed(self) -> None:
        self._open = {key: each for key, each in self._open.items() if each.socket.fileno() >= 0}

    def _make_room(self) -> bool:
        """Return whether a connection can be accepted now."""
        self._forget_closed()
        if len(self._open) > self._shares.http * 0.9:
            self._close_idle()
        return len(self._open) < self._shares.http

    def _close_idle(self) -> None:
        """Close up to a tenth of the connections, so that the search is not repeated for each newcomer."""
        before = time.monotonic() - _IDLE_AFTER
        idle = [each for each in self._open.values() if each.idle_since is not None and each.idle_since < before]
        for connection in sorted(idle, key=lambda each: each.idle_since or 0)[: len(self._open) // 10 + 1]:
            # Its transport then reads the end of the stream and closes, even in the middle of a TLS handshake.
            with contextlib.suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    async def _wait_for_room(self) -> None:
        before = len(self._open)
        await asyncio.sleep(0.05)
        self._forget_closed()
        if len(self._open) >= before:
            self._report_full()

    def _report_full(self) -> None:
        self._intake.warn("too many connections, so new senders must wait: raise the limit on open files (ulimit -n)")
        self._intake.turned_away()
