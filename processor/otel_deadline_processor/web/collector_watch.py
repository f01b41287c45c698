"""Seeing that an idle Collector is up, when it sends over HTTP.

When all its agents have died, a Collector sends nothing and keeps its connection open. So does one that is frozen, or
whose machine is lost. To tell them apart, the stage ends its own half of a connection that has been idle for long.
Only a Collector that is running answers by closing the other half. It connects again for its next request.
"""

import asyncio
import socket
from asyncio import sleep

_TRUST_FOR = 12
"""Seconds after a request. No worker that was sending heartbeats until then can be given up on this much evidence."""
_ASK_AFTER = 18
_ANSWER_WITHIN = 2
_ANSWER_HOLDS_FOR = 70


class CollectorWatch:
    """Follows the connection of the latest request from a Collector."""

    def __init__(self) -> None:
        self._trusted: socket.socket | None = None
        self._has_answered = False
        self._following: asyncio.Task[None] | None = None

    def is_up(self) -> bool:
        """Any thread may call this."""
        connection = self._trusted
        return self._has_answered or (connection is not None and connection.fileno() >= 0)

    def note_request(self, connection: socket.socket | None) -> None:
        """Call this on the event loop. gRPC has no `connection` to give."""
        if self._following:
            self._following.cancel()
        self._trusted, self._has_answered = connection, False
        self._following = asyncio.create_task(self._follow(connection)) if connection else None

    async def _follow(self, connection: socket.socket) -> None:
        await sleep(_TRUST_FOR)
        self._trusted = None
        await sleep(_ASK_AFTER - _TRUST_FOR)
        try:
            connection.shutdown(socket.SHUT_WR)
        except OSError:  # It has closed already, as when the Collector has exited.
            return
        await sleep(_ANSWER_WITHIN)
        self._has_answered = connection.fileno() < 0
        await sleep(_ANSWER_HOLDS_FOR)
        self._has_answered = False
