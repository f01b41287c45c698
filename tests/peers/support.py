import asyncio
from uuid import uuid4

from a2a.types import Message, Part, Role, SendMessageRequest

from tests.peers import services
from tests.servers import until

DAY = 86_400


def rulings(captured, after=0):
    """Each unit's task, verdict and reason, with callers first."""
    return [(unit.task, unit.verdict, unit.reason) for unit in captured.units(after=after)]


def ends_as(captured, *expected):
    """Wait for the servers' threads, until the units would still have these rulings a day later."""

    def holds():
        assert rulings(captured, DAY) == list(expected)
        return True

    until(holds, pause=0.01)


def finished(task, reason="nothing_expected"):
    return task, "unverified", reason


def answering(status, headers_seen=None):
    """A server that lacks the adapter, such as a proxy with nothing behind it."""

    async def app(scope, receive, send):
        if scope["type"] == "http":
            if headers_seen is not None:
                headers_seen.append(dict(scope["headers"]))
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body"})

    return lambda url: app


async def skip_ahead_in(call, seconds):
    """Await a call, and move the event loop's clock once the callee has begun. A short timeout could come sooner."""
    task, loop = asyncio.create_task(call), asyncio.get_running_loop()
    await asyncio.to_thread(until, lambda: services.seen)
    now = loop.time
    loop.time = lambda: now() + seconds
    return await task


async def say(client, text, task=None, **options):
    """Send an A2A message, and return the ID of its task."""
    message = Message(message_id=uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=text)], task_id=task)
    async for response in client.send_message(SendMessageRequest(message=message), **options):
        task = response.task.id or task
    return task
