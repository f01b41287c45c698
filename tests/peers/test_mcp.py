import asyncio
import logging

import pytest
from mcp import Client, MCPError
from mcp.server import Server
from mcp.types import CallToolResult, ListToolsResult, Tool

import otel_deadline as od
from otel_deadline.adapters.mcp import accept_handoffs, hand_off
from otel_deadline.contract.ticket import NAME
from tests.peers import services
from tests.peers.support import answering, ends_as, finished, skip_ahead_in

pytestmark = pytest.mark.anyio


@pytest.fixture
def url(serve):
    return serve(services.everything) + "/tools/mcp"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_tool_call_is_a_handoff_and_nobody_sees_its_ticket(captured, url, caplog, mode):
    caplog.set_level(logging.DEBUG)
    async with hand_off(Client(url, mode=mode), "search") as client, od.run("job", timeout=60, expect=None) as run:
        await client.list_tools()
        result = await client.call_tool("find", {"what": "ok"})
    ends_as(captured, finished("job", "handoff"), finished("search"))
    assert services.seen[0]["deadline"] == run.deadline
    assert "deadline" not in repr((services.seen[0]["request"], result))
    assert f"'{NAME}': '...'" in caplog.text
    assert run.ticket[NAME][:40] not in caplog.text  # Every ticket of the operation begins so.


async def test_a_caller_that_recovers_has_finished(captured, url):
    async with hand_off(Client(url), "search") as client, od.run("job", timeout=60, expect=None):
        assert (await client.call_tool("find", {"what": "fail"})).is_error
        assert (await client.call_tool("made-up")).is_error
    ends_as(captured, finished("job"), ("search", "failed", "tool_error"), ("search", "failed", "rejected"))


async def test_a_timeout_cancels_the_callee_and_a_retry_replaces_it(captured, url):
    async with hand_off(Client(url), "search") as client, od.run("job", timeout=60, expect=None):
        with pytest.raises(MCPError):
            await skip_ahead_in(client.call_tool("find", {"what": "hang"}, read_timeout_seconds=20), 20)
        while "stopped" not in captured.events:
            await asyncio.sleep(0.01)
        services.gates["open"] = True
        await client.call_tool("find", {"what": "hang"})
    ends_as(captured, finished("job", "handoff"), ("search", "bounded_stop", "cancelled"), finished("search"))
    first, second = (receipt for receipt in captured.receipts if receipt["event"] == "delegated")
    assert second["handoff.replaces"] == first["handoff.id"]


async def test_a_callee_that_never_starts_has_failed(captured, serve):
    server, proxy = services.tools().streamable_http_app(), answering(503)(None)

    async def app(scope, receive, send):
        await (proxy if services.gates.get("down") else server)(scope, receive, send)

    async with hand_off(Client(serve(lambda url: app) + "/mcp"), "search") as client, od.run("job", expect=None):
        services.gates["down"] = True
        with pytest.raises(MCPError):
            await client.call_tool("find", {"what": "ok"})
    ends_as(captured, finished("job"), ("search", "failed", "rejected"))


async def test_a_server_without_the_adapter_leaves_no_orphan(captured, serve):
    url = serve(lambda url: services.tools(accepting=False).streamable_http_app()) + "/mcp"
    async with hand_off(Client(url), "search") as client, od.run("job", timeout=60, expect=None):
        await client.call_tool("find", {"what": "ok"})
    ends_as(captured, finished("job", "handoff"), finished("search"))


async def test_input_goes_on_with_the_same_handoff_or_run(captured, url):
    async with hand_off(Client(url), "search") as client:
        async with od.run("job", timeout=3600, expect=None):
            asked = await client.session.call_tool("confirm", allow_input_required=True)
            assert captured.verdict("search", after=1200) == "waiting"
            await client.call_tool("confirm", request_state=asked.request_state)
        await client.call_tool("confirm")
    ends_as(captured, finished("job", "handoff"), finished("search"), finished("confirm"))


async def test_with_no_usable_ticket_a_run_is_named_after_a_registered_tool(captured, url):
    async with Client(url) as client:
        with pytest.raises(ValueError, match="connected already"):
            hand_off(client, "search")
        await client.list_tools()
        await client.call_tool("made-up")
        for meta in None, {NAME: "junk"}, {NAME: {"a": [1]}}:
            assert not (await client.call_tool("find", {"what": "ok"}, meta=meta)).is_error
    ends_as(captured, *[finished("find")] * 3)


async def test_a_low_level_server(captured):
    async def list_tools(ctx, params):
        return ListToolsResult(tools=[Tool(name="find", input_schema={"type": "object"})])

    async def call_tool(ctx, params):
        return CallToolResult(content=[])

    server = accept_handoffs(Server("search", on_list_tools=list_tools, on_call_tool=call_tool))
    async with hand_off(Client(server), "search") as client:
        await client.call_tool("find")
        await client.call_tool("made-up")
        async with od.run("job", expect=None):
            await client.call_tool("find")
    ends_as(captured, finished("find"), finished("job", "handoff"), finished("search"))


async def test_no_ticket_goes_through_a_proxy_as_plain_http(mute, monkeypatch, caplog):
    monkeypatch.setenv("HTTP_PROXY", mute)
    assert not hand_off(Client("http://127.0.0.1:1/mcp"), "search").middleware
    assert "go through a proxy" in caplog.text
    assert hand_off(Client("https://127.0.0.1:1/mcp"), "search").middleware
