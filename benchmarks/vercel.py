"""What the TypeScript file adds to one step of `generateText`, beside what `@ai-sdk/otel` adds with its defaults.

Both hand their spans to an exporter that discards them. The peer also records prompts and results, as we never do.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Row
from tests.vercel.node import App


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        app = App(Path(folder))
        for rows, size in [(1, "100 B"), (100, "10 kB")]:
            # One thread, so that the compiler's and the collector's work is charged to whoever caused it.
            cost = json.loads(app.run("--single-threaded", "cost.mjs", str(rows)).stdout)
            ours, theirs = (cost[name] - cost["bare"] for name in ("ours", "theirs"))
            yield Row(f"Vercel AI SDK, a step with a {size} result", ours, "µs", "@ai-sdk/otel", theirs)
