"""How tasks are doing over a range of time, as JSON. The page and the terminal both show this."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import Any, Final, NamedTuple

from otel_deadline.judge import VERDICTS
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.outputs.details import describe_stage
from otel_deadline_processor.outputs.names import match_names
from otel_deadline_processor.outputs.views import instant
from otel_deadline_processor.store import meta, totals, unseen
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.totals import HOUR, PAST_DEADLINE
from otel_deadline_processor.store.units import Filter

UNDELIVERED: Final = ("failed", "false_complete", "deadline_exceeded", "orphaned", "stalled", "bounded_stop")
"""The verdicts of a run that did not deliver."""
FEWEST_RUNS: Final = 10
"""A version with fewer decided runs is not compared with others."""

_FEWEST_UNDELIVERED: Final = 5
_MOST_VERSIONS: Final = 5
_MOST_PERIODS: Final = 48
_Z: Final = 1.96  # For a 95% confidence interval.

Json = dict[str, Any]


class Query(NamedTuple):
    wanted: Filter
    """Only its service and task are used."""
    hours: range
    """Counted from 1970."""
    most: int
    """How many tasks to list."""


@dataclass
class _Runs:
    """Some runs, added up."""

    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By the `kind` and `name` of the table `totals`. The kinds `input` and `output` are tokens by verdict."""
    hours: list[int] = field(default_factory=list)
    """At least the first and last in which they began."""


def describe_report(reader: Reader, stage: Stage, query: Query) -> Json:
    """The answer to `/api/report`. Raises `Unavailable` while the store is out of reach."""
    report = reader.read(lambda db: _read(db, query))
    return describe_stage(stage, stage.watermark.instant) | report


def _read(db: Database, query: Query) -> Json:
    tasks: defaultdict[tuple[str, str], defaultdict[str, _Runs]] = defaultdict(lambda: defaultdict(_Runs))
    rows = totals.verdicts(db, query.hours)
    known = {(service, task) for service, task, *_ in rows}
    wanted, names = match_names(query.wanted, (), lambda: known)
    for service, task, version, verdict, first, last, *sums in rows:
        if service in (wanted.services or [service]) and task in (wanted.tasks or [task]):
            runs = tasks[service, task][version]
            runs.hours += first, last
            for kind, total in zip(("verdict", "input", "output"), sums, strict=True):
                runs.counts[kind][verdict] = total

    periods = None
    if len(tasks) == 1:
        [((service, task), versions)] = tasks.items()
        by_hour: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for kind, hour, version, name, count in totals.details(db, service, task, query.hours):
            (by_hour[hour] if kind == "verdict" else versions[version].counts[kind])[name] += count
        periods = _periods(by_hour, query.hours)
    blind: Counter[tuple[str, str]] = Counter()
    for service, task, _, count in unseen.runs(db, query.hours):
        blind[service, task] += count
    described = [_task(*key, tasks[key], periods) | {"loops_unseen": blind[key]} for key in sorted(tasks)]
    described.sort(key=lambda task: (not task["worse_versions"], -task["undelivered"], -task["runs"]))
    expired = meta.read(db).get(meta.EXPIRED_THROUGH, -1)
    return {
        "since": instant(query.hours.start * HOUR),
        "until": instant(query.hours.stop * HOUR),
        "expired_through": instant(expired) if expired >= query.hours.start * HOUR else None,
        "names": names,
        "tasks": described[: query.most],
        "more_tasks": max(len(described) - query.most, 0),
    }


def _task(service: str, task: str, versions: dict[str, _Runs], periods: list[Json] | None) -> Json:
    """The figures of the whole task, and of its latest versions. With `periods`, they include the details."""
    detailed = periods is not None
    ordered = sorted(versions, key=lambda name: (min(versions[name].hours), max(versions[name].hours), _natural(name)))
    earlier, latest = ordered[:-_MOST_VERSIONS], ordered[-_MOST_VERSIONS:]
    columns = [{"version": name, "versions": 1} | _figures([versions[name]], detailed=detailed) for name in latest]
    if earlier:
        together = _figures([versions[name] for name in earlier], detailed=detailed)
        columns.insert(0, {"version": None, "versions": len(earlier)} | together)
    for column in columns:
        column["worse_than"] = [other["version"] for other in columns if _is_worse(column, other)]
    return {
        "service": service,
        "task": task,
        **_figures(versions.values(), detailed=detailed),
        "worse_versions": [column["version"] for column in columns if column["worse_than"]],
        "by_version": columns,
        **({"periods": periods} if detailed else {}),
    }


def _natural(version: str) -> list[str]:
    """A key that sorts 1.9 before 1.10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", version)]


def _outcomes(verdicts: Counter[str]) -> Json:
    verified, unchecked = verdicts["complete"], verdicts["unverified"]
    undelivered = sum(verdicts[name] for name in UNDELIVERED)
    return {
        "runs": verdicts.total(),
        "verified": verified,
        "nothing_to_check": unchecked,
        "undelivered": undelivered,
        "undecided": verdicts.total() - verified - unchecked - undelivered,
    }


def _figures(parts: Iterable[_Runs], *, detailed: bool) -> Json:
    whole = _Runs()
    for part in parts:
        whole.hours += part.hours
        for kind, by_name in part.counts.items():
            whole.counts[kind].update(by_name)
    counts = whole.counts
    figures = _outcomes(counts["verdict"])
    verified, undelivered = figures["verified"], figures["undelivered"]
    # A task that never has anything to check would otherwise be 0% verified from its first failure.
    checkable = 0 if figures["nothing_to_check"] and not verified else verified + undelivered
    figures |= {
        "share_verified": verified / checkable if checkable else None,
        "share_undelivered": undelivered / decided(figures) if decided(figures) else None,
        "first_hour": instant(min(whole.hours) * HOUR),
        "verdicts": {name: counts["verdict"][name] for name in VERDICTS if name in counts["verdict"]},
        "tokens": {kind: counts[kind].total() for kind in ("input", "output")},
        "undelivered_tokens": {kind: sum(counts[kind][name] for name in UNDELIVERED) for kind in ("input", "output")},
    }
    if detailed:
        stuck = sorted((-runs, how, tool) for how in ("hung", "looped") for tool, runs in counts[how].items())
        figures |= {
            "stop_causes": dict(counts["cause"].most_common()),
            "duration": {"median": _percentile(counts["duration"], 0.5), "p95": _percentile(counts["duration"], 0.95)},
            "budget_used": [counts["budget"][str(tenth)] for tenth in range(PAST_DEADLINE + 1)],
            "tools": [{"tool": tool, "how": how, "runs": -runs} for runs, how, tool in stuck],
        }
    return figures


def decided(figures: Json) -> int:
    """How many of the runs in `figures` have either delivered or not."""
    return int(figures["runs"] - figures["undecided"])


def _percentile(buckets: Counter[str], share: float) -> float | None:
    seen = 0
    for bucket in sorted(buckets, key=int):
        seen += buckets[bucket]
        if seen >= share * buckets.total():
            return float(f"{totals.seconds_in(int(bucket)):.3g}")
    return None


def _is_worse(one: Json, other: Json) -> bool:
    """Whether more of one version's runs did not deliver than chance explains, and by enough to matter."""
    if min(decided(one), decided(other)) < FEWEST_RUNS or one["undelivered"] < _FEWEST_UNDELIVERED:
        return False
    share, usual = one["share_undelivered"], other["share_undelivered"]
    matters: bool = share >= min(usual * 1.5, usual + 0.1)
    return matters and _interval(share, decided(one))[0] > _interval(usual, decided(other))[1]


def _interval(share: float, runs: int) -> Sequence[float]:
    """Wilson's confidence interval for a share."""
    middle, spread = share + _Z**2 / (2 * runs), _Z * sqrt(share * (1 - share) / runs + _Z**2 / (4 * runs**2))
    return [bound / (1 + _Z**2 / runs) for bound in (middle - spread, middle + spread)]


def _periods(by_hour: dict[int, Counter[str]], hours: range) -> list[Json]:
    """The outcomes in equal periods of whole hours, which together cover the range."""
    step = -(-len(hours) // _MOST_PERIODS)
    periods = [Counter[str]() for _ in hours[::step]]
    for hour, verdicts in by_hour.items():
        periods[(hour - hours.start) // step].update(verdicts)
    return [
        {"since": instant(hour * HOUR)} | _outcomes(each) for hour, each in zip(hours[::step], periods, strict=True)
    ]
