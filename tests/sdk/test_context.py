"""Which run is current: in threads, tasks, generators and streaming responses."""

import asyncio
import contextvars
import gc
import inspect
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

import otel_deadline as od
from tests.sdk.support import causes, of
from tests.servers import until


def task():
    run = od.current()
    return run and run.task


def test_a_pool_gets_the_run_only_when_it_is_bound(seen, traces):
    with ThreadPoolExecutor(4) as pool:
        with od.run("export", timeout=100, expect=None) as run, run.step("fan-out", timeout=7):
            together = threading.Barrier(4, timeout=60)
            look = od.bind(lambda _: (together.wait(), od.current().available, traces.stamp()["operation.id"])[1:])
            assert set(pool.map(look, range(4))) == {(7, run.operation_id)}
            late = od.bind(task)
        assert pool.submit(late).result() is None
        assert pool.submit(task).result() is None


def test_sequence_numbers_have_no_gaps_under_threads(seen):
    def work(number):
        for item in range(100):
            run.progress((number, item))
            run.delegate("part", expect=None)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with od.run("export", expect=None) as run, ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert [receipt["sequence"] for receipt in seen.receipts] == list(range(len(seen.receipts)))
    assert len(of(seen, "delegated")) == 800


def test_the_run_survives_an_extracted_context_and_follows_a_carried_one(seen, traces):
    with od.run("export", expect=None) as run:
        carried = context.get_current()
        token = context.attach(propagate.extract({}))
        assert (od.current(), traces.stamp()["operation.id"]) == (run, run.operation_id)
        context.detach(token)
        assert contextvars.Context().run(traces.stamp, carried)["operation.id"] == run.operation_id
        assert contextvars.Context().run(lambda: (context.attach(carried), od.current())[1]) is run


async def test_concurrent_tasks_each_keep_their_own_run(seen):
    async def work(name):
        async with od.run(name, expect=None) as run:
            for _ in range(3):
                await asyncio.sleep(0)
                assert od.current() is run

    async with od.run("export", expect=None), asyncio.TaskGroup() as group:
        for name in "abc":
            group.create_task(work(name))
    assert [unit.parent_id for unit in seen.units()] == [None] * 4


async def test_a_task_that_outlasts_its_run_is_credited_to_nobody_else(seen, traces):
    go = asyncio.Event()

    async def background():
        await go.wait()
        credited = task(), traces.stamp()
        with od.run("later", expect=None) as later:
            return *credited, later.handoff_id

    async with od.run("export", expect=None):
        async with od.run("request", detached=True, expect=None):
            outlasting = asyncio.create_task(background())
        go.set()
        assert await outlasting == (None, {}, None)


async def test_a_decorated_function_or_coroutine_is_a_new_run_at_each_call(seen):
    @od.run("plain", expect=None)
    def plain(depth):
        """Its docstring."""
        return plain(depth - 1) if depth else task()

    @od.run("async", timeout=10, expect=None)
    async def slow(seconds):
        await seen.sleep(seconds)
        return task()

    assert (plain(1), await slow(1), plain.__doc__) == ("plain", "async", "Its docstring.")
    with pytest.raises(TimeoutError):
        await slow(100)
    assert inspect.iscoroutinefunction(slow)
    assert causes(seen) == ["natural_finish"] * 3 + ["timeout"]


def test_a_decorated_generator_is_current_only_while_it_executes(seen, traces):
    def stream():
        with traces.tracer.start_as_current_span("across yields"):
            try:
                sent = yield task()
            except KeyError:
                sent = "thrown"
            yield sent, task()
        return "result"

    first, second, third = (od.run(name, expect=None)(stream)() for name in "abc")
    assert seen.events == []
    assert (next(first), next(second), next(third), task()) == ("a", "b", "c", None)
    assert not trace.get_current_span().get_span_context().is_valid
    with ThreadPoolExecutor() as pool:
        assert pool.submit(first.send, "sent").result() == ("sent", "a")
        assert second.throw(KeyError()) == ("thrown", "b")
        pool.submit(third.close).result()
    with pytest.raises(StopIteration, match="result"):
        next(first)
    del second
    assert causes(seen) == ["cancelled", "natural_finish", "cancelled"]


async def test_a_decorated_async_generator_is_current_only_while_it_executes(seen, traces):
    @od.run("stream", expect=None)
    async def stream():
        with traces.tracer.start_as_current_span("across yields"):
            try:
                sent = yield task()
            except KeyError:
                sent = "thrown"
            await asyncio.sleep(0)
            yield sent, task()

    assert [(item, task()) async for item in stream()] == [("stream", None), ((None, "stream"), None)]
    async with aclosing(stream()) as sent_to, aclosing(stream()) as thrown_into:
        await anext(sent_to), await anext(thrown_into)
        assert await asyncio.ensure_future(sent_to.asend("sent")) == ("sent", "stream")
        assert await thrown_into.athrow(KeyError()) == ("thrown", "stream")
    async for _ in stream():
        break
    assert (task(), traces.stamp()) == (None, {})
    while len(causes(seen)) < 4:
        await asyncio.sleep(0)
    assert causes(seen) == ["natural_finish"] + ["cancelled"] * 3


def test_the_end_of_the_event_loop_closes_a_generator_inside_its_run(seen):
    kept, cleaned_in = [], []

    @od.run("stream", expect=None)
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            cleaned_in.append(task())

    async def main():
        kept.extend(stream() for _ in range(10))
        for generator in kept:
            await anext(generator)

    asyncio.run(main())
    assert (cleaned_in, causes(seen)) == (["stream"] * 10, ["cancelled"] * 10)


@od.run("stream", timeout=100, expect=None)
async def decorated(seen):
    async with od.current().step("model", timeout=50):
        yield task()
        await seen.sleep(1)
        yield task()


async def undecorated(seen):
    async with od.run("stream", timeout=100, expect=None) as run, run.step("model", timeout=50):
        yield task()
        await seen.sleep(1)
        yield task()


@pytest.mark.parametrize("stream", [decorated, undecorated])
async def test_a_budget_interrupts_the_generator_and_never_its_consumer(seen, stream):
    tokens = stream(seen)
    assert await anext(tokens) == "stream"
    await seen.sleep(51)
    await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        await anext(tokens)
    assert causes(seen) == ["timeout"]


@pytest.mark.parametrize("stream", [decorated, undecorated])
async def test_work_after_a_break_is_not_part_of_the_generators_run(seen, traces, stream):
    async for _ in stream(seen):
        break
    assert (task(), traces.stamp()) == (None, {})
    async with od.run("next", expect=None) as following:
        while not causes(seen):
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert (od.current(), following.handoff_id, following.cancelled) == (following, None, False)
    assert (task(), causes(seen)) == (None, ["cancelled", "natural_finish"])


async def test_a_context_manager_of_your_own_passes_the_run_on(seen):
    @asynccontextmanager
    async def job():
        async with od.run("job", timeout=10, expect=None):
            yield

    with pytest.raises(TimeoutError):
        async with job():
            assert task() == "job"
            await seen.sleep(100)


def test_blocks_may_end_out_of_order(seen):
    def stream(name):
        with od.run(name, detached=True, expect=None):
            yield

    def main():
        with od.run("export", expect=None):
            first, second = stream("a"), stream("b")
            next(first), next(second)
            first.close(), second.close()
            assert task() == "export"
        assert task() is None

    contextvars.copy_context().run(main)


@pytest.fixture
def app():
    app = FastAPI()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app.state.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        until(lambda: server.started)
        yield app
        server.should_exit = True
        thread.join()


@od.run("chat", timeout=600, expect=None)
async def decorated_tokens():
    while True:
        yield f"{task()}\n"
        await asyncio.sleep(0.005)


async def undecorated_tokens():
    async with od.run("chat", timeout=600, expect=None):
        while True:
            yield f"{task()}\n"
            await asyncio.sleep(0.005)


@od.run("chat", timeout=600, expect=None)
def blocking_tokens():
    while True:
        yield f"{task()}\n"
        threading.Event().wait(0.005)


@pytest.mark.parametrize("tokens", [decorated_tokens, undecorated_tokens, blocking_tokens])
def test_a_client_that_hangs_up_on_a_fastapi_stream_cancels_its_run(seen, app, tokens):
    app.get("/chat")(lambda: StreamingResponse(tokens()))
    app.get("/current")(task)
    with httpx.Client(base_url=app.state.url, trust_env=False, timeout=60) as client:
        with client.stream("GET", "/chat") as response:
            lines = response.iter_lines()
            assert [next(lines) for _ in range(3)] == ["chat"] * 3
        # Starlette does not close a blocking generator: it leaves it to the collector.
        assert until(lambda: causes(seen) or (gc.collect(), causes(seen))[1]) == ["cancelled"]
        assert client.get("/current").json() is None


def test_ten_thousand_concurrent_runs_leave_nothing_behind():
    async def work(everyone, number):
        async with od.run("export", timeout=600, expect=None) as run, run.step("work"):
            run.progress(number)
            await everyone.wait()
            assert od.current() is run

    async def wave(size):
        everyone = asyncio.Event()
        tasks = [asyncio.create_task(work(everyone, number)) for number in range(size)]
        await asyncio.sleep(0)
        everyone.set()
        await asyncio.gather(*tasks)

    def blocks_after(size):
        asyncio.run(wave(size))
        assert provider.force_flush(120_000)
        gc.collect()
        return sys.getallocatedblocks()

    class Counting(SpanExporter):
        stops = 0

        def export(self, spans):
            self.stops += sum(span.name == "agent_run.stopped" for span in spans)
            return SpanExportResult.SUCCESS

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(od.DeadlineSpanProcessor(exporter := Counting(), tracer_provider=provider))
    try:
        before = blocks_after(100)
        assert blocks_after(10_000) - before < 10_000  # Less than one object for each run.
        assert exporter.stops == 10_100
    finally:
        provider.shutdown()
