"""`agent.py RUNS WINDOW`: healthy runs on the real SDK, until SIGTERM.

Each moves, and up to a hundred also hand off, accept, finish and verify, within WINDOW seconds: all that their terms
allow. So whenever receipts are held up for longer, each of the four alarms that rest on silence is about to be raised.
"""

import asyncio
import itertools
import signal
import sys

from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od


async def hand_off(run, turn, window, pause):
    terms = {"timeout": window} if turn % 2 else {"accept_within": window}
    ticket = run.delegate(f"part-{turn % 2}", estimate=0, margin=0, verify_within=window, expect="part", **terms).ticket
    await asyncio.sleep(pause)
    with od.accept(ticket):
        pass
    await asyncio.sleep(pause)
    od.verify(ticket, lambda: True)


async def work(window, phase, ending, *, delegates):
    pause = window / 5
    with od.run("healthy", timeout=3600, estimate=1, stall_after=window, expect="report") as run:
        print("run", run.operation_id, flush=True)
        await asyncio.sleep(2 * pause * phase)
        for turn in itertools.count(int(phase * 100)):
            run.progress(turn)
            await (hand_off(run, turn, window, pause) if delegates else asyncio.sleep(2 * pause))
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
            group.create_task(work(window, number / runs, ending, delegates=number % (runs // 100 or 1) == 0))
        await asyncio.sleep(0)
        await delivered(processor)
        print("delivered", flush=True)
    await delivered(processor)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2])))
