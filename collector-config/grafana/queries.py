"""The PromQL behind the dashboard.

Every replica reports the same gauges, from its store, but only its own counters and histograms. So a gauge
is reduced with `max` before it is added up, and any number of replicas gives the numbers of one stage.
"""

from collections.abc import Iterable

from otel_deadline_processor.metrics import FLAGGED, TRANSITIONS, UNITS, Metric
from otel_deadline_processor.outputs.report import UNDELIVERED

_FILTERS = ('service=~"$service"', 'task=~"$task"')
_RUNS = 'unit="run"'


def one_of(label: str, values: Iterable[str]) -> str:
    return f'{label}=~"{"|".join(values)}"'


def series(metric: Metric, *matchers: str, suffix: str = "") -> str:
    selected = (*_FILTERS, *matchers) if "task" in metric.labels else matchers
    return metric.prometheus_name + suffix + (f"{{{', '.join(selected)}}}" if selected else "")


def standing(metric: Metric, *matchers: str, by: str = "") -> str:
    """What a gauge from the store counts now."""
    grouping = f" by ({by}) " if by else ""
    return f"sum{grouping}(max by ({', '.join(metric.labels)}) ({series(metric, *matchers)}))"


def counted(selector: str, *, by: str) -> str:
    """How much a counter grew over the dashboard's range.

    `increase` alone would miss the first run of each task, which is what creates its series. So it is used only for
    a series that was reset; any other grew from its value before the range, or from nothing.
    """
    window = f"{selector}[$__range]"
    latest = f"max_over_time({window})"
    before = f"last_over_time({selector}[1h] offset $__range)"
    return f"sum by ({by}) ((increase({window}) and resets({window}) > 0) or ({latest} - {before} >= 0) or {latest})"


def percentile_by_task(share: float, metric: Metric) -> str:
    buckets = counted(series(metric, suffix="_bucket"), by="le, task")
    return f"histogram_quantile({share}, {buckets}) >= 0"  # which drops the NaN of a task that was idle


def verified_in_time() -> str:
    complete = standing(UNITS, _RUNS, 'verdict="complete"')
    late = standing(FLAGGED, _RUNS, 'finding="late"')
    decided = standing(UNITS, _RUNS, one_of("verdict", ("complete", *UNDELIVERED)))
    return f"({complete} - {late}) / ({decided} > 0)"


def share_undelivered() -> str:
    undelivered, decided = (
        standing(UNITS, _RUNS, one_of("verdict", verdicts), by="service, task")
        for verdicts in (UNDELIVERED, ("complete", "unverified", *UNDELIVERED))
    )
    return f"{undelivered} / ({decided} > 0)"


def lost_workers() -> str:
    """The counter has no series before the first loss, so the gauge supplies a zero for a stage that reports."""
    lost = counted(series(TRANSITIONS, 'reason="worker_lost"'), by="unit")
    return f"sum({lost}) or 0 * {standing(UNITS)}"
