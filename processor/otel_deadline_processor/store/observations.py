"""Counts of how long each task's units took, from which terms are learned. `term` names the measure and the service."""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.migrations import readable
from otel_deadline_processor.store.schema import OBSERVATIONS

WEEKS_KEPT = 4

_WEEK = 7 * 86_400 * SECOND
_READ = "task, term, bucket, ended, cut_off"

Counts = Mapping[tuple[str, str, int], list[int]]
"""By task, term and bucket: how many ended there, how many were cut off there, and when the earliest began."""


def add(db: Database, counts: Counts, now: int) -> None:
    rows = sorted((task, term, now // _WEEK, bucket, *values) for (task, term, bucket), values in counts.items())
    sums = ", ".join(f"{column} = observations.{column} + excluded.{column}" for column in ("ended", "cut_off"))
    db.insert(OBSERVATIONS, rows, f"DO UPDATE SET {sums}")


def read(db: Database, tasks: Iterable[str] | None = None) -> list[Any]:
    if tasks is None:
        return db.query(f"SELECT {_READ} FROM {readable(db, OBSERVATIONS)}")
    return db.select(OBSERVATIONS, _READ, [(task,) for task in tasks])


def forget_old(db: Database, now: int) -> None:
    old = f"SELECT {', '.join(OBSERVATIONS.key)} FROM observations WHERE week < ? {db.SKIP_LOCKED}"
    db.delete(OBSERVATIONS, db.query(old, now // _WEEK - WEEKS_KEPT))
