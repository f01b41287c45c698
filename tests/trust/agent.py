"""`agent.py RUNS WINDOW`: healthy runs on the real SDK, until SIGTERM.

Each moves, hands off, accepts, finishes and verifies well within WINDOW seconds, which is also what all its terms
allow. So whenever receipts are held up for longer, each of the four alarms that rest on silence is about to be raised.
"""

import asyncio
import itertools
import signal
import sys

from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od


async def work(window, phase, ending):
    pause = window / 5
    with od.run("healthy", timeout=3600, estimate=1, stall_after=window, expect="report") as run:
        print("run", run.operation_id, flush=True)
        await asyncio.sleep(pause * phase)
        for turn in itertools.count():
            run.progress(turn)
            terms = {"timeout": window} if turn % 2 else {"accept_within": window, "verify_within": window}
            ticket = run.delegate(f"part-{turn % 2}", estimate=0, margin=0, expect="part", **terms).ticket
            await asyncio.sleep(pause)
            with od.accept(ticket):
                pass
            await asyncio.sleep(pause * (phase < 0.5))
            od.verify(ticket, lambda: True)
            if ending.is_set():
                break
        run.verify(lambda: True)


async def delivered(processor):
    while not await asyncio.to_thread(processor.force_flush):
        await asyncio.sleep(0.5)


async def main(runs, window):
    provider, ending = TracerProvider(), asyncio.Event()
    provider.add_span_processor(processor := od.DeadlineSpanProcessor(tracer_provider=provider))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ending.set)
    with od.run("warm-up", expect=None):  # The sender imports its libraries now, and not while a window is open.
        pass
    await delivered(processor)
    async with asyncio.TaskGroup() as group:
        for number in range(runs):
            group.create_task(work(window, number / runs, ending))
        await asyncio.sleep(0)
        await delivered(processor)
        print("delivered", flush=True)
    await delivered(processor)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2])))
