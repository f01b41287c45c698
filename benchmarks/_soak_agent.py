"""The soak's agent: a steady mix of runs, good and bad, through the SDK's default delivery, until it is killed.

Every unit ends, since one that is abandoned is rightly kept for longer than the soak lasts.
"""

import asyncio
import os
import random
import sys
import time
from contextlib import suppress
from itertools import count

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od

_TERMS = {"timeout": 10, "estimate": 2, "verify_within": 2, "expect": "report"}

_chance = random.Random(0)
_tracer = trace.get_tracer("agent")


async def _work(run: od.Run) -> None:
    for done in range(1, steps := _chance.randint(2, 7)):
        async with run.step("think", timeout=5):
            with _tracer.start_as_current_span("chat"):
                await asyncio.sleep(0.1)
        run.progress({"result": _chance.random()}, done=done, total=steps)


async def _verified(run: od.Run) -> None:
    with run.effect(os.urandom(8).hex(), idempotent=True):
        await _work(run)
    run.verify(True, source="destination")


async def _delegating(run: od.Run) -> None:
    od.cancel(run.delegate("spare", expect=None).ticket)
    async with od.accept(run.delegate("part", expect="report").ticket) as worker:
        await _verified(worker)
    async with od.run("inline", expect=None) as inline:
        with inline.waiting("build", until=2):
            await asyncio.sleep(0.1)
    run.verify(True, source="destination")


async def _hanging(run: od.Run) -> None:
    async with run.step("hang", timeout=0.2):
        await asyncio.Event().wait()


async def _failing(run: od.Run) -> None:
    await _work(run)
    raise ConnectionError


async def _one_run() -> None:
    [job] = _chance.choices((_verified, _delegating, _work, _hanging, _failing), (10, 4, 1, 1, 1))
    with suppress(TimeoutError, ConnectionError, od.BudgetExhausted):
        async with od.run(f"task-{_chance.randrange(5)}", **_TERMS) as run:
            await job(run)


async def main(runs_a_second: float) -> None:
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    began = time.monotonic()
    async with asyncio.TaskGroup() as group:
        for number in count(1):
            group.create_task(_one_run())
            await asyncio.sleep(began + number / runs_a_second - time.monotonic())


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1])))
