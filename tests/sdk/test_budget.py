"""Admission, cancellation and the margin."""

import asyncio
import math
from contextlib import suppress

import pytest

import otel_deadline as od
from otel_deadline import children
from tests.sdk.support import causes, judged, of


def test_a_tool_gets_what_is_left_less_the_margin(seen):
    with od.run("export", timeout=300, margin=30, expect=None) as run:
        for name, takes in ("planning", 40), ("model", 55), ("queue", 70):
            with run.step(name, timeout=120) as step:
                assert step.timeout == 120
                seen.advance(takes)
        assert (run.remaining, run.available) == (135, 105)
        with run.step("tool", timeout=120) as step:
            assert step.timeout == 105
            seen.advance(5)
            assert (step.timeout, step.remaining) == (105, 100)


def test_a_step_that_cannot_fit_is_refused_before_it_begins(seen):
    with pytest.raises(od.BudgetExhausted, match="'draft' needs 91 s, and 90 s are available"):  # noqa: SIM117
        with od.run("export", timeout=100, expect=None) as run:
            with run.step("fits exactly", needs=90):
                pass
            with run.step("draft", needs=91):
                pytest.fail("admitted")
    assert of(seen, "stopped")[0]["stop.condition"] == "draft"
    assert judged(seen) == "bounded_stop/budget_refused"


def test_after_blocking_code_overruns_only_cleanup_is_admitted(seen):
    with od.run("export", timeout=100, expect=None) as run:
        with run.step("slow"):
            seen.advance(90)
        with pytest.raises(od.BudgetExhausted), run.step("next"):
            pass
        with run.step("cleanup", margin=2) as cleanup:
            assert cleanup.timeout == children.timeout() == 8


def test_hidden_retries_share_the_step(seen):
    with od.run("export", timeout=100, expect=None) as run:
        with run.step("model", timeout=120, attempts=3) as step:
            assert step.timeout == 30
        with run.step("model", attempts=3, backoff=3) as step:
            assert step.timeout == children.timeout() == 28
            assert children.timeout(5) == 5
            seen.advance(80)
            assert children.timeout() == 10
        with pytest.raises(od.BudgetExhausted), run.step("model", attempts=3, backoff=5):
            pass


def test_what_is_inside_a_step_ends_with_it(seen):
    with od.run("export", timeout=100, expect=None) as run:
        with run.step("outer", timeout=10):
            with run.step("inner", timeout=50) as inner:
                assert inner.timeout == 10
            with od.run("sub-agent", expect=None) as child:
                assert child.available == 10
        assert run.available == 90


def test_with_no_deadline_a_step_gets_what_it_asks(seen):
    with od.run("export", timeout=math.inf, expect=None) as run:
        with run.step("limited", timeout=5, needs=10**6) as limited:
            pass
        with run.step("unlimited") as unlimited:
            assert (limited.timeout, unlimited.timeout, run.remaining, run.deadline) == (5, None, math.inf, None)


def test_budgets_work_with_no_processor():
    with od.run("export", timeout=600, margin=100, expect=None) as run:
        with run.step("draft") as step:
            assert 400 < step.timeout <= 500
        with pytest.raises(od.BudgetExhausted), run.step("draft", needs=501):
            pass


async def test_a_real_clock_interrupts_and_leaves_the_task_as_it_was():
    with pytest.raises(TimeoutError):
        async with od.run("export", timeout=0.05, expect=None):
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0
    await asyncio.sleep(0.02)


async def test_a_run_is_interrupted_when_its_margin_begins(seen):
    with pytest.raises(TimeoutError, match="'export' outlived"):
        async with od.run("export", timeout=100, expect=None) as run:
            try:
                await seen.sleep(1000)
            finally:
                assert run.remaining == 10
                await seen.sleep(9)
    assert of(seen, "stopped")[0]["time"] == 99
    assert causes(seen) == ["timeout"]


async def test_cleanup_that_hangs_is_interrupted_at_the_deadline(seen):
    with pytest.raises(TimeoutError):
        async with od.run("export", timeout=100, expect=None):
            try:
                await seen.sleep(1000)
            finally:
                await seen.sleep(1000)
    assert of(seen, "stopped")[0]["time"] == 100
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize(("asked", "left"), [(20, 80), (500, 10)])
async def test_the_code_around_a_step_that_times_out_goes_on(seen, asked, left):
    async with od.run("export", timeout=100, expect="report") as run:
        with pytest.raises(TimeoutError, match="'draft' outlived"):
            async with run.step("draft", timeout=asked):
                await seen.sleep(1000)
        assert run.remaining == left
        await seen.sleep(5)
        run.verify(True)
    assert (seen.verdict(), seen.unit().findings) == ("complete", ())


async def test_a_step_that_ended_in_time_does_not_put_off_the_alarm_of_its_run(seen):
    with pytest.raises(TimeoutError):
        async with od.run("export", timeout=100, expect=None) as run:
            async with run.step("draft"):
                await seen.sleep(1)
            await seen.sleep(1000)
    assert run.remaining == 10


async def test_a_cancel_from_outside_stays_a_cancel_even_as_the_budget_ends(seen):
    async def work():
        async with od.run("export", timeout=100, expect=None) as run, run.step("draft", timeout=10):
            await asyncio.Event().wait()

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    seen.advance(10)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert causes(seen) == ["cancelled"]


@pytest.mark.parametrize("fake", [True, False])
async def test_a_task_group_of_sub_agents_times_out_as_one(request, fake):
    seen = request.getfixturevalue("seen") if fake else None

    @od.run("sub-agent", expect=None)
    async def child():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        async with od.run("export", timeout=100 if fake else 0.05, expect=None), asyncio.TaskGroup() as group:
            for _ in range(3):
                group.create_task(child())
            if fake:
                await seen.sleep(1000)
    assert not fake or causes(seen) == ["timeout"] * 4


async def test_an_expired_ticket_does_not_raise_until_work_is_tried(seen):
    with od.run("export", timeout=10, expect=None) as run:
        ticket = run.delegate("check", expect=None).ticket
    seen.advance(60)
    with pytest.raises(TimeoutError):
        async with od.accept(ticket) as worker:
            assert worker.remaining == 0
            await asyncio.Event().wait()
    assert judged(seen, ticket) == "deadline_exceeded/stopped_late"


async def test_observing_cancels_refuses_and_shortens_nothing(seen):
    async with od.run("export", timeout=10, expect=None, enforce=False) as run:
        await seen.sleep(100)
        run.cancel()
        async with od.run("sub-agent", expect=None) as child, child.step("draft", timeout=60, needs=50) as step:
            assert (step.timeout, children.timeout(7), children.timeout()) == (60, 7, None)
            await seen.sleep(100)
    assert causes(seen) == ["natural_finish"] * 2
    assert judged(seen) == "deadline_exceeded/stopped_late"


async def test_a_cancel_from_a_thread_interrupts_the_block_and_not_the_task(seen):
    with pytest.raises(od.RunCancelled):
        async with od.run("export", expect=None) as run, run.step("draft"):
            await asyncio.to_thread(run.cancel)
            await asyncio.Event().wait()
    assert asyncio.current_task().cancelling() == 0
    assert judged(seen) == "bounded_stop/cancelled"


async def test_a_cancel_reaches_a_sub_agent_in_a_task_that_nobody_awaits(seen):
    @od.run("sub-agent", expect=None)
    async def child():
        await asyncio.Event().wait()

    with suppress(TimeoutError), od.run("export", timeout=100, expect=None):
        task = asyncio.create_task(child())
        await asyncio.sleep(0)
        raise TimeoutError
    with pytest.raises(od.RunCancelled):
        await task
    assert (judged(seen, "sub-agent"), seen.unit("sub-agent", after=60).findings) == ("bounded_stop/cancelled", ())
