"""A real stage with a million open units, beside one with ten thousand; then all their deadlines in one second.

Each store is filled once, through the port. So that one deadline can serve every unit however long that takes, the
deadline is already past and the stage's timers trail by an hour of `--lateness`. A restart with less lateness then
makes it fall due.

Each worker runs a hundred of the units. Their progress goes to the journal, and work is left for later: it is filed
with each operation's other receipts when that is next looked at. One row includes a filing of it all.
"""

import hashlib
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import psutil

from benchmarks import Row
from benchmarks._load import (
    all_taken,
    cost,
    heartbeats,
    ingest,
    instant,
    interleaved,
    metric_sum,
    post_all,
    progress,
    request,
    requests,
    scaled,
    span,
    with_heartbeats,
    worker_id,
    workers_for,
)
from otel_deadline_processor.store import journal
from otel_deadline_processor.store.database import connect
from tests.servers import Stage

UNITS = 1_000_000

_LATENESS = 3600
_UNITS_A_WORKER = 100
_PROGRESS = 200_000
_PROBES = 500
_TIME_TO_RESTART = 3


class _Figures(NamedTuple):
    new_runs: float
    new_runs_cpu: float
    open_runs: float
    open_runs_cpu: float
    open_runs_filed: float
    verdict_delay: float
    metrics: float
    page: float
    fired_in: float
    fired_cpu: float
    slowest_reply: float
    memory: float


def _receipt(unit: int, sequence: int, event: str, facts: dict[str, Any], ago: int = 60) -> bytes:
    """Of an open unit, whose IDs are as scattered as real ones. It is dated before the unit's deadline."""
    ids = hashlib.sha256(b"%d" % unit).digest()
    identity = {"operation.id": ids[:16].hex(), "execution.id": ids[16:24].hex(), "sequence": sequence}
    named = {f"agent_run.{name}": value for name, value in (identity | facts).items()}
    return span(f"agent_run.{event}", named, ids[:16], ids[24:], ago=_LATENESS + ago)


def _opening(unit: int, task: str, deadline: str, worker: int = 0) -> bytes:
    terms = {"deadline": deadline, "estimate": 0.0, "stall_after": 86_400.0, "outcome.expected": "report"}
    return _receipt(unit, 0, "started", {"task": task, "worker.id": worker_id(worker), **terms}, ago=65)


def _fill(stage: Stage, units: int, workers: int, deadline: str) -> None:
    receipts = (_opening(unit, f"task-{unit % 20}", deadline, unit % workers) for unit in range(units))
    ingest(stage, map(request, iter(lambda: [*islice(receipts, 512)], [])))
    all_taken(stage, units)
    if (working := metric_sum(stage, "agent_run_units", verdict="working")) != units:
        raise RuntimeError(f"{working} of {units} units are working")


def _rates(stage: Stage, receipts: Iterable[bytes], workers: int) -> list[float]:
    """For each second, and each CPU second."""
    receipts = list(receipts)
    return [len(receipts) / seconds for seconds in ingest(stage, with_heartbeats(requests(receipts), workers))]


def _file_journal(stage: Stage) -> None:
    """All at once, as a copy of the store does. The stage has stopped."""
    with closing(connect(str(stage.db))) as db, db.transaction():
        journal.file_all(db)


def _progress(units: int, count: int) -> Iterator[bytes]:
    """Round the units in a random order."""
    chance = random.Random(0)
    order = chance.sample(range(units), min(units, count))
    for number in range(count):
        yield _receipt(order[number % len(order)], 1 + number // len(order), *progress(chance))


@contextmanager
def _repeating(work: Callable[[], object], pause: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(pause):
            work()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        running.result()


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def _traffic(stage: Stage, seed: int) -> Iterator[list[float]]:
    """About a thousand receipts a second. The list gathers the seconds that each request took."""
    receipts, replies = interleaved(10**9, at_once=200, seed=seed), []

    def send() -> None:
        body = request([*islice(receipts, 200)])
        replies.append(_seconds(lambda: post_all([stage.http], [body], clients=1)))

    with _repeating(send, 0.2):
        yield replies


def _seen_exceeded(stage: Stage, count: int, pause: float, **labels: str) -> list[float]:
    """When the gauge was first seen to count the first unit, the second, and so on."""
    seen: list[float] = []
    give_up = time.time() + 1800
    while len(seen) < count:
        if time.time() > give_up:
            raise TimeoutError(f"only {len(seen)} of {count} deadlines fired")
        time.sleep(pause)
        exceeded = int(metric_sum(stage, "agent_run_units", verdict="deadline_exceeded", **labels))
        seen += [time.time()] * (exceeded - len(seen))
    return seen


def _verdict_delay(stage: Stage) -> float:
    """From the instant that a timer is due until a scrape shows its verdict, at p99."""
    began, ahead = time.time(), [1 + 4 * probe / _PROBES for probe in range(_PROBES)]
    probes = [_opening(-1 - n, "probe", instant(began + s - _LATENESS - time.time())) for n, s in enumerate(ahead)]
    post_all([stage.http], requests(probes))
    seen = _seen_exceeded(stage, _PROBES, 0.05, task="probe")
    return statistics.quantiles([at - began - due for at, due in zip(seen, ahead, strict=True)], n=100)[-1]


def _slowest(stage: Stage, path: str) -> float:
    """Of ten requests, after one that may load a template."""

    def get() -> None:
        if (reply := stage.get(path)).status != 200:
            raise RuntimeError(f"{path}: {reply.status}")

    get()
    return max(_seconds(get) for _ in range(10))


def _figures(units: int) -> _Figures:
    deadline, memory, workers = instant(-10), [], max(units // _UNITS_A_WORKER, 1)

    def watch_memory() -> None:
        memory.append(psutil.Process(stage.pid).memory_info().rss / 1e6)

    with Stage(env={"OTEL_DEADLINE_LATENESS": _LATENESS, "OTEL_DEADLINE_RETRY_PAUSE": 0}) as stage:
        with _repeating(watch_memory, 0.1):
            _fill(stage, units, workers, deadline)
            open_runs = _rates(stage, _progress(units, scaled(_PROGRESS)), workers)
            new_runs = _rates(stage, interleaved(scaled(60_000), at_once=1_000), workers_for(1_000))
            with _traffic(stage, seed=1):
                delay, metrics, page = _verdict_delay(stage), _slowest(stage, "/metrics"), _slowest(stage, "/")

        post_all([stage.http], [heartbeats(range(workers))])  # So that none is given up before its deadlines fire.
        stage.stop()
        open_runs.append(1 / (1 / open_runs[0] + _seconds(lambda: _file_journal(stage)) / scaled(_PROGRESS)))
        due = time.time() + _TIME_TO_RESTART
        stage.env["OTEL_DEADLINE_LATENESS"] = f"{due - datetime.fromisoformat(deadline).timestamp():.3f}"
        stage.start()
        time.sleep(max(due - time.time(), 0))
        with _repeating(watch_memory, 0.1), _traffic(stage, seed=2) as replies:
            fired = cost(lambda: _seen_exceeded(stage, units + _PROBES, 0.5), stage.pid)
            fired_in = time.time() - due
    each = fired.cpu_seconds / units * 1e6
    return _Figures(*new_runs, *open_runs, delay, metrics * 1e3, page * 1e3, fired_in, each, max(replies), max(memory))


def measure() -> Iterator[Row]:
    units = scaled(UNITS)
    few, tenth, many = (_figures(units // part) for part in (100, 10, 1))
    for field, what, unit in (
        ("new_runs", "ingest of new runs", "receipts a second"),
        ("new_runs_cpu", "the same", "a CPU second"),
        ("open_runs", "ingest of progress for open units, drawn at random, with heartbeats", "receipts a second"),
        ("open_runs_cpu", "the same", "a CPU second"),
        ("open_runs_filed", "the same, and then filed all at once", "receipts a second"),
        ("memory", "peak memory", "MB"),
        ("verdict_delay", "a due verdict is in `/metrics` after, at p99", "s"),
        ("metrics", "`/metrics`, the slowest of ten", "ms"),
        ("page", "the page, the slowest of ten", "ms"),
    ):
        yield Row(f"{units:,} open units: {what}", getattr(many, field), unit, f"{units // 100:,}", getattr(few, field))
    for field, what, unit in (
        ("fired_in", "until the last verdict", "s"),
        ("fired_cpu", "CPU", "µs each"),
        ("slowest_reply", "the slowest reply to a sender meanwhile", "s"),
    ):
        path = f"{units:,} deadlines due in the same second: {what}"
        yield Row(path, getattr(many, field), unit, "a tenth as many", getattr(tenth, field))
