"""The stage's limits and tables."""

from collections.abc import Iterator

from otel_deadline_processor import limits as stage_limits
from otel_deadline_processor.store.schema import TABLES


def limits() -> Iterator[tuple[str, ...]]:
    yield "What", "Limit", "Past it"
    yield from stage_limits.DOCUMENTED


def schema() -> Iterator[tuple[str, ...]]:
    yield "Table", "Holds"
    yield from ((f"`{table.name}`", table.holds) for table in TABLES)
