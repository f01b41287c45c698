"""What a quiet run reports: its long calls, and the function that it is in."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

import otel_deadline as od
from otel_deadline._runtime import backend, watcher
from otel_deadline.integration import AgentCall, Options, Stop, Tool
from tests.servers import until

HERE = __name__


def calls(seen):
    return [receipt for receipt in seen.receipts if receipt["event"] == "call"]


def test_a_quick_step_costs_no_receipt_and_a_long_one_leaves_no_gap(seen):
    with od.run("job", timeout=3600, expect=None) as run:
        for seconds in (9, 9, 900):
            with run.step("build", timeout=1800):
                seen.advance(seconds)
                assert seen.verdict() != "stalled"
    assert [(each["call.state"], each["call.timeout"], each["sequence"]) for each in calls(seen)] == [
        ("open", 1800, 0),
        ("finished", 1800, 0),
    ]
    assert len({each["execution.id"] for each in seen.receipts}) == 3
    assert seen.receipts[-1]["sequence"] == 1


def test_judging_ahead_sees_the_open_call_and_writes_nothing(seen):
    def fetch_rows():
        return seen.unit(after=700).explain()

    with od.run("job", timeout=3600, expect=None) as run:
        assert fetch_rows().startswith(f"no movement for 11 min, at {HERE}.test_judging")
        with run.tool("query"):
            assert fetch_rows().startswith(f"in tool query for 11 min, at {HERE}.")
            assert ".fetch_rows;" in fetch_rows()
        with run.step("model", timeout=20):
            assert [seen.verdict(after=after) for after in (49, 51)] == ["uncertain", "stalled"]
    assert calls(seen) == []


def test_a_step_is_not_stalled_while_tokens_come(seen):
    with od.run("job", expect=None) as run, run.step("model", timeout=60) as step:
        for _ in range(720):
            seen.advance(1)
            step.streamed()
        assert [seen.verdict(after=after) for after in (599, 601)] == ["uncertain", "stalled"]
    assert len(calls(seen)) < 80


async def test_an_adapter_reports_only_timeouts_that_the_user_gave(seen):
    async with AgentCall("agent", Options(timeout=3600, enforce=True, tools={"build": Tool(timeout=900)})) as call:
        for begin in (lambda: call.begin_model("m", timeout=object()), lambda: call.begin_tool("build", timeout=5)):
            with begin():
                await seen.sleep(15)
    opened = [each for each in calls(seen) if each["call.state"] == "open"]
    assert [(each["call.name"], each.get("call.timeout")) for each in opened] == [("m", None), ("build", 900)]


def test_a_hang_in_a_tool_that_has_always_been_quick_shows_sooner(seen):
    with od.run("job", expect=None) as run:
        for item in range(21):
            with run.tool("lookup", item):
                assert (seen.verdict(after=301) == "stalled") == (item == 20)


def test_a_function_that_keeps_changing_is_reported_less_and_less(seen):
    def one():
        seen.advance(10)

    def other():
        seen.advance(10)

    with od.run("job", expect=None) as run, run.step("work"):
        for second in range(360):
            (one, other)[second % 7 % 2]()
    assert 3 < len(calls(seen)) < 15


class Blocker:
    def __init__(self):
        self.reached, self.release = threading.Event(), threading.Event()

    def block(self):
        self.reached.set()
        self.release.wait(60)

    async def hang(self):
        self.reached.set()
        while not self.release.is_set():
            await asyncio.sleep(0.01)

    async def items(self):
        yield await self.hang()


async def through_a_generator(blocker):
    async for _ in blocker.items():
        pass


async def through_a_group(blocker):
    async with asyncio.TaskGroup() as group:
        group.create_task(blocker.hang())


async def through_a_pool(blocker):
    with ThreadPoolExecutor() as pool:
        pool.submit(blocker.block).result()


async def blocking_the_loop(blocker):
    blocker.block()


@pytest.mark.parametrize(
    ("work", "function"),
    [
        (Blocker.hang, "hang"),
        (through_a_generator, "hang"),
        (through_a_group, "hang"),
        (lambda blocker: asyncio.create_task(blocker.hang()), "hang"),
        (lambda blocker: asyncio.gather(asyncio.sleep(0), blocker.hang()), "hang"),
        (lambda blocker: asyncio.wait_for(blocker.hang(), 60), "hang"),
        (lambda blocker: asyncio.to_thread(blocker.block), "block"),
        (lambda blocker: anyio.to_thread.run_sync(blocker.block), "block"),
        (through_a_pool, "block"),
        (blocking_the_loop, "block"),
    ],
)
@pytest.mark.parametrize("streams", [False, True])
def test_the_innermost_function_of_the_application_is_found(seen, work, function, streams):
    async def job():
        async with od.current().tool("query"):
            await work(blocker)

    @od.run("job", expect=None)
    async def stream():
        yield await job()

    async def main():
        return [item async for item in stream()] if streams else await od.run("job", expect=None)(job)()

    blocker = Blocker()
    thread = threading.Thread(target=lambda: asyncio.run(main()))
    thread.start()
    try:
        assert blocker.reached.wait(60)
        until(lambda: f", at {HERE}.Blocker.{function};" in seen.unit(after=700).explain())
    finally:
        blocker.release.set()
        thread.join()


async def test_a_call_that_a_hooks_own_task_began_is_found_in_the_runs_other_tasks(seen):
    async def hook():
        return call.begin_tool("hang")

    blocker = Blocker()
    with AgentCall("agent") as call:
        await asyncio.create_task(hook())
        tool = asyncio.create_task(blocker.hang())
        await asyncio.sleep(0)
        assert f", at {HERE}.Blocker.hang;" in seen.unit(after=700).explain()
        blocker.release.set()
        await tool


class Recorder(backend.Backend):
    def __init__(self):
        super().__init__()
        self.names = []

    def send(self, record):
        if record.attributes.get("call.state") == "open" and "call.name" in record.attributes:
            self.names.append(record.attributes["call.name"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_real_watcher_reports_past_a_blocked_loop_and_after_a_fork(monkeypatch):
    monkeypatch.setattr(backend, "installed", [recorder := Recorder()])

    async def main():
        with od.run("job", stall_after=0.1, expect=None) as run, run.step("parent"):
            until(lambda: recorder.names)
            if (child := os.fork()) == 0:
                try:
                    recorder.names.clear()
                    with run.step("child"):
                        until(lambda: recorder.names)
                    os._exit(set(recorder.names) != {"child"})
                finally:
                    os._exit(2)
            return os.waitpid(child, 0)[1]

    assert asyncio.run(main()) == 0
    assert set(recorder.names) == {"parent"}


def test_a_stop_names_the_exceptions_class_even_a_swallowed_one(seen):
    with suppress(KeyError), od.run("job", expect=None):
        raise KeyError("secret")
    with AgentCall("agent") as call:
        call.ending = Stop("error", "fallback", error="RateLimitError")
    with od.run("fine", expect=None):
        pass
    stops = [each.get("stop.error") for each in seen.receipts if each["event"] == "stopped"]
    assert stops == ["KeyError", "RateLimitError", None]


@pytest.mark.parametrize(
    ("seconds", "length"), [((10, 10, 0), None), ((700, 700, 0), 700), ((10, 700, 0), 0), ((700, 700, 690), None)]
)
def test_a_stopped_process_is_told_from_a_busy_one(seconds, length):
    found = watcher._Times(*(each * 10**9 for each in seconds)).suspended_since(watcher._Times(0, 0, 0))
    assert found == (length and length * 10**9)


def test_time_in_which_the_process_was_suspended_is_no_hang(seen):
    with od.run("job", expect=None) as run, run.step("model", timeout=60):
        seen.advance(700)
        assert seen.verdict() == "stalled"
        run._calls.was_suspended(695 * 10**9)
        assert [seen.verdict(after=after) for after in (0, 601)] == ["uncertain", "stalled"]
        assert [wait.name for wait in seen.unit().waits] == ["suspended"]
