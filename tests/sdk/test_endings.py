"""Exceptions that follow a stated finish, and other async libraries' cancels."""

import asyncio
from contextlib import suppress

import anyio
import pytest
import trio

import otel_deadline as od


@pytest.mark.parametrize("finish", ["done_tool", "natural_finish"])
@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(), "error"),
        (SystemExit(1), "error"),
        (ExceptionGroup("tasks", [OSError()]), "error"),
        (TimeoutError(), "timeout"),
        (asyncio.CancelledError(), "cancelled"),
        (SystemExit(0), None),
        (GeneratorExit(), None),
    ],
)
def test_an_exception_after_a_stated_finish_decides(seen, traces, finish, error, cause):
    with suppress(type(error), ExceptionGroup), od.run("export", timeout=300, expect=None) as run:
        run.stop(finish)
        raise error
    assert seen.receipts[-1]["stop.cause"] == traces["export"].attributes["agent_run.stop.cause"] == (cause or finish)
    assert (seen.verdict() == "failed") == (cause == "error")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize("in_group", [False, True])
def test_a_cancel_scope_cancels_the_run(seen, backend, in_group):
    async def main():
        with anyio.CancelScope() as scope:
            async with od.run("export", timeout=30, expect=None):
                scope.cancel()
                if in_group:
                    async with anyio.create_task_group() as group:
                        group.start_soon(anyio.sleep_forever)
                await anyio.sleep_forever()

    anyio.run(main, backend=backend)
    assert (seen.verdict(), seen.unit().reason) == ("bounded_stop", "cancelled")


def test_trios_own_timeout_is_a_timeout(seen):
    async def main():
        async with od.run("export", timeout=30, expect=None):
            with trio.fail_after(0):
                await trio.sleep_forever()

    with pytest.raises(trio.TooSlowError):
        trio.run(main)
    assert seen.receipts[-1]["stop.cause"] == "timeout"
