"""The list of units, worst first, as JSON. The page's front and `status` both show it.

The list is a series of sections, each one query that an index sorts: the verdicts that need a person, then the other
verdicts' units that need one for a finding, then the rest.
"""

from collections import Counter
from dataclasses import replace
from typing import Any, Final, NamedTuple

from otel_deadline.judge import FINDINGS, URGENT_FINDINGS, VERDICTS
from otel_deadline_processor.engine.labels import OTHER, UNKNOWN
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.details import describe_stage
from otel_deadline_processor.outputs.headlines import MOST_FORMER
from otel_deadline_processor.outputs.names import match_names
from otel_deadline_processor.outputs.views import describe_row, instant
from otel_deadline_processor.outputs.wording import needs_person
from otel_deadline_processor.store import unseen
from otel_deadline_processor.store.records import Labels, UnitRow
from otel_deadline_processor.store.totals import HOUR
from otel_deadline_processor.store.units import Filter, Position

_URGENT: Final = [name for name in VERDICTS if VERDICTS[name].needs_person]
_CALM: Final = [name for name in VERDICTS if name not in _URGENT]

SECTIONS: Final[dict[str, tuple[str, bool | None]]] = {
    **{verdict: (verdict, None) for verdict in _URGENT},
    **{f"{verdict}.flagged": (verdict, True) for verdict in _CALM},
    **{verdict: (verdict, False) for verdict in _CALM},
}
"""By their names in a cursor: the verdict, and whether its units have an urgent finding (None for either)."""


class Query(NamedTuple):
    wanted: Filter
    """With the names as they were typed."""
    everything: bool
    """Also the units that have left the gauges."""
    most: int
    after: tuple[str, Position] | None
    """The section and key of the last unit on the page before."""


def describe_overview(reader: Reader, stage: Stage, query: Query) -> dict[str, Any]:
    """The answer to `/api/status`. Raises `Unavailable` while the store is out of reach."""
    watermark, all_gauges = stage.watermark.instant, reader.counts()
    wanted, names = match_names(query.wanted, all_gauges, reader.names)
    if not query.everything:
        wanted = replace(wanted, current_at=watermark)
    gauges, exact = _matching_gauges(all_gauges, wanted)
    if wanted.services:
        names_only = Filter(services=wanted.services, tasks=wanted.tasks, current_at=watermark)
        gauges.append(reader.count_for_others(names_only))
    counts = sum(map(Counter, gauges), Counter[str]())
    rows = _worst_first(reader, query._replace(wanted=wanted), gauges)
    units = [describe_row(row) for _, row in rows[: query.most]]
    # A list that fills the page is no all-clear, and spares the search.
    former = [] if query.after or len(rows) > query.most else _former(reader, wanted, watermark)
    urgent = _count_urgent(reader, replace(wanted, current_at=watermark), counts) if exact else None
    in_sight = [*units, *(unit for unit in former if unit["current"])]
    return {
        **describe_stage(stage, watermark),
        "filter": {"verdict": wanted.verdict, "finding": wanted.finding}
        | {key: typed[0] if typed else None for key, typed in query.wanted.names().items()}
        | {"all": query.everything},
        "names": names,
        "ever_received": bool(rows) or reader.ever_received(),
        "needs_person": bool(urgent) or any(map(needs_person, in_sight)),
        "set_aside": len(reader.set_aside()),
        "needing_person": urgent,
        "counts": {name: counts[name] for name in (*VERDICTS, *FINDINGS) if counts[name]} if exact else None,
        "loops_unseen": _loops_unseen(reader, [row for _, row in rows[: query.most]]),
        "units": units,
        "former": former,
        "next": _cursor(*rows[query.most - 1]) if len(rows) > query.most else None,
    }


def _loops_unseen(reader: Reader, listed: list[UnitRow]) -> list[str]:
    """The tasks of the listed runs in which a loop could pass unseen, going by the runs that began in the same hour."""
    runs = {(row.service, row.task, row.began // HOUR) for row in listed if not row.handoff}
    if not (hours := [hour for _, _, hour in runs]):
        return []
    blind = reader.read(lambda db: unseen.runs(db, range(min(hours), max(hours) + 1)))
    return sorted({task for service, task, hour, _ in blind if (service, task, hour) in runs})


def _cursor(section: str, last: UnitRow) -> str:
    return f"{section}-{last.began}-{last.operation}-{last.handoff}"


def _matching_gauges(gauges: dict[Labels, dict[str, int]], wanted: Filter) -> tuple[list[dict[str, int]], bool]:
    """The gauges for the wanted services and tasks, and whether they are exact: those under `_other` are not."""
    found, exact = [], True
    allowed = [names and {OTHER, *(name or UNKNOWN for name in names)} for names in (wanted.services, wanted.tasks)]
    for labels, totals in gauges.items():
        tested = [(label, names) for label, names in zip(labels[:2], allowed, strict=True) if names]
        if all(label in names for label, names in tested) and any(totals.values()):
            found.append(totals)
            exact = exact and all(label != OTHER for label, _ in tested)
    return found, exact


def _worst_first(reader: Reader, query: Query, gauges: list[dict[str, int]]) -> list[tuple[str, UnitRow]]:
    """A page of units with their sections, and one more to show if a next page exists."""
    wanted, sections = query.wanted, list(SECTIONS)
    first, position = query.after or (sections[0], None)
    rows: list[tuple[str, UnitRow]] = []
    left: dict[str, int] = {}
    for section in sections[sections.index(first) :]:
        verdict, flagged = SECTIONS[section]
        most = query.most + 1 - len(rows)
        if not query.everything:
            # Asking for no more than the gauges count spares a search through days of settled units.
            names = (verdict, wanted.finding or verdict)
            left.setdefault(verdict, sum(min(totals.get(name, 0) for name in names) for totals in gauges))
            most = min(most, left[verdict])
        if most > 0 and wanted.verdict in (None, verdict):
            in_section = replace(wanted, verdict=verdict, urgent_finding=flagged)
            found = reader.newest(in_section, most, position if section == first else None)
            rows += [(section, row) for row in found]
            left[verdict] = left.get(verdict, 0) - len(found)
    return rows


def _count_urgent(reader: Reader, wanted: Filter, counts: Counter[str]) -> int:
    """How many of the `wanted` units need a person. The gauges cannot tell which units have both reasons to."""
    chosen = [name for name in VERDICTS if counts[name] and wanted.verdict in (None, name)]
    total = 0
    for verdict in chosen:
        if verdict in _URGENT:
            total += reader.count(replace(wanted, verdict=verdict)) if wanted.finding else counts[verdict]
        elif any(counts[finding] for finding in URGENT_FINDINGS):
            total += reader.count(replace(wanted, verdict=verdict, urgent_finding=True))
    return total


def _former(reader: Reader, wanted: Filter, watermark: int) -> list[dict[str, Any]]:
    """The units that had the wanted verdict or finding and are no longer listed under it.

    An alert's link names only that, and by the time someone follows it the run may have moved on.
    """
    if not (wanted.finding or wanted.verdict in _URGENT):
        return []
    return [
        {**describe_row(row), "matched_at": instant(at), "current": row.current_until > watermark}
        for at, row in reader.former(wanted, MOST_FORMER)
    ]
