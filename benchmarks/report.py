"""The report's page over a week of a million runs, from the totals that a sweep would have kept of them."""

import random
from collections.abc import Iterator
from functools import partial

from benchmarks import Row
from benchmarks.page import _milliseconds, _stage
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.report import UNDELIVERED, describe_report
from otel_deadline_processor.store import totals
from otel_deadline_processor.store.records import UnitRow
from otel_deadline_processor.web.page.render import report_page
from otel_deadline_processor.web.report import read_query

_RUNS = 1_000_000
_WEEK = 7 * 86_400 * SECOND
_RELEASES = 14


def measure() -> Iterator[Row]:
    for tasks in (25, 1000):
        for stage, reader in _stage():
            _fill(stage, tasks)
            for name, query in (("every task", {"since": "7d"}), ("one task", {"since": "7d", "task": "task-7"})):
                took = _milliseconds(partial(_show, stage, reader, query))
                yield Row(
                    f"/report of {name}, with a million runs of {tasks:,} tasks in {_RELEASES} versions", took, "ms"
                )


def _fill(stage: Stage, tasks: int) -> None:
    """One run in ten does not deliver, and durations vary tenfold and more."""
    rng, start = random.Random(1), stage.clock.now() - _WEEK
    changes: totals.Changes = {}
    for number in range(_RUNS):
        began, failed = start + number * _WEEK // _RUNS, rng.random() < 0.1
        verdict, task = rng.choice(UNDELIVERED) if failed else "complete", f"task-{rng.randrange(tasks)}"
        row = UnitRow(began, "", "", None, "agents", task, verdict, "", "", began + 300 * SECOND, 0)
        stopped_at = began + int(rng.lognormvariate(3.5, 0.8) * SECOND)
        run = totals.summary_of(row, stopped_at, "error" if failed else "natural_finish")
        run.version, run.input_tokens = f"1.{number * _RELEASES // _RUNS}", 5000
        run.stuck_in = (("looped", f"tool-{number % 20}"),) if failed else ()
        totals.count(changes, run, 1)
    with stage.db.transaction():
        totals.add(stage.db, changes)


def _show(stage: Stage, reader: Reader, query: dict[str, str]) -> None:
    report = describe_report(reader, stage, read_query(query, stage.clock.now()))
    assert report["tasks"]
    report_page(report, query)
