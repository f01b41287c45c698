"""Makes the tool calls of the official MCP client to your own MCP servers handoffs, over any transport.

    client = hand_off(Client("http://search:8000/mcp"), "search")
    server = accept_handoffs(MCPServer("search"))

The ticket travels in the request's `_meta`, and is taken out before the tool can see it. A result that asks for input
pauses the handoff, and the request that brings the input goes on with it.
"""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, Unpack

import otel_deadline as od
from otel_deadline.adapters import _httpx
from otel_deadline.adapters._callee import Callee, ServerOptions, offered_handoff, question_route
from otel_deadline.adapters._caller import ACKNOWLEDGEMENT, PeerCall, remember
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._peers import check_name, keep_out_of_logs, readable_by_proxy
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import NAME, UnitContext, read
from otel_deadline.integration import contain

with extra("mcp"):
    import httpx2
    from mcp.client import Client, MCPMessage, SendNext
    from mcp.server import MCPServer, Server
    from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
    from mcp.types import PaginatedRequestParams
    from pydantic import BaseModel

__all__ = ["HandOff", "accept_handoffs", "hand_off"]

_Server = TypeVar("_Server", bound=MCPServer[Any] | Server[Any])
_MOST_PAGES = 100


def hand_off(client: Client, name: str) -> Client:
    """Make each tool call of `client` a handoff of the run that is current, and return the client.

    Args:
        client: A client of one of your own servers, which has not connected yet. It is changed in place.
        name: The server's name, which is its handoffs' task.

    Raises:
        TypeError, ValueError: `client` is not an `mcp.Client` or has connected, or `name` is not a name.
    """
    if not isinstance(client, Client):
        raise TypeError(f"client must be an mcp.Client, not {type(client).__name__}")
    with suppress(RuntimeError):  # It has no session until it connects.
        if client.session:
            raise ValueError("client has connected already: call hand_off before `async with`")
    middleware = HandOff(name)
    if isinstance(url := client.server, str):
        with httpx2.Client(verify=False) as probe:  # It sends nothing. It finds proxies as the MCP client will.
            if readable_by_proxy(name, url, _httpx.uses_proxy(probe, httpx2.URL(url))):
                return client
    # Innermost, so that other middleware never sees the ticket, and each of their retries is an attempt of its own.
    client.middleware = [*(each for each in client.middleware or () if not isinstance(each, HandOff)), middleware]
    return client


class HandOff:
    """The middleware that `hand_off` adds, for a `ClientSession(..., middleware=[HandOff("search")])` of your own.

    Args:
        name: The server's name, which is its handoffs' task.

    Raises:
        TypeError, ValueError: `name` is not a name.
    """

    def __init__(self, name: str) -> None:
        check_name(name)
        self._name = name
        self._paused: OrderedDict[tuple[str, str], list[PeerCall]] = OrderedDict()
        keep_out_of_logs("mcp.client.streamable_http", "mcp.client.sse")

    async def __call__(self, message: MCPMessage[Any], call_next: SendNext) -> dict[str, Any]:
        if message.method != "tools/call" or (run := od.current()) is None:
            return await call_next(message)
        request = _request(message.params)
        key = run.operation_id, request
        call = _take(self._paused, key) if _brings_input(message.params) else None
        if (call := call or PeerCall.begin(self._name, request)) is None:
            return await call_next(message)
        try:
            result = await call_next(message.with_meta({NAME: call.ticket}))
        except BaseException as error:
            call.interrupt(error)
            raise
        if isinstance(meta := result.get("_meta"), dict) and ACKNOWLEDGEMENT in meta:
            call.note_acknowledgement(meta.pop(ACKNOWLEDGEMENT))
            if not meta:
                del result["_meta"]
        if result.get("isError"):
            call.fail("tool_error")
        else:
            call.answer_began()
            if _asks_for_input(result):
                remember(self._paused, key, [*self._paused.get(key, ()), call])
        return result


def accept_handoffs(server: _Server, **options: Unpack[ServerOptions]) -> _Server:
    """Make each tool call a run, and return the server. With no ticket, it is an operation named after the tool.

    Args:
        server: An `MCPServer` or a low-level `Server`. It is changed in place.
        timeout, margin, estimate, stall_after: As for `otel_deadline.run`. `timeout` can only shorten a handoff.
        enforce: True to cancel a call when its budget ends. By default `OTEL_DEADLINE_ENFORCE`.

    Raises:
        TypeError, ValueError: `server` is anything else, or an option is unknown, of the wrong type, or out of range.
    """
    if not isinstance(server, MCPServer | Server):
        raise TypeError(f"server must be an MCPServer or a Server, not {type(server).__name__}")
    chain, accept = server.middleware, _Accept(server, Callee(**options))
    chain[:] = [each for each in chain if not isinstance(each, _Accept)]
    # Inside the library's own middleware, which opens the server's span, and outside the application's.
    chain.insert(sum(type(each).__module__.startswith("mcp.") for each in chain), accept)
    keep_out_of_logs("mcp.server.sse")
    return server


class _Accept:
    def __init__(self, server: MCPServer[Any] | Server[Any], callee: Callee) -> None:
        self._server = server
        self._callee = callee
        self._tools: set[str] = set()
        self._paused: OrderedDict[str, list[UnitContext | None]] = OrderedDict()
        """The runs with no caller's ticket that wait for input, by their requests."""

    async def __call__(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        params = ctx.params or {}
        offered = meta.get(NAME) if isinstance(meta := params.get("_meta"), Mapping) else None
        if offered is not None:
            ctx = ctx.with_meta({NAME: None})
        if ctx.method != "tools/call" or (tool := await self._registered(ctx, params.get("name"))) is None:
            return await call_next(ctx)
        unit = offered_handoff(offered)
        if unit is None and _brings_input(params):
            unit = _take(self._paused, _request(params))
        async with self._callee.serve(tool, unit) as run:
            result = await call_next(ctx)
            if isinstance(result, BaseModel):
                result = result.model_dump(by_alias=True, mode="json", exclude_none=True)
            result = result or {}
            if result.get("isError"):
                # The server turns every exception into such a result, also that of a step that ran out of time.
                run.stop("timeout" if run.enforce and not run.available else "tool_error")
            elif _asks_for_input(result):
                ticket = run.pause("input_required", **question_route(run, request := _request(params)))
                if run.handoff_id is None:
                    remember(self._paused, request, [*self._paused.get(request, ()), read(ticket)])
        if run.handoff_id is None:
            return result
        return {**result, "_meta": {**(result.get("_meta") or {}), ACKNOWLEDGEMENT: run.handoff_id}}

    async def _registered(self, ctx: ServerRequestContext[Any, Any], name: object) -> str | None:
        """`name`, if the server has such a tool. Any other name is a caller's text, perhaps made up by a model."""
        if not isinstance(name, str):
            return None
        if name not in self._tools:
            try:
                self._tools |= await self._list_tools(ctx)
            except Exception as error:
                contain("list an MCP server's tools", error)
        return name if name in self._tools else None

    async def _list_tools(self, ctx: ServerRequestContext[Any, Any]) -> set[str]:
        if isinstance(self._server, MCPServer):
            return {tool.name for tool in await self._server.list_tools()}
        names: set[str] = set()
        entry, cursor = self._server.get_request_handler("tools/list"), None
        for _ in range(_MOST_PAGES if entry else 0):
            page: Any = entry and await entry.handler(ctx, PaginatedRequestParams(cursor=cursor))
            page = page.model_dump(by_alias=True) if isinstance(page, BaseModel) else page
            names.update(tool["name"] for tool in page["tools"])
            if not (cursor := page.get("nextCursor")):
                break
        return names


def _request(params: Mapping[str, Any]) -> str:
    """What stays the same in a retry, and in the request that brings input."""
    return digest(b"", b"request", (params.get("name"), params.get("arguments")))


def _asks_for_input(result: Mapping[str, Any]) -> bool:
    return result.get("resultType") == "input_required"


def _brings_input(params: Mapping[str, Any]) -> bool:
    return "inputResponses" in params or "requestState" in params


def _take(paused: dict[Any, list[Any]], key: object) -> Any:
    """The oldest of the equal requests that wait for input, or None."""
    oldest, *others = paused.pop(key, None) or [None]
    if others:
        paused[key] = others
    return oldest
