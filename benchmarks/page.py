"""The page and `status` on a store of a million units, and the page of a very large operation."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from urllib.parse import parse_qsl

from benchmarks import Row
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import VERDICTS
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.outputs.details import describe_operation
from otel_deadline_processor.outputs.overview import describe_overview
from otel_deadline_processor.store import gauges
from otel_deadline_processor.store.operations import Writes
from otel_deadline_processor.store.records import NEVER, UnitRow
from otel_deadline_processor.store.schema import UNITS
from otel_deadline_processor.web.page.render import operation_page, overview_page
from otel_deadline_processor.web.queries import read_overview_query

_UNITS = 1_000_000
_QUERIES = (
    "",
    "verdict=stalled&service=agents&task=task-7",
    "verdict=complete",
    "finding=unsafe_retry",
    "task=rare",
    "all=1",
    "all=1&task=task-7",
    "all=1&task=rare",
    "all=1&finding=unsafe_retry",
)


def measure() -> Iterator[Row]:
    for current in (_UNITS // 500, _UNITS):
        for stage, reader in _stage():
            _fill(stage, current)
            for text in _QUERIES:
                took = _milliseconds(partial(_list, stage, reader, dict(parse_qsl(text))))
                yield Row(f"/?{text} with a million units, {current:,} of them current", took, "ms")
    for stage, reader in _stage():
        for number, (handoffs, reports) in enumerate(((1_000, 0), (10_000, 0), (0, 100_000)), 1):
            stage.take([Batch({f"{number:032x}": list(_receipts(stage.clock.now(), handoffs, reports))})])
            while stage.sweep():
                pass
            took = _milliseconds(partial(_draw, stage, reader, f"{number:032x}"))
            yield Row(f"an operation's page with {handoffs:,} handoffs and {reports:,} progress receipts", took, "ms")


def _stage() -> Iterator[tuple[Stage, Reader]]:
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Settings(db=f"{folder}/stage.db"))
        stage.sweep()
        with closing(stage.db), closing(Reader(stage)) as reader:
            yield stage, reader


def _fill(stage: Stage, current: int) -> None:
    """One unit in 101 is not complete. The rare task and the finding are on the oldest current unit alone."""
    now, writes, verdicts = stage.clock.now(), Writes(), list(VERDICTS)
    rows = []
    for age in range(_UNITS, 0, -1):
        verdict = "complete" if age % 101 or age == current else verdicts[age % len(verdicts)]
        task, findings = ("rare", "unsafe_retry") if age == current else (f"task-{age % 25}", "")
        until = NEVER if age <= current else 0
        row = UnitRow(now - age * SECOND, f"{age:032x}", "", None, "agents", task, verdict, "x", findings, now, until)
        rows.append(row)
        writes.tally(("agents", task, "run"), row, int(age <= current))
    with stage.db.transaction():
        stage.db.insert(UNITS, rows)
        gauges.add(stage.db, writes.gauges, now)


def _receipts(now: int, handoffs: int, reports: int) -> Iterator[Receipt]:
    start, run = now - 200 * SECOND, "f" * 16
    yield Receipt(start, run, 0, "started", None, {"task": "large", "deadline": now + 100 * SECOND})
    for n in range(1, reports + 1):
        yield Receipt(start + n * 1_000_000, run, n, "progress", None, {"progress.changed": True})
    for n in range(1, handoffs + 1):
        at, handoff = start + n * 1_000_000, f"{n:016x}"
        yield Receipt(at, run, n, "delegated", handoff, {"task": "part", "outcome.expected": "none"})
        yield Receipt(at + SECOND, handoff, 0, "accepted", handoff, {})
        yield Receipt(at + 9 * SECOND, handoff, 1, "stopped", handoff, {"stop.cause": "natural_finish"})


def _list(stage: Stage, reader: Reader, query: dict[str, str]) -> None:
    overview = describe_overview(reader, stage, read_overview_query(query))
    assert overview["units"] or "stalled" in query.values()
    overview_page(overview, query)


def _draw(stage: Stage, reader: Reader, operation_id: str) -> None:
    operation = reader.operation(operation_id)
    assert operation
    operation_page(operation, describe_operation(operation, stage), {})


def _milliseconds(work: Callable[[], None]) -> float:
    """The least CPU time of three runs."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times) * 1000
