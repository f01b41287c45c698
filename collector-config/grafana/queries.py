"""The PromQL behind the dashboard.

Every replica reports the same gauges, from its store, but only its own counters and histograms. So a gauge
is reduced with `max` before it is added up, and any number of replicas gives the numbers of one stage.
"""

from collections.abc import Iterable

from otel_deadline_processor.metrics import FLAGGED, UNITS, Metric

_FILTERS = ('service=~"$service"', 'task=~"$task"')
_RUNS = 'unit="run"'
_FELL_SHORT = ("failed", "false_complete", "deadline_exceeded", "orphaned", "stalled", "bounded_stop")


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
    decided = standing(UNITS, _RUNS, one_of("verdict", ("complete", *_FELL_SHORT)))
    return f"({complete} - {late}) / ({decided} > 0)"
