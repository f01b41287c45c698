"""Unfiltered traffic, one span in twenty a receipt, beside a Collector running OTLP into its span-metrics connector.

The Collector decodes every span and counts it into histograms in memory; it stores nothing. The stage skips ordinary
spans without decoding them, and durably stores and judges the receipts. Both get the same requests over HTTP.
"""

import gzip
import json
import random
import string
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice

from benchmarks import Row
from benchmarks._load import (
    GZIP,
    PROTOBUF,
    Cost,
    all_taken,
    cost,
    ingest,
    interleaved,
    judged,
    post_all,
    request,
    scaled,
    span,
)
from benchmarks._peers import in_turns
from tests.servers import Collector, Stage, fetch, free_port, until

SPANS = 300_000

_BATCH = 500
_RECEIPTS_IN_EACH = _BATCH // 20


def _ordinary(chance: random.Random, words: list[str]) -> bytes:
    """A model call or a tool call, with about 2 kB of text."""

    def messages(role: str, mean_words: int) -> str:
        text = " ".join(chance.choices(words, k=int(chance.expovariate(1 / mean_words))))
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    if chance.random() < 0.5:
        name, attributes = f"chat model-{chance.randrange(3)}", {
            "provider.name": "provider",
            "request.temperature": 0.2,
            "request.max_tokens": 4096,
            "response.id": chance.randbytes(12).hex(),
            "usage.input_tokens": chance.randrange(10_000),
            "usage.output_tokens": chance.randrange(1_000),
            "input.messages": messages("user", 350),
            "output.messages": messages("assistant", 80),
        }  # fmt: skip
    else:
        name, attributes = f"execute_tool tool-{chance.randrange(10)}", {
            "tool.type": "function",
            "tool.call.id": chance.randbytes(12).hex(),
            "tool.call.arguments": messages("assistant", 15),
            "tool.call.result": messages("tool", 150),
        }  # fmt: skip
    named = {f"gen_ai.{key}": value for key, value in (attributes | {"operation.name": name.split()[0]}).items()}
    stamps = {
        "agent_run.operation.id": chance.randbytes(16).hex(),
        "agent_run.deadline": "2030-01-01T00:00:00Z",
        "agent_run.budget.remaining": chance.uniform(0, 300),
    }
    return span(name, named | stamps, chance.randbytes(16), chance.randbytes(8))


def traffic(count: int) -> list[bytes]:
    """That many requests. Every receipt is new; ordinary spans, which neither side remembers, come from a pool."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(2_000)]
    pool = [_ordinary(chance, words) for _ in range(4_000)]
    receipts = interleaved(count * _RECEIPTS_IN_EACH, at_once=200)
    return [
        request([*islice(receipts, _RECEIPTS_IN_EACH)], chance.sample(pool, _BATCH - _RECEIPTS_IN_EACH))
        for _ in range(count)
    ]


def _stage(bodies: list[bytes], headers: dict[str, str]) -> Cost:
    with Stage() as stage:
        judged(stage)  # The first reading costs more than later ones.
        took = ingest(stage, bodies, headers)
        all_taken(stage, len(bodies) * _RECEIPTS_IN_EACH)
    return took


@contextmanager
def span_metrics() -> Iterator[tuple[Collector, str, Callable[[], float]]]:
    """A Collector with span metrics, its OTLP/HTTP address, and a function that says how many spans it has counted."""
    otlp, scrape = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
        "connectors": {"span_metrics": {"metrics_flush_interval": "1s"}},
        "exporters": {"prometheus": {"endpoint": scrape}},
        "service": {
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["span_metrics"]},
                "metrics": {"receivers": ["span_metrics"], "exporters": ["prometheus"]},
            }
        },
    }

    def counted() -> float:
        lines = fetch(f"http://{scrape}/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if "_calls_total{" in line)

    with Collector(config) as collector:
        yield collector, otlp, counted


def _collector(bodies: list[bytes], headers: dict[str, str]) -> Cost:
    with span_metrics() as (collector, otlp, counted):
        took = cost(lambda: post_all([otlp], bodies, headers), collector.pid)
        until(lambda: counted() == len(bodies) * _BATCH)
    return took


def _row(name: str, bodies: list[bytes], headers: dict[str, str]) -> Row:
    spans = len(bodies) * _BATCH
    ours, theirs = partial(_stage, bodies, headers), partial(_collector, bodies, headers)
    costs, peer = in_turns(ours, theirs, "a Collector with span metrics", rounds=5)
    rate, *beside = (spans / took.cpu_seconds for took in costs)
    return Row(f"Unfiltered traffic, {spans:,} spans, {name}", rate, "spans a CPU second", peer, *beside)


def measure() -> Iterator[Row]:
    bodies = traffic(scaled(SPANS) // _BATCH)
    yield _row("uncompressed", bodies, PROTOBUF)
    yield _row("uncompressed", bodies[: len(bodies) // 10], PROTOBUF)
    with ThreadPoolExecutor() as pool:
        compressed = [*pool.map(partial(gzip.compress, compresslevel=1), bodies[: len(bodies) // 3])]
    yield _row("gzip", compressed, GZIP)
