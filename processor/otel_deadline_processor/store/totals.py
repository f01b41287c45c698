"""Hourly sums over the stored runs, so that a report never reads the runs themselves.

Each operation's state holds the `Summary` that it has added here. When that changes, the same transaction takes the
old one out and puts the new one in, and when the operation expires it is taken out for good. So the table is always
the sum of the summaries in the store, whichever replica wrote them.
"""

from math import floor, log2
from operator import attrgetter
from typing import Any, Final

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.store.database import Database, Rows
from otel_deadline_processor.store.records import Summary, UnitRow
from otel_deadline_processor.store.schema import TOTALS

HOUR: Final = 3600 * SECOND
PAST_DEADLINE: Final = 10
"""The last value of `Summary.budget`."""

_BUCKETS_A_DOUBLING: Final = 4
_MILLISECOND: Final = SECOND // 1000
_SUMS: Final = ("runs", "input_tokens", "output_tokens")
_ADD: Final = "DO UPDATE SET " + ", ".join(f"{name} = totals.{name} + excluded.{name}" for name in _SUMS)
_ALL_BUT_TOKENS: Final = attrgetter(
    "service", "task", "hour", "version", "verdict", "cause", "duration", "budget", "stuck_in"
)

Changes = dict[tuple[Any, ...], list[int]]
"""For runs that differ only in their tokens: how many to add, and how many input and output tokens."""


def summary_of(run: UnitRow, stopped_at: int | None, cause: str | None) -> Summary:
    """The summary of a run that has no version, tokens, hangs or loops."""
    summary = Summary(run.service, run.task or "", run.began // HOUR, run.verdict)
    if stopped_at is not None:
        took = max(stopped_at - run.began, _MILLISECOND)
        summary.cause = cause or "unknown"
        summary.duration = floor(log2(took / _MILLISECOND) * _BUCKETS_A_DOUBLING)
        if run.deadline is not None:
            summary.budget = min(took * PAST_DEADLINE // max(run.deadline - run.began, 1), PAST_DEADLINE)
    elif run.verdict == "deadline_exceeded":
        summary.budget = PAST_DEADLINE
    return summary


def seconds_in(bucket: int) -> float:
    """The middle of a bucket of `Summary.duration`, which is within 10% of every duration in it."""
    return float(2 ** ((bucket + 0.5) / _BUCKETS_A_DOUBLING)) * _MILLISECOND / SECOND


def count(changes: Changes, run: Summary | None, sign: int) -> None:
    """Note in `changes` that `run` is put in, if `sign` is 1, or taken out, if it is -1."""
    if run:
        sums = changes.setdefault(_ALL_BUT_TOKENS(run), [0, 0, 0])
        sums[0] += sign
        sums[1] += sign * run.input_tokens
        sums[2] += sign * run.output_tokens


def add(db: Database, changes: Changes) -> None:
    """Write `changes`, within the caller's transaction."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    for (service, task, hour, version, verdict, cause, duration, budget, stuck_in), (runs, *tokens) in changes.items():
        sums = rows.setdefault(("verdict", service, task, hour, version, verdict), [0, 0, 0])
        sums[:] = sums[0] + runs, sums[1] + tokens[0], sums[2] + tokens[1]
        for kind, name in (("cause", cause), ("duration", duration), ("budget", budget), *stuck_in):
            if name is not None:
                rows.setdefault((kind, service, task, hour, version, str(name)), [0, 0, 0])[0] += runs
    add_rows(db, [(*key, *sums) for key, sums in rows.items() if any(sums)])


def add_rows(db: Database, rows: Rows) -> None:
    """Add `rows` to the table's, and remove any that then count no run. Key order keeps replicas from deadlocking."""
    db.insert(TOTALS, sorted(map(tuple, rows)), _ADD)
    lowered = db.select(TOTALS, f"{', '.join(TOTALS.key)}, runs", [key for *key, runs, _, _ in rows if runs < 0])
    db.delete(TOTALS, [key for *key, runs in lowered if not runs])


def verdicts(db: Database, hours: range) -> list[Any]:
    """For each service, task, version and verdict: the first hour, the last, and then the three sums."""
    key, sums = "service, task, version, name", ", ".join(f"CAST(sum({name}) AS BIGINT)" for name in _SUMS)
    where = "kind = 'verdict' AND hour >= ? AND hour < ?"
    sql = f"SELECT {key}, min(hour), max(hour), {sums} FROM totals WHERE {where} GROUP BY {key}"
    return db.query(sql, hours.start, hours.stop)


def details(db: Database, service: str, task: str, hours: range) -> list[Any]:
    """The kind, hour, version, name and runs of each of one task's rows."""
    kinds = "kind IN ('verdict', 'cause', 'duration', 'budget', 'hung', 'looped')"
    where = f"{kinds} AND service = ? AND task = ? AND hour >= ? AND hour < ?"
    sql = f"SELECT kind, hour, version, name, runs FROM totals WHERE {where}"
    return db.query(sql, service, task, hours.start, hours.stop)
