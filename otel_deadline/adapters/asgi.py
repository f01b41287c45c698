"""Makes the requests to an ASGI application runs: the caller's handoff if there is a ticket, and else an operation.

app.add_middleware(DeadlineMiddleware)  # FastAPI or Starlette
app = DeadlineMiddleware(app)  # Any other
"""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Unpack

import otel_deadline as od
from otel_deadline.adapters._callee import Callee, ServerOptions, Stream, offered_handoff
from otel_deadline.adapters._caller import ACKNOWLEDGEMENT
from otel_deadline.adapters._routes import route_name
from otel_deadline.contract.ticket import NAME
from otel_deadline.integration import contain

__all__ = ["DeadlineMiddleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_HEADER = NAME.encode()


class DeadlineMiddleware:
    """Accepts the handoffs that `otel_deadline.adapters.http` sends. The application never sees their tickets.

    Args:
        app: The ASGI application.
        name: Takes a request's ASGI scope, and returns its task, or None if it should be no run unless it has a
            ticket. By default the task is the method and the template of a Starlette or FastAPI route.
        timeout, margin, estimate, stall_after: As for `otel_deadline.run`. `timeout` can only shorten a handoff.
        enforce: True to cancel a request when its budget ends, and answer 504. By default `OTEL_DEADLINE_ENFORCE`.

    Raises:
        TypeError, ValueError: An option is unknown, of the wrong type, or out of range.
    """

    def __init__(
        self,
        app: Callable[[Any, Any, Any], Awaitable[None]],
        *,
        name: Callable[[Message], str | None] | None = None,
        **options: Unpack[ServerOptions],
    ) -> None:
        if not (name is None or callable(name)):
            raise TypeError(f"name must be a function of the ASGI scope, not {type(name).__name__}")
        self.app = app
        self._name = name or (lambda scope: route_name(app, scope))
        self._callee = Callee(**options)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope.get(__name__):  # A mounted application may have the middleware too.
            return await self.app(scope, receive, send)
        handoff, name = offered_handoff(_take_ticket(scope)), self._task(scope)
        if handoff is None and name is None:
            return await self.app(scope, receive, send)
        scope[__name__] = True
        exchange = None
        try:
            async with self._callee.serve(name or "request", handoff) as run:
                exchange = _Exchange(run, receive, send)
                await exchange.serve(self.app, scope)
        except (TimeoutError, od.BudgetExhausted):
            if not (exchange and run.enforce and not run.available and exchange.status is None):
                raise
            await send(exchange.acknowledged({"type": "http.response.start", "status": 504}))
            await send({"type": "http.response.body"})
        return None

    def _task(self, scope: Message) -> str | None:
        try:
            if not ((name := self._name(scope)) is None or isinstance(name, str)):
                raise TypeError
        except Exception as error:
            contain("name a request", error)
            return None
        return name


def _take_ticket(scope: Message) -> bytes | None:
    """Remove the ticket from the scope itself, so that middleware further out cannot log it afterwards."""
    headers = list(scope["headers"])
    scope["headers"] = [header for header in headers if header[0].lower() != _HEADER]
    return next((value for name, value in headers if name.lower() == _HEADER), None)


class _Exchange:
    """Watches one request and its response, to say how the run ended."""

    def __init__(self, run: od.Run, receive: Receive, send: Send) -> None:
        self._run, self._receive, self._send = run, receive, send
        self._stream = Stream(run)
        self.status: int | None = None
        self._answered = self._caller_left = False

    async def serve(self, app: Callable[[Any, Any, Any], Awaitable[None]], scope: Message) -> None:
        run = self._run
        try:
            await app(scope, self.receive, self.send)
        except Exception as error:
            if self._caller_left and (isinstance(error, OSError) or type(error).__name__ == "ClientDisconnect"):
                run.stop("cancelled", condition="caller_left")
            raise
        if self._caller_left and not self._answered:
            run.stop("cancelled", condition="caller_left")
        elif self.status is None or not self._answered:
            run.stop("error", condition="no_response")
        elif self.status >= 400:
            # A 4xx leaves a handoff undone. From any other caller it is that caller's mistake, and no failure here.
            run.stop("error" if self.status >= 500 or run.handoff_id else "cancelled", condition=f"http_{self.status}")

    def acknowledged(self, start: Message) -> Message:
        if (handoff := self._run.handoff_id) is None:
            return start
        return {**start, "headers": [*start.get("headers", ()), (ACKNOWLEDGEMENT.encode(), handoff.encode())]}

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._answered:
            self._caller_left = True
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, message = int(message["status"]), self.acknowledged(message)
        elif message["type"] in ("http.response.body", "http.response.pathsend", "http.response.zerocopysend"):
            self._answered = not message.get("more_body")
        try:
            # A server-sent event that begins with a colon only keeps the connection open.
            if message.get("more_body") and bytes(message.get("body", b"")[:1]) not in (b"", b":"):
                with self._stream.sending():
                    await self._send(message)
            else:
                await self._send(message)
        except OSError:
            self._caller_left = True
            raise
