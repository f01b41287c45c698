"""What lies between two calls: pauses, model calls, people, and other processes."""

import asyncio
import threading
import time
from contextlib import ExitStack, suppress

import pytest

import otel_deadline as od
from otel_deadline._runtime import backend
from otel_deadline._runtime.stacks import Stacks
from tests.sdk.test_loops import looping, spend, turns_until_looping, use


@pytest.fixture
def run(seen):
    with od.run("job", timeout=7200, estimate=60, expect=None) as run:
        yield run


def fail_after(block, seen, seconds):
    with suppress(OSError), block:
        seen.advance(seconds)
        raise OSError


@pytest.mark.parametrize(
    ("between", "is_polling"),
    [
        (lambda run, seen: seen.advance(5), True),
        (lambda run, seen: seen.advance(3), False),
        (lambda run, seen: spend(run.step("backoff"), seen, 1), True),
        (lambda run, seen: spend(run.step("wait for the model"), seen, 30), False),
        (lambda run, seen: spend(run.tool("bash", {"cmd": "sleep 3"}), seen, 3), True),
        (lambda run, seen: fail_after(run.tool("bash", "sleep 3 && curl it"), seen, 3), True),
        (lambda run, seen: spend(run.tool("job_status"), seen, 2), True),
        (lambda run, seen: spend(run.tool("watch_build"), seen, 20), True),
        (lambda run, seen: spend(run.tool("pytest"), seen, 8), False),
        (lambda run, seen: fail_after(run.tool("wait_for_selector"), seen, 30), False),
        (lambda run, seen: spend(run.waiting("build"), seen, 5), False),
        (lambda run, seen: spend(run.waiting("build"), seen, 10), True),
        (lambda run, seen: spend(run.waiting("user"), seen, 3), True),
    ],
)
def test_what_is_a_pause_between_two_model_calls(seen, run, between, is_polling):
    turn = lambda n: (spend(run.step("model"), seen, 3), use(run), between(run, seen))  # noqa: E731
    assert (turns_until_looping(seen, run, turn) is None) == is_polling


@pytest.mark.parametrize(("gap", "turns"), [(0.1, None), (0, 23)])
def test_repeats_with_no_model_call_between_are_the_codes_polling_unless_it_spins(seen, run, gap, turns):
    spend(run.step("model"), seen, 3)
    assert turns_until_looping(seen, run, lambda n: (seen.advance(gap), use(run)), 40) == turns


@pytest.mark.parametrize(("name", "before", "after"), [("check", 30, 0), ("check", 0, 30), ("poll", 0, 2)])
def test_a_sleep_in_the_step_around_the_check_is_a_pause(seen, run, name, before, after):
    def turn(number):
        with run.step(name):
            seen.advance(before)
            use(run)
            seen.advance(after)

    assert turns_until_looping(seen, run, turn) is None


async def blocking_sleep():
    time.sleep(1)


async def event_wait():
    threading.Event().wait(1)


async def sleep_in_another_task():
    await asyncio.wait([asyncio.create_task(asyncio.sleep(1))])


@pytest.mark.parametrize("pause", [blocking_sleep, lambda: asyncio.sleep(1), event_wait, sleep_in_another_task])
def test_the_real_watcher_sees_a_sleep_between_two_checks(monkeypatch, pause):
    monkeypatch.setattr(backend, "installed", [backend.Backend()])

    async def poll():
        with od.run("job", expect=None) as run:
            for _ in range(3):
                use(run)
            give_up = time.monotonic() + 30
            while not run._progress.turns.seen_asleep and time.monotonic() < give_up:
                await pause()
                use(run)
            return run._progress.turns.last_paused, run.looping

    last_paused, is_looping = asyncio.run(poll())
    assert (last_paused > 0, is_looping) == (True, False)


async def test_a_sleep_beside_other_work_is_no_pause():
    reply = asyncio.get_running_loop().create_future()

    async def ask_a_model():
        await reply

    async def work():
        await asyncio.gather(asyncio.sleep(60), ask_a_model())

    task = asyncio.create_task(work())
    for _ in range(3):
        await asyncio.sleep(0)
    assert not Stacks().is_asleep((threading.get_ident(), task), None)
    reply.set_result(None)
    await asyncio.sleep(0)
    assert Stacks().is_asleep((threading.get_ident(), task), None)
    task.cancel()


@pytest.mark.parametrize("items", [range(6), [0] * 10])
@pytest.mark.parametrize("overlap", [True, False])
def test_calls_that_overlap_or_that_one_reply_asked_for_are_one_round(seen, run, items, overlap):
    def turn(number):
        with ExitStack() as stack:
            if not overlap:
                spend(run.step("model"), seen, 3)
            for item in items:
                stack.enter_context(run.tool("check", item)) if overlap else use(run, "check", item)

    assert turns_until_looping(seen, run, turn) == 6


@pytest.mark.parametrize(("name", "loops"), [("user", False), ("next message", False), ("rate-limit", True)])
def test_a_long_conversation_is_no_loop_by_time(seen, run, name, loops):
    turn = lambda n: (spend(run.waiting(name), seen, 40), spend(run.step("model"), seen, 31), use(run))  # noqa: E731
    assert bool(turns_until_looping(seen, run, turn, 25)) == loops


@pytest.mark.parametrize(
    ("work", "fans_out", "loops"),
    [
        (lambda child, n: use(child), False, True),
        (lambda child, n: child.progress("same"), False, True),
        (lambda child, n: use(child), True, False),
        (lambda child, n: (use(child, "set-up"), use(child, arguments=n), use(child, "tidy")), False, False),
        (lambda child, n: (use(child), child.verify(True)), False, False),
        (lambda child, n: child.progress(done=1, total=1), False, False),
        (lambda child, n: None, False, False),
    ],
)
def test_a_supervisor_that_repeats_a_remote_handoff_loops_by_time(seen, run, work, fans_out, loops):
    handoffs = (run.delegate("worker", expect=None) for _ in range(9))
    for number, handoff in enumerate(list(handoffs) if fans_out else handoffs):
        with od.accept(handoff.ticket) as child:
            work(child, number)
            seen.advance(100)
            assert (seen.unit(run).reason == "looping") == (loops and number == 8)


@pytest.mark.parametrize(("timeout", "streams"), [(60, False), (None, True), (None, False)])
def test_short_steps_that_stream_or_succeed_in_their_time_are_movement(seen, run, timeout, streams):
    for _ in range(100):
        with run.step("item", timeout=timeout) as step:
            seen.advance(8)
            if streams:
                step.streamed()
    assert (seen.verdict() != "stalled") == bool(timeout or streams)
    assert seen.events.count("call") <= 2 * 800 / 30
    assert seen.verdict(after=601) == "stalled"
    assert not looping(seen, run)
