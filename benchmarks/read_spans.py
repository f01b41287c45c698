"""Agent spans with prompts, read, stored and judged with `--read-spans`, beside Phoenix storing the same spans.

Each run has 4 to 16 tool calls in the GenAI conventions. Every model span repeats the conversation so far, after a
system prompt of 2 kB, and each result is about 500 bytes of text with IDs and dates in it. One run in ten loops.
Twenty runs are under way at once. Phoenix gets only the first requests, since all would take it many minutes.
"""

import json
import random
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from benchmarks import Row
from benchmarks._load import cost, judged, metric_sum, post_all, scaled
from benchmarks._peers import beside
from benchmarks.phoenix import BATCH, VERSION, phoenix_speed
from tests.read_spans.made import Trace
from tests.read_spans.otlp import as_protobuf
from tests.servers import until
from tests.servers.stage import Stage

_REQUESTS, _ITS_REQUESTS = 80, 2
_AT_ONCE = 20
_WORDS = "the refund policy for an order that was delivered late depends on its carrier and region".split()  # noqa: SIM905


def _text(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, k=words))


def _run(chance: random.Random, number: int) -> Iterator[dict[str, Any]]:
    def call() -> tuple[str, str, str]:
        result = {"order": chance.randrange(10**6), "text": f"On 2026-09-21 {_text(chance, 85)}", "took_ms": 12}
        return "search", _text(chance, 6), json.dumps(result)

    size, loops = chance.randint(4, 16), number % 10 == 0
    calls = [call()] * size if loops else [call() for _ in range(size)]
    trace = Trace(number, time.time_ns() - 60 * 10**9)
    system = json.dumps({"role": "system", "parts": [{"type": "text", "content": _text(chance, 380)}]})
    for span in trace.agent(calls, last=None if loops else "stop"):
        if sent := span["attributes"].get("gen_ai.input.messages"):
            span["attributes"]["gen_ai.input.messages"] = f"[{system}, {sent[1:]}"
        yield span | {"id": span["id"] + (number << 16), "parent": span["parent"] + (number << 16)}


def _spans() -> Iterator[dict[str, Any]]:
    chance, numbers = random.Random(0), count(1)
    running = [_run(chance, next(numbers)) for _ in range(_AT_ONCE)]
    while True:
        slot = chance.randrange(_AT_ONCE)
        if span := next(running[slot], None):
            yield span
        else:
            running[slot] = _run(chance, next(numbers))


def measure() -> Iterator[Row]:
    spans, bodies, runs = _spans(), [], 0
    for _ in range(max(scaled(_REQUESTS), 1)):
        batch = list(islice(spans, BATCH))
        runs += sum(span["name"] == "invoke_agent" for span in batch)
        bodies.append(as_protobuf(batch))

    with Stage("--read-spans") as stage:

        def work() -> None:
            post_all([stage.http], bodies)
            judged(stage)
            until(lambda: metric_sum(stage, "agent_run_stops_total") == runs, 600, pause=0.05)

        took = cost(work, stage.pid)
    rows = [
        Row(
            "Agent spans with prompts read, stored and judged",
            len(bodies) * BATCH / seconds,
            unit,
            f"Phoenix {VERSION}",
        )
        for seconds, unit in zip(took, ("a second", "a CPU second"), strict=True)
    ]
    yield from beside(rows, lambda: phoenix_speed(bodies[: max(scaled(_ITS_REQUESTS), 1)]))
