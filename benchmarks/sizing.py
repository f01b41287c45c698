"""What a receipt costs on SQLite, and on PostgreSQL with one and two replicas.

`python -m benchmarks.sizing` follows runs from their first receipt to their expiry, and writes the tables of
docs/scaling.md. `make bench` only compares the two engines' ingest.

- Each run has 1 to 9 steps, one in three delegates as much again, and one unit in ten ends badly. All are under way at
  once, so few receipts of one run share a sweep, as in life.
- Receipts arrive as uncompressed protobuf, 512 to a request, from four clients a replica.
- Expiry is measured afterwards, on the same data. The shares and the rates leave it out.
- SQLite runs inside the stage, so its work counts as the stage's CPU. PostgreSQL's has a row of its own.
- PostgreSQL has `fsync` on, 1 GB of shared buffers and 4 GB between checkpoints. Its CPU and log include a vacuum after
  each phase, and its size is taken after `VACUUM FULL`. The measured store fits in memory; the projected one does not.
"""

import math
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import psutil
import psycopg

from benchmarks import Row, _load, _table
from benchmarks._sink import sink
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.store.database import connect
from tests.servers import Stage, until
from tests.servers.postgres import Postgres

PAGE = Path(__file__).parents[1] / "docs/scaling.md"

_RUNS = 15_000
_DAY = 86_400
_RUNS_A_DAY = 100_000_000
_PEAK = 3
_BUSY = 0.7
_AGE = 2 * 3600
"""Seconds by which the receipts are back-dated, so that their runs can expire without a wait."""


@dataclass
class Measured:
    """Totals for the whole workload. CPU is in seconds."""

    seconds: float = 0
    ingest_cpu: float = 0
    expiry_cpu: float = 0
    memory: float = 0
    stored: float = 0
    database_cpu: float = 0
    logged: float = 0

    @property
    def stage_cpu(self) -> float:
        return self.ingest_cpu + self.expiry_cpu


def _workload(runs: int) -> list[bytes]:
    """Every run's first receipt, then every run's second, and so on: as in life, few share a sweep."""
    chance, then = random.Random(0), time.time() - _AGE
    ticks = iter(range(int(then * 1e9), 2**63, 1000))
    with mock.patch.object(_load, "time", mock.NonCallableMock(time=lambda: then, time_ns=ticks.__next__)):
        rounds = zip_longest(*(_load.usual_operation(chance) for _ in range(runs)))
        return [receipt for each in rounds for receipt in each if receipt]


def _cpu(stages: Iterable[Stage]) -> float:
    return sum(sum(psutil.Process(stage.pid).cpu_times()[:2]) for stage in stages)


def _server_cpu(server: Postgres) -> float:
    """The postmaster's own time, that of its children that have ended, and that of the rest."""
    postmaster = psutil.Process(server.pid)
    try:
        return sum(postmaster.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in postmaster.children())
    except psutil.NoSuchProcess:
        time.sleep(0.1)
        return _server_cpu(server)


def _start(stack: ExitStack, db: str, replicas: int, *options: object) -> list[Stage]:
    with ThreadPoolExecutor() as threads:
        return list(threads.map(stack.enter_context, [Stage(*options, db=db) for _ in range(replicas)]))


def _ingest(db: str, replicas: int, bodies: list[bytes], *options: str) -> Measured:
    """The lateness keeps the timers behind the back-dated receipts."""
    with ExitStack() as stack, closing(connect(db)) as store:
        stages = _start(stack, db, replicas, "--lateness", 2 * _AGE, *options)
        began, starting = time.perf_counter(), _cpu(stages)
        _load.post_all([stage.http for stage in stages], bodies, clients=4 * replicas)
        for queue in ("inbox", "outbox"):
            until(lambda queue=queue: not store.query(f"SELECT number FROM {queue} LIMIT 1"), 1800, pause=0.1)
        result = Measured(time.perf_counter() - began, _cpu(stages) - starting)
        result.memory = max(psutil.Process(stage.pid).memory_info().rss for stage in stages)
        for stage in stages:
            stage.stop()
        result.stored = store.size()
        return result


def _expire(db: str, replicas: int, *options: str) -> float:
    """The CPU of taking every unit out of the gauges and deleting its run. The timers are held over the start."""
    with ExitStack() as stack, closing(connect(db)) as store:
        with store.transaction():
            store.query("UPDATE meta SET value = ? WHERE name = 'hold_until'", 2**62)
        stages = _start(stack, db, replicas, "--lateness", 0, "--retry-pause", 3, "--retention", 0, *options)
        starting = _cpu(stages)
        until(lambda: not store.query("SELECT operation FROM operations LIMIT 1"), 1800, pause=0.1)
        return _cpu(stages) - starting


def _postgres() -> Postgres:
    return Postgres(shared_buffers="1GB", max_wal_size="4GB", autovacuum="off")


def _on_sqlite(bodies: list[bytes], *options: str) -> Measured:
    with TemporaryDirectory() as folder:
        result = _ingest(f"{folder}/stage.db", 1, bodies, *options)
        result.expiry_cpu = _expire(f"{folder}/stage.db", 1, *options)
        return result


def _on_postgres(replicas: int, bodies: list[bytes], *options: str) -> Measured:
    with _postgres() as server, psycopg.connect(url := server.new_database(), autocommit=True) as db:

        def spent() -> tuple[float, int]:
            """So far. Autovacuum would not get its turn in so short a time, so the vacuum is done here."""
            db.execute("VACUUM ANALYZE")
            return _server_cpu(server), db.execute("SELECT (pg_current_wal_lsn() - '0/0')::bigint").fetchall()[0][0]

        empty = spent()
        result = _ingest(url, replicas, bodies, *options)
        full = spent()
        db.execute("VACUUM FULL")
        with closing(connect(url)) as store:
            result.stored = store.size()
        compacted = spent()
        result.expiry_cpu = _expire(url, replicas, *options)
        marks = zip(empty, full, compacted, spent(), strict=True)
        result.database_cpu, result.logged = (second - first + fourth - third for first, second, third, fourth in marks)
        return result


def measure() -> Iterator[Row]:
    receipts = _workload(_load.scaled(_RUNS))
    bodies = _load.requests(receipts)
    with TemporaryDirectory() as folder, _postgres() as server:
        stores = f"{folder}/stage.db", server.new_database()
        sqlite, postgres = (_ingest(db, 1, bodies).ingest_cpu for db in stores)
    path = "Receipts received, stored and judged by a replica on PostgreSQL"
    yield Row(path, len(receipts) / postgres, "a CPU second of its own", "on SQLite", len(receipts) / sqlite)


def _figure(value: float) -> str:
    """Two significant digits, which is as far as the runs agree."""
    return f"{float(f'{value:.2g}'):,g}" if value else ""


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _measured_table(receipts: int, results: Sequence[Measured]) -> str:
    rows: dict[str, Callable[[Measured], float]] = {
        "Receipts a second": lambda each: receipts / each.seconds,
        "Receipts a CPU second of the stage": lambda each: receipts / each.ingest_cpu,
        "The same, as a share of SQLite's": lambda each: results[0].ingest_cpu / each.ingest_cpu,
        "Stage CPU to take, judge and announce, µs a receipt": lambda each: each.ingest_cpu / receipts * 1e6,
        "Stage CPU to expire, µs a receipt": lambda each: each.expiry_cpu / receipts * 1e6,
        "PostgreSQL's CPU for all of that, µs a receipt": lambda each: each.database_cpu / receipts * 1e6,
        "Write-ahead log, bytes a receipt": lambda each: each.logged / receipts,
        "On disk, bytes a receipt": lambda each: each.stored / receipts,
        "Memory of a replica, MB": lambda each: each.memory / 1e6,
    }
    header = "", "SQLite", "PostgreSQL, one replica", "PostgreSQL, two replicas"
    return _markdown(header, ([name, *(_figure(value(each)) for each in results)] for name, value in rows.items()))


def _projected_table(runs: int, receipts: int, sent: int, two: Measured) -> str:
    def rates(total: float, unit: float = 1) -> list[float]:
        """A total for the workload, as an amount a second at the mean and at the peak."""
        mean = total / runs * _RUNS_A_DAY / _DAY / unit
        return [mean, mean * _PEAK]

    rows = {
        "Receipts a second": rates(receipts),
        "OTLP before compression, MB a second": rates(sent, 1e6),
        "Stage, cores": rates(two.stage_cpu),
        f"Replicas, each {_BUSY:.0%} busy, and one to spare": [math.ceil(n) + 1 for n in rates(two.stage_cpu, _BUSY)],
        "PostgreSQL, cores": rates(two.database_cpu),
        "Write-ahead log, MB a second": rates(two.logged, 1e6),
    }
    cells = [[name, *map(_figure, values)] for name, values in rows.items()]
    for days in (1, round(Settings().retention / _DAY)):
        gigabytes = rates(two.stored, 1e9)[0] * days * _DAY
        cells.append([f"On disk with `--retention {days}d`, GB", _figure(gigabytes), ""])
    return _markdown(("Projected", "At the day's mean", f"At a peak of {_PEAK} times that"), cells)


def main() -> None:
    runs = _load.scaled(_RUNS)
    receipts = _workload(runs)
    bodies = _load.requests(receipts)
    with _load.private_settings(), sink() as url:
        options = "--export", url
        results = [_on_sqlite(bodies, *options), *(_on_postgres(size, bodies, *options) for size in (1, 2))]
    method = f"{_table.hardware()} The workload is {runs:,} runs of {len(receipts) / runs:.1f} receipts on average."
    blocks = {
        "measured": f"{method}\n\n{_measured_table(len(receipts), results)}",
        "projected": _projected_table(runs, len(receipts), sum(map(len, bodies)), results[-1]),
    }
    print(*blocks.values(), sep="\n")
    if runs >= _RUNS:
        marked = re.compile(r"(<!-- sizing: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
        page = marked.sub(lambda match: match[1] + blocks[match[2]] + match[3], PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
