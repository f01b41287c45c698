"""The budget reaches HTTP and gRPC calls, against real servers. The run's clock is fake and stands still."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import httpx2
import pytest
import requests
import urllib3

import otel_deadline as od
from otel_deadline.children import grpc as od_grpc
from otel_deadline.children import httpx as od_httpx
from otel_deadline.children import requests as od_requests
from tests.sdk.support import causes, judged
from tests.servers import until


@pytest.fixture(params=["httpx", "httpx2", "requests"])
def client(request):
    limited = {
        "httpx": lambda: od_httpx.limit(httpx.Client(timeout=None, follow_redirects=True)),
        "httpx2": lambda: od_httpx.limit(httpx2.Client(timeout=None, follow_redirects=True)),
        "requests": lambda: od_requests.limit(requests.Session()),
    }
    with limited[request.param]() as client:
        yield client


TIMEOUTS = (httpx.TimeoutException, httpx2.TimeoutException, requests.Timeout)


@pytest.mark.parametrize("path", ["hang", "to/hang", "drip", "to/drip"])
def test_a_request_ends_with_the_budget(seen, site, client, path):
    with pytest.raises(TIMEOUTS), od.run("export", timeout=600, margin=599.8, expect=None):
        client.get(f"{site}/{path}")
    assert causes(seen) == ["timeout"]


def test_a_request_keeps_a_shorter_timeout_of_its_own_and_is_refused_with_no_time(seen, site, client):
    assert client.get(f"{site}/report").text == "report"
    with od.run("export", timeout=6000, expect=None):
        assert client.get(f"{site}/to/report").text == "report"
        with pytest.raises(TIMEOUTS):
            client.get(f"{site}/hang", timeout=0.05)
        seen.advance(5990)
        with pytest.raises(od.BudgetExhausted):
            client.get(f"{site}/report")


@pytest.mark.parametrize("asked", [(None, 6000), urllib3.Timeout(connect=6000, read=6000)])
def test_requests_other_forms_of_timeout(seen, site, asked):
    with od.run("export", timeout=0.1, expect=None), pytest.raises(requests.Timeout):
        od_requests.limit(requests.Session()).get(f"{site}/hang", timeout=asked)


@pytest.mark.parametrize("path", ["hang", "drip"])
async def test_httpx_ends_a_response_that_keeps_coming_too(seen, site, path):
    async with od_httpx.limit(httpx.AsyncClient(timeout=None)) as client:
        with od.run("export", timeout=6000, expect=None) as run:
            assert (await client.get(f"{site}/report")).text == "report"
            with pytest.raises(httpx.TimeoutException), run.step("fetch", timeout=0.2):
                await client.get(f"{site}/{path}")
            with od_httpx.limit(httpx.Client()) as blocking, pytest.raises(httpx.TimeoutException):  # noqa: SIM117
                with run.step("fetch", timeout=0.2):
                    blocking.get(f"{site}/{path}")


def time_left(request, context):
    return str(context.time_remaining()).encode()


def available(request, context):
    with od_grpc.run(context, "serve", timeout=float(request), margin=0, expect=None) as run:
        return str(run.available).encode()


def accepted(request, context):
    with od_grpc.accept(context) as run:
        return f"{run.handoff_id} {run.remaining}".encode()


def until_cancelled(request, context):
    with od_grpc.run(context, "serve", expect=None) as run:
        until(lambda: run.cancelled)
    return b""


HANDLERS = grpc.method_handlers_generic_handler(
    "test",
    {
        **{f.__name__: grpc.unary_unary_rpc_method_handler(f) for f in (available, accepted, until_cancelled)},
        "hang": grpc.unary_unary_rpc_method_handler(lambda _, context: until(lambda: not context.is_active())),
        "unary_unary": grpc.unary_unary_rpc_method_handler(time_left),
        "stream_unary": grpc.stream_unary_rpc_method_handler(time_left),
        "unary_stream": grpc.unary_stream_rpc_method_handler(lambda *call: iter([time_left(*call)])),
        "stream_stream": grpc.stream_stream_rpc_method_handler(lambda *call: iter([time_left(*call)])),
    },
)
DIRECT = [("grpc.enable_http_proxy", 0)]
KINDS = ["unary_unary", "stream_unary", "unary_stream", "stream_stream"]


@pytest.fixture(scope="module")
def address():
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [HANDLERS])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(None).wait()


@pytest.fixture
def channel(address):
    with od_grpc.limit(grpc.insecure_channel(address, DIRECT)) as channel:
        yield channel


def about(seconds):
    return pytest.approx(seconds, abs=100)


@pytest.mark.parametrize("kind", KINDS)
def test_a_grpc_call_carries_the_budget(seen, channel, kind):
    def call(**options):
        reply = getattr(channel, kind)(f"/test/{kind}")(b"" if kind.startswith("unary") else iter([]), **options)
        return float(reply if kind.endswith("unary") else next(reply))

    with od.run("export", timeout=3000, margin=1000, expect=None):
        assert (call(), call(timeout=9000), call(timeout=500)) == (about(2000), about(2000), about(500))
    assert call() > 10**6


@pytest.mark.parametrize("kind", KINDS)
async def test_an_aio_grpc_call_carries_the_budget(seen, address, kind):
    async with grpc.aio.insecure_channel(address, DIRECT, interceptors=od_grpc.aio_interceptors()) as channel:
        with od.run("export", timeout=3000, margin=1000, expect=None):
            reply = getattr(channel, kind)(f"/test/{kind}")(b"" if kind.startswith("unary") else iter([]))
            (left,) = [await reply] if kind.endswith("unary") else [item async for item in reply]
    assert float(left) == about(2000)


def test_a_grpc_deadline_is_a_timeout(seen, channel):
    with pytest.raises(grpc.RpcError), od.run("export", timeout=0.1, expect=None):
        channel.unary_unary("/test/hang")(b"")
    assert causes(seen) == ["timeout"]


def test_a_server_takes_its_callers_deadline(seen, channel):
    call = channel.unary_unary("/test/available")
    assert float(call(b"inf", timeout=700)) == about(700)
    assert (float(call(b"300", timeout=700)), float(call(b"inf"))) == (300, math.inf)


def test_a_server_accepts_a_handoff_from_the_metadata(seen, channel):
    with od.run("export", timeout=3000, expect=None) as run, run.step("call", timeout=700):
        handoff = run.delegate("serve", expect=None)
        reply = channel.unary_unary("/test/accepted")(b"", metadata=tuple(handoff.ticket.items()))
    handoff_id, remaining = reply.decode().split()
    assert (handoff_id, float(remaining)) == (handoff.id, about(700))
    assert seen.verdict(handoff) == "unverified"


def test_a_caller_that_hangs_up_cancels_the_servers_run(seen, channel):
    call = channel.unary_unary("/test/until_cancelled").future(b"")
    until(lambda: seen.events)
    call.cancel()
    until(lambda: causes(seen))
    assert judged(seen) == "bounded_stop/cancelled"


async def test_an_aio_server_takes_the_deadline_and_the_hang_up(seen):
    runs = asyncio.Queue()

    async def serve(request, context):
        async with od_grpc.run(context, "serve", expect=None) as run:
            runs.put_nowait(run)
            await asyncio.Event().wait()

    handler = grpc.method_handlers_generic_handler("test", {"serve": grpc.unary_unary_rpc_method_handler(serve)})
    server = grpc.aio.server(handlers=[handler])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", DIRECT) as channel:
        call = channel.unary_unary("/test/serve")(b"", timeout=700)
        assert (await runs.get()).remaining == about(700)
        call.cancel()
        assert await asyncio.to_thread(until, lambda: causes(seen)) == ["cancelled"]
    await server.stop(None)
