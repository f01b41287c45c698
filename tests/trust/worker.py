"""`worker.py RUNS`: holds that many runs open on an event loop, and obeys the commands on its standard input."""

import asyncio
import ctypes
import os
import sys
import time

from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od


async def work():
    with od.run("long", timeout=3600, estimate=1, expect=None):
        await asyncio.Event().wait()


async def main(runs):
    provider = TracerProvider()
    provider.add_span_processor(processor := od.DeadlineSpanProcessor(tracer_provider=provider))
    tasks = [asyncio.create_task(work()) for _ in range(runs)]
    await asyncio.sleep(0)
    while not processor.force_flush():
        time.sleep(0.5)
    print("delivered", len(tasks), flush=True)
    while True:
        match (await asyncio.to_thread(sys.stdin.readline)).split():
            case ["spin", seconds]:
                end = time.monotonic() + float(seconds)
                while time.monotonic() < end:
                    pass
            case ["hold", seconds]:
                ctypes.PyDLL(None).sleep(int(seconds))  # A native call that keeps the GIL.
            case ["fork"]:
                if not os.fork():
                    with od.run("child", expect=None):
                        pass
                    os._exit(0)
                os.wait()
            case _:
                os._exit(1)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
