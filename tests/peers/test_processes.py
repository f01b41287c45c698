"""Callees in processes of their own, which report to a real stage."""

import asyncio
import sys
from contextlib import suppress

import httpx
import psutil
import pytest
from a2a.client import create_client
from mcp import Client, StdioServerParameters
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline.adapters import a2a, http, mcp
from tests.peers.support import say
from tests.servers import ROOT, Process, Stage, free_port, listening, until

pytestmark = pytest.mark.anyio
SERVICES = [sys.executable, "-m", "tests.peers.services"]


async def test_killed_callees_are_lost_workers_and_their_caller_goes_on(monkeypatch, tmp_path):
    """One test for every protocol, because it takes the stage 35 s to miss a heartbeat."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with Stage("--lateness", "0") as stage:
        monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
        env = {"OTEL_DEADLINE_ENDPOINT": stage.url, "OTEL_DEADLINE_SPOOL": str(tmp_path)}
        child = StdioServerParameters(command=SERVICES[0], args=[*SERVICES[1:], "stdio"], env=env, cwd=ROOT)
        (provider := TracerProvider()).add_span_processor(od.DeadlineSpanProcessor())

        def units():
            return sorted((unit["task"], unit["verdict"], unit["reason"]) for unit in stage.operation(run.operation_id))

        async def call_tool(client):
            async with client:
                await client.call_tool("find", {"what": "ok"})
                await client.call_tool("find", {"what": "hang"})

        async def call_agent():
            async with a2a.hand_off(await create_client(url), {"a2a": url}) as client:
                await say(client, "hang")

        async def call_service():
            async with http.hand_off(httpx.AsyncClient(timeout=None), {"http": url}) as client:
                await client.post(f"{url}/jobs/hang")

        try:
            with (
                Process([*SERVICES, port], ready=lambda: listening(port), cwd=ROOT) as server,
                od.run("job", timeout=600, expect=None) as run,
            ):
                calls = asyncio.gather(
                    call_tool(mcp.hand_off(Client(child), "mcp-stdio")),
                    call_tool(mcp.hand_off(Client(f"{url}/tools/mcp"), "mcp-http")),
                    call_agent(),
                    call_service(),
                    return_exceptions=True,
                )
                at_work = ["no_estimate"] * 5 + ["nothing_expected"] * 2
                await asyncio.to_thread(until, lambda: sorted(unit[2] for unit in units()) == at_work, 120, pause=0.3)
                server.kill()
                for process in psutil.Process().children():
                    with suppress(psutil.NoSuchProcess):  # An earlier test's child may be ending.
                        if process.cmdline()[-2:] == [SERVICES[-1], "stdio"]:
                            process.kill()
                assert all(isinstance(result, Exception) for result in await calls)
            expected = [("job", "unverified", "handoff")]
            expected += [(peer, "stalled", "worker_lost") for peer in ("a2a", "http", "mcp-http", "mcp-stdio")]
            expected += [(peer, "unverified", "nothing_expected") for peer in ("mcp-http", "mcp-stdio")]

            def judged():
                assert units() == sorted(expected)
                return True

            until(judged, 120, pause=0.5)
        finally:
            provider.shutdown()
