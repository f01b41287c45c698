import subprocess
import sys

PROGRAM = """
import sys
import opentelemetry.sdk.trace

by_the_sdk = "asyncio" in sys.modules  # Older releases import it.

import otel_deadline as od

with od.run("export", expect=None, timeout=60) as run, run.tool("search", "rows") as call:
    call.result = "took 3 s"
assert ("asyncio" in sys.modules) == by_the_sdk

import asyncio

async def hang():
    async with od.run("export", expect=None, timeout=0.01):
        await asyncio.sleep(30)

try:
    asyncio.run(hang())
except TimeoutError:
    print("interrupted")
"""


def test_asyncio_is_not_imported_and_works_if_the_program_imports_it_later():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "interrupted\n"
