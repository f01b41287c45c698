"""Seeded OTLP workloads, and a driver that sends them to a real process and measures what that costs it."""

import hashlib
import http.client
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count, cycle, islice
from typing import Any, NamedTuple
from unittest import mock

import psutil
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_deadline.contract.vocabulary import HEARTBEAT
from tests.ingest.wire import field
from tests.servers import Stage, until

PROTOBUF = {"Content-Type": "application/x-protobuf"}
GZIP = PROTOBUF | {"Content-Encoding": "gzip"}

Fact = tuple[str, dict[str, Any]]

_KINDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_TASKS = [f"task-{number}" for number in range(20)]
_RUNS_A_WORKER = 20


def scaled(size: int) -> int:
    """`BENCH_SCALE=0.1` makes a quick trial of a large workload."""
    return round(size * float(os.environ.get("BENCH_SCALE", 1)))


@lru_cache(50_000, typed=True)
def _attribute(key: str, value: Any) -> bytes:
    return field(9, KeyValue(key=key, value=AnyValue(**{_KINDS[type(value)]: value})).SerializeToString())


def span(name: str, attributes: dict[str, Any], trace_id: bytes, span_id: bytes, ago: float = 0) -> bytes:
    now = time.time_ns() - int(ago * 1e9)
    head = Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_span_id=trace_id[:8],
        name=name,
        kind=1,
        start_time_unix_nano=now,
        end_time_unix_nano=now,
    )
    return head.SerializeToString() + b"".join([_attribute(*pair) for pair in attributes.items()])


def instant(seconds_ahead: float) -> str:
    return datetime.fromtimestamp(time.time() + seconds_ahead, UTC).isoformat()


def execution(chance: random.Random, operation: str, facts: Iterable[Fact]) -> Iterator[bytes]:
    """One writer's receipts, each dated when it is drawn."""
    identity, trace_id = {"operation.id": operation, "execution.id": chance.randbytes(8).hex()}, chance.randbytes(16)
    for sequence, (event, attributes) in enumerate(facts):
        named = {f"agent_run.{name}": value for name, value in (identity | {"sequence": sequence} | attributes).items()}
        yield span(f"agent_run.{event}", named, trace_id, chance.randbytes(8))


def progress(chance: random.Random) -> Fact:
    """What a tool call reports. One in twenty brings nothing new."""
    facts = {"progress.changed": True, "progress.fingerprint": chance.randbytes(16).hex(), "progress.repeats": 0}
    repeat = {"progress.changed": False, "progress.repeats": 1, "progress.tool": "search"}
    return "progress", facts if chance.random() < 0.95 else facts | repeat


def worker_id(number: int) -> str:
    return hashlib.sha256(b"worker %d" % number).hexdigest()[:16]


def terms(chance: random.Random, timeout: float = 3600) -> dict[str, Any]:
    return {
        "task": chance.choice(_TASKS),
        "deadline": instant(timeout),
        "estimate": float(chance.choice((30, 90, 300))),
        "margin": 15.0,
        "outcome.expected": "report",
    }


def _work(chance: random.Random) -> list[Fact]:
    steps = [progress(chance) for _ in range(chance.randint(1, 9))]
    tokens = {"tokens.input": chance.randrange(50_000), "tokens.output": chance.randrange(2_000)}
    if chance.random() < 0.1:
        return [*steps, ("stopped", {"stop.cause": chance.choice(("tool_error", "timeout", "token_limit"))} | tokens)]
    check = "outcome_checked", {"outcome.verified": True, "outcome.source": "destination"}
    return [*steps, check, ("stopped", {"stop.cause": "natural_finish"} | tokens)]


def usual_operation(chance: random.Random, workers: int = 1) -> Iterator[bytes]:
    """A run of 1 to 9 steps. One in three delegates as much again, and one unit in ten ends badly."""
    operation = chance.randbytes(16).hex()
    sender, recipient = ({"worker.id": worker_id(chance.randrange(workers))} for _ in range(2))
    handoff = {"handoff.id": chance.randbytes(8).hex()} if chance.random() < 1 / 3 else {}
    delegation = [("delegated", terms(chance) | handoff)] if handoff else []
    yield from execution(chance, operation, [("started", terms(chance) | sender), *delegation, *_work(chance)])
    if handoff:
        facts = [(event, attributes | handoff) for event, attributes in [("accepted", recipient), *_work(chance)]]
        yield from execution(chance, operation, facts)


def workers_for(at_once: int) -> int:
    """How many processes run that many operations at once."""
    return max(at_once // _RUNS_A_WORKER, 1)


def interleaved(total: int, *, at_once: int, seed: int = 0) -> Iterator[bytes]:
    """That many receipts of usual operations, of which `at_once` are under way at any time."""
    chance, workers = random.Random(seed), workers_for(at_once)
    running = [usual_operation(chance, workers) for _ in range(at_once)]

    def receipts() -> Iterator[bytes]:
        for _ in count():
            slot = chance.randrange(at_once)
            if receipt := next(running[slot], None):
                yield receipt
            else:
                running[slot] = usual_operation(chance, workers)

    return islice(receipts(), total)


def request(receipts: Sequence[bytes], ordinary: Sequence[bytes] = ()) -> bytes:
    service = {"service.name": "agents", "service.version": "1.4.2"}
    resource = Resource(attributes=[KeyValue(key=key, value=AnyValue(string_value=service[key])) for key in service])
    scopes = (
        field(2, field(1, InstrumentationScope(name=name).SerializeToString()) + b"".join(field(2, s) for s in spans))
        for name, spans in (("framework", ordinary), ("otel_deadline", receipts))
        if spans
    )
    return field(1, field(1, resource.SerializeToString()) + b"".join(scopes))


def requests(receipts: Iterable[bytes], size: int = 512) -> list[bytes]:
    """512 is the batch of OpenTelemetry's SDKs."""
    receipts = iter(receipts)
    return [request(batch) for batch in iter(lambda: list(islice(receipts, size)), [])]


def heartbeats(workers: Iterable[int]) -> bytes:
    """A request with a heartbeat of each of these workers, dated now."""
    return request([span(HEARTBEAT, {"agent_run.worker.id": worker_id(n)}, b"t" * 16, b"s" * 8) for n in workers])


def with_heartbeats(bodies: Iterable[bytes], workers: int) -> list[bytes]:
    """Add ten heartbeats to each request, as a Collector batches them. The workers take turns.

    With 512 receipts to a request, that is the share which they have if each run writes a receipt every 4 s.
    """
    turns = cycle(range(workers))
    return [body + heartbeats(islice(turns, 10)) for body in bodies]


def post_all(
    addresses: Sequence[str], bodies: Iterable[bytes], headers: dict[str, str] = PROTOBUF, clients: int = 4
) -> None:
    """Clients are spread over the `host:port` addresses, and send again what is pushed back."""
    queue, lock = iter(bodies), threading.Lock()

    def draw() -> bytes | None:
        with lock:
            return next(queue, None)

    def client(number: int) -> None:
        connection = http.client.HTTPConnection(addresses[number % len(addresses)], timeout=600)
        for body in iter(draw, None):
            while True:
                connection.request("POST", "/v1/traces", body, headers)
                reply = connection.getresponse()
                text = reply.read()
                if reply.status != 503:
                    break
                time.sleep(0.1)
            if reply.status != 200 or b"refused" in text:
                raise RuntimeError(f"{reply.status}: {text!r}")
        connection.close()

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))


def metric_sum(stage: Stage, metric: str, **labels: str) -> float:
    """As `Stage.metric`, but cheap enough to poll beside the stage."""
    wanted = [f'{name}="{value}"' for name, value in labels.items()]
    lines = (line for line in stage.get("/metrics").text.splitlines() if line.startswith(metric + "{"))
    return sum(float(line.rpartition(" ")[2]) for line in lines if all(label in line for label in wanted))


def all_taken(stage: Stage, receipts: int) -> None:
    """A fast stage that dropped its input has measured nothing."""
    if (taken := metric_sum(stage, "agent_run_stage_receipts_total", result="taken")) != receipts:
        raise RuntimeError(f"the stage took {taken:,.0f} of {receipts:,} receipts")


def judged(stage: Stage) -> None:
    """Wait until nothing that is acknowledged or due waits for the judge."""
    stage.get("/api/units", limit=1)
    until(lambda: "\nagent_run_stage_sweep_lag_seconds 0.0\n" in stage.get("/metrics").text, 1800, pause=0.2)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def cost(work: Callable[[], object], *pids: int) -> Cost:
    """How long the work takes, and the CPU that those processes spend meanwhile."""

    def cpu() -> float:
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    began, used = time.perf_counter(), cpu()
    work()
    return Cost(time.perf_counter() - began, cpu() - used)


def best_costs(*contenders: Callable[[], Cost], rounds: int = 3) -> list[Cost]:
    """They take turns, so that a busy machine treats them alike."""
    turns = [[contender() for contender in contenders] for _ in range(rounds)]
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*turns, strict=True)]


def ingest(stage: Stage, bodies: Iterable[bytes], headers: dict[str, str] = PROTOBUF, clients: int = 4) -> Cost:
    """Received, durably stored and judged."""
    return cost(lambda: (post_all([stage.http], bodies, headers, clients), judged(stage)), stage.pid)


def ingest_afresh(bodies: list[bytes], receipts: int) -> Cost:
    """On a new stage, which must take all of that many receipts."""
    with Stage() as stage:
        took = ingest(stage, bodies)
        all_taken(stage, receipts)
    return took


@contextmanager
def private_settings() -> Iterator[None]:
    """None of the machine's OpenTelemetry settings, and a spool that is not the user's."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed program has its bytecode cached.
    with tempfile.TemporaryDirectory() as spool, mock.patch.dict(os.environ, kept, True, OTEL_DEADLINE_SPOOL=spool):
        yield
