"""The list of units, worst first, as JSON. The page's front and `status` both show it."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from otel_deadline.judge import FINDINGS, URGENT_FINDINGS, VERDICTS
from otel_deadline_processor.engine.labels import OTHER, UNKNOWN
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.details import describe_stage
from otel_deadline_processor.outputs.views import describe_row
from otel_deadline_processor.outputs.wording import RANK, needs_person
from otel_deadline_processor.store.records import UnitRow
from otel_deadline_processor.store.units import Filter, Position


class Query(NamedTuple):
    wanted: Filter
    everything: bool
    """Also the units that have left the gauges."""
    most: int
    after: tuple[str, Position] | None
    """The verdict and key of the last unit on the page before."""


def describe_overview(reader: Reader, stage: Stage, query: Query) -> dict[str, Any]:
    """The answer to `/api/status`. Raises `Unavailable` while the store is out of reach."""
    wanted, watermark = query.wanted, stage.watermark.instant
    gauges, exact = _matching_gauges(reader, wanted)
    counts = sum(map(Counter, gauges), Counter[str]())
    rows = _worst_first(reader, query, watermark, gauges)
    last = rows[query.most - 1] if len(rows) > query.most else None
    units = list(map(describe_row, rows[: query.most]))
    # The urgent verdicts sort first, but an urgent finding can be on any page.
    beyond = () if not exact or wanted.verdict or wanted.finding else URGENT_FINDINGS
    return {
        **describe_stage(stage, watermark),
        "filter": {name: getattr(wanted, name) for name in ("verdict", "finding", "service", "task")}
        | {"all": query.everything},
        "ever_received": bool(rows) or reader.ever_received(),
        "needs_person": any(map(needs_person, units)) or any(counts[finding] for finding in beyond),
        "counts": {name: counts[name] for name in (*VERDICTS, *FINDINGS) if counts[name]} if exact else None,
        "units": units,
        "next": last and f"{last.verdict}-{last.began}-{last.operation}-{last.handoff}",
    }


def _matching_gauges(reader: Reader, wanted: Filter) -> tuple[list[dict[str, int]], bool]:
    """The gauges for the wanted service and task, and whether they are exact: those under `_other` are not."""
    found, exact = [], True
    for (service, task, _), totals in reader.counts().items():
        pairs = [pair for pair in ((wanted.service, service), (wanted.task, task)) if pair[0] is not None]
        if all(label in (name or UNKNOWN, OTHER) for name, label in pairs) and any(totals.values()):
            found.append(totals)
            exact = exact and all(label != OTHER for _, label in pairs)
    return found, exact


def _worst_first(reader: Reader, query: Query, watermark: int, gauges: list[dict[str, int]]) -> list[UnitRow]:
    """A page of units, and one more to show if a next page exists. One query a verdict lets the index sort them."""
    wanted = query.wanted if query.everything else replace(query.wanted, current_at=watermark)
    first, position = query.after or (next(iter(VERDICTS)), None)
    rows: list[UnitRow] = []
    for verdict in list(VERDICTS)[RANK[first] :]:
        most = query.most + 1 - len(rows)
        if not query.everything:
            # Asking for no more than the gauges count spares a search through days of settled units.
            names = (verdict, wanted.finding or verdict)
            most = min(most, sum(min(totals.get(name, 0) for name in names) for totals in gauges))
        if most > 0 and wanted.verdict in (None, verdict):
            rows += reader.newest(replace(wanted, verdict=verdict), most, position if verdict == first else None)
    return rows
