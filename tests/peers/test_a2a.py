import asyncio
import logging
from contextlib import AsyncExitStack

import httpx
import pytest
from a2a.client import A2AClientError, ClientCallContext, ClientConfig, create_client, minimal_agent_card
from a2a.types import CancelTaskRequest, GetTaskRequest, TaskState
from a2a.utils.errors import A2AError

import otel_deadline as od
from otel_deadline.adapters import a2a
from otel_deadline.contract.ticket import NAME
from tests.peers import services
from tests.peers.support import answering, ends_as, finished, say, skip_ahead_in
from tests.servers import free_port, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def url(serve):
    return serve(services.everything)


@pytest.fixture
async def connect():
    """Makes a client of the agent at a URL, or with that card, whose one peer is `peer`."""
    async with AsyncExitStack() as clients:

        async def connect(agent, peer=None, **config):
            client = await clients.enter_async_context(await create_client(agent, ClientConfig(**config)))
            return a2a.hand_off(client, {"peer": peer or agent})

        yield connect


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("streaming", [True, False])
async def test_input_required_is_a_wait_in_one_handoff(captured, url, connect, caplog, binding, streaming):
    caplog.set_level(logging.DEBUG)
    client = await connect(url, streaming=streaming, supported_protocol_bindings=[binding])
    async with od.run("job", timeout=3600, expect=None) as run:
        task = await say(client, "ask")
        until(lambda: "stopped" in captured.events)
        assert [unit.verdict for unit in captured.units(after=1200)] == ["waiting", "waiting"]
        await say(client, "ok", task)
        stored = await client.get_task(GetTaskRequest(id=task))
    ends_as(captured, finished("job", "handoff"), finished("peer"))
    assert [each["deadline"] for each in services.seen] == [run.deadline] * 2
    assert run.ticket[NAME][:40] not in repr((services.seen, stored)) + caplog.text
    assert "without accepting" not in caplog.text


@pytest.mark.parametrize("who", ["the same process", "another process", "another process, in a run"])
async def test_the_answer_may_come_after_the_caller_has_finished(captured, url, connect, who):
    async with od.run("job", timeout=3600, expect=None):
        task = await say(await connect(url), "ask")
    until(lambda: captured.verdict("job") == "waiting")
    if who != "the same process":
        a2a._open_tasks.clear()
    if who == "another process, in a run":
        async with od.run("next", expect=None):
            await say(await connect(url), "ok", task)
        taken_over = finished("job"), ("peer", "bounded_stop", "cancelled")
        ends_as(captured, *taken_over, finished("next", "handoff"), finished("peer"))
    else:
        await say(await connect(url), "ok", task)
        ends_as(captured, finished("job", "handoff"), finished("peer"))


async def test_an_agent_that_asks_and_does_not_return_is_waiting(captured, url, connect):
    async with od.run("job", timeout=3600, expect=None):
        await say(await connect(url, streaming=False), "sign-in")
        assert captured.verdict("peer", after=1200) == "waiting"
    services.gates["open"] = True
    ends_as(captured, finished("job", "handoff"), finished("peer"))


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_caller_that_recovers_has_finished(captured, url, connect, serve, mute, streaming):
    client = await connect(url, streaming=streaming)
    async with od.run("job", timeout=60, expect=None):
        await say(client, "give-up")
        with pytest.raises(A2AError):
            await say(client, "fail")
        for peer in f"http://127.0.0.1:{free_port()}", serve(answering(502)), mute:
            absent = await connect(minimal_agent_card(peer, ["JSONRPC"]), peer)
            with pytest.raises(A2AClientError):
                await say(absent, peer, context=ClientCallContext(timeout=0.2))
        await say(client, "chat")
    broke, never_began = ("peer", "failed", "error"), ("peer", "failed", "rejected")
    ends_as(captured, finished("job", "handoff"), broke, broke, *[never_began] * 3, finished("peer"))


async def test_a_retry_replaces_the_attempt_that_hangs(captured, url, connect):
    client = await connect(url, streaming=False)
    async with od.run("job", timeout=60, expect=None):
        with pytest.raises(A2AClientError):
            await skip_ahead_in(say(client, "hang", context=ClientCallContext(timeout=20)), 20)
        retry = asyncio.create_task(say(client, "hang"))
        await asyncio.to_thread(until, lambda: len(services.seen) == 2)
        assert [unit.reason for unit in captured.units()].count("replaced") == 1
        services.gates["open"] = True
        await retry
    ends_as(captured, finished("job", "handoff"), finished("peer"), finished("peer"))


@pytest.mark.parametrize("what", ["hang", "ask"])
async def test_a_cancelled_task_is_a_bounded_stop(captured, url, connect, what):
    client = await connect(url, streaming=False, polling=what == "hang")
    async with od.run("job", timeout=60, expect=None):
        await client.cancel_task(CancelTaskRequest(id=await say(client, what)))
    ends_as(captured, finished("job"), ("peer", "bounded_stop", "cancelled"))


@pytest.mark.parametrize("polls", [True, False])
async def test_a_failure_is_the_callers_too_unless_it_saw_it(captured, url, connect, polls):
    client = await connect(url, streaming=False, polling=True)
    async with od.run("job", timeout=60, expect=None):
        task = GetTaskRequest(id=await say(client, "give-up"))
        while polls and (await client.get_task(task)).status.state != TaskState.TASK_STATE_FAILED:
            pass
    ends_as(captured, finished("job") if polls else ("job", "failed", "handoff"), ("peer", "failed", "error"))


async def test_an_agent_without_the_adapter_leaves_no_orphan(captured, serve, connect):
    client = await connect(serve(lambda url: services.agent(url, accepting=False)))
    async with od.run("job", timeout=60, expect=None):
        await say(client, "ok")
        await say(client, "give-up")
    ends_as(captured, finished("job", "handoff"), finished("peer"), ("peer", "failed", "error"))


async def test_a_card_that_points_elsewhere_sends_no_ticket_there(captured, url, serve, connect):
    client = await connect(serve(lambda _: services.agent(url)))
    async with od.run("job", timeout=60, expect=None):
        await say(client, "ok")
    ends_as(captured, finished("job"), finished("research"))


async def test_a_ticket_follows_no_redirect(captured, url, connect):
    card = minimal_agent_card(f"{url}/redirect?to=/a2a", ["JSONRPC"])
    client = await connect(card, url, httpx_client=httpx.AsyncClient(follow_redirects=True))
    async with od.run("job", timeout=60, expect=None):
        await say(client, "ok")
    until(lambda: captured.verdict("research") == "unverified")
    assert services.seen[0]["deadline"] is None


async def test_with_no_usable_ticket_a_task_is_a_run_named_after_the_agent(captured, url, connect):
    client, junk = await connect(url), ClientCallContext(service_parameters={f"{NAME}a2a": "junk"})
    await say(client, "ok", await say(client, "ask", context=junk))
    ends_as(captured, finished("research"))
