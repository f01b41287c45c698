"""An idle Collector that is running is told from one that is frozen, over a real connection."""

import asyncio
import socket

import pytest

from otel_deadline_processor.web import collector_watch


@pytest.mark.parametrize(
    ("collector", "up"),
    [("running", [True, False, False, True]), ("frozen", [True, False, False, False]), ("exited", [False, False])],
)
def test_only_a_collector_that_closes_its_half_is_up(collector, up, monkeypatch):
    watch, seen = collector_watch.CollectorWatch(), []
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)

    async def sleep(seconds):
        seen.append(watch.is_up())
        if collector == "running" and ours.fileno() >= 0 and _has_ended(theirs):
            ours.close()  # As the server does once the Collector has closed.

    async def request():
        watch.note_request(ours)
        if collector == "exited":
            ours.close()
        await asyncio.sleep(0)

    monkeypatch.setattr(collector_watch, "sleep", sleep)
    with ours, theirs:
        asyncio.run(request())
        assert seen == up
        assert not watch.is_up()


def _has_ended(connection):
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False
