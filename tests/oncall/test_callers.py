"""Calls between real servers that have none of our adapters, only the usual propagation."""

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from mcp import Client
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline import testing
from otel_deadline.processor import Stamper
from tests.peers import services
from tests.peers.conftest import _fresh, anyio_backend, serve  # noqa: F401
from tests.peers.support import say

# ruff: noqa: F811
pytestmark = pytest.mark.anyio


@pytest.fixture
def provider():
    provider = TracerProvider()
    provider.add_span_processor(Stamper())
    return provider


@pytest.fixture
def captured(provider):
    with testing.capture(tracer_provider=provider) as captured:
        yield captured


def traced(app):
    """What OpenTelemetry's ASGI instrumentation does with a request's headers."""

    async def extracting(scope, receive, send):
        token = context.attach(propagate.extract({k.decode(): v.decode() for k, v in scope.get("headers", ())}))
        try:
            await app(scope, receive, send)
        finally:
            context.detach(token)

    return extracting


async def inject(request):
    propagate.inject(request.headers)


async def over_http(serve):
    url = serve(lambda url: traced(services.web(accepting=False)))
    async with httpx.AsyncClient(event_hooks={"request": [inject]}) as client:
        await client.post(f"{url}/jobs/ok")


async def over_a2a(serve):
    url = serve(lambda url: traced(services.agent(url, accepting=False)))
    config = ClientConfig(httpx_client=httpx.AsyncClient(event_hooks={"request": [inject]}))
    async with await create_client(url, config) as client:
        await say(client, "ok")


async def over_mcp(serve):
    async with Client(serve(lambda url: services.tools(accepting=False).streamable_http_app()) + "/mcp") as client:
        await client.call_tool("find", {"what": "ok"})


@pytest.mark.parametrize("call", [over_http, over_a2a, over_mcp])
async def test_the_callee_is_an_operation_of_its_own_that_names_its_caller(
    captured, provider, serve, monkeypatch, call
):
    tracer = provider.get_tracer("app")
    monkeypatch.setattr("mcp.shared._otel._tracer", tracer)

    async def act(what):
        with tracer.start_as_current_span("tool"), od.run("callee", expect=None):
            assert trace.get_current_span().is_recording()

    monkeypatch.setattr(services, "act", act)
    async with od.run("caller", expect=None, timeout=60) as caller, od.run("step", expect=None) as step:
        await call(serve)
    [callee] = [receipt for receipt in captured.receipts if receipt.get("task") == "callee"]
    assert (callee["event"], callee.get("deadline")) == ("started", None)
    assert (callee["caller.operation.id"], callee["caller.handoff.id"]) == (caller.operation_id, step.handoff_id)
