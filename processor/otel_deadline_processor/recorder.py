"""This process's counters and histograms.

A sweep gathers its `Measurements`, and the `Recorder` adds them up once the sweep has committed. Both the scrape and
the OTLP push are made from one `Snapshot`, by `prometheus_client` and the stock OTLP exporter.

The adding up is not left to the metrics SDK, because that cannot forget a series: tasks that come and go would use
memory, and be exported, for as long as the stage runs. It would also take many times as long, as
benchmarks/recording.py shows.
"""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container
from math import inf
from typing import NamedTuple

from otel_deadline_processor.metrics import UNIT_LABELS, ZEROS, Metric

Series = tuple[Metric, tuple[str, ...]]


class Distribution(NamedTuple):
    buckets: tuple[int, ...]
    """Not cumulative; the last is for values above every bound."""
    total: float
    least: float
    most: float


Snapshot = dict[Metric, dict[tuple[str, ...], float | Distribution]]


class Measurements:
    """What one transaction measured."""

    def __init__(self) -> None:
        self.counts: defaultdict[Series, int] = defaultdict(int)
        self.samples: defaultdict[Series, list[float]] = defaultdict(list)


class Recorder:
    """The totals since the process started. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[Series, int] = dict.fromkeys(ZEROS, 0)
        self._distributions: dict[Series, Distribution] = {}

    def count(self, metric: Metric, *labels: str, by: int = 1) -> None:
        """Add `by` to the counter `metric` with these `labels`."""
        with self._lock:
            self._counts[metric, labels] = self._counts.get((metric, labels), 0) + by

    def record(self, measured: Measurements) -> None:
        """Add what a committed transaction `measured`."""
        for (metric, labels), amount in measured.counts.items():
            self.count(metric, *labels, by=amount)
        with self._lock:
            for series, values in measured.samples.items():
                bounds = series[0].bounds
                before = self._distributions.get(series) or Distribution((0,) * (len(bounds) + 1), 0, inf, -inf)
                buckets = list(before.buckets)
                for value in values:
                    buckets[bisect_left(bounds, value)] += 1
                self._distributions[series] = Distribution(
                    tuple(buckets), before.total + sum(values), min(before.least, *values), max(before.most, *values)
                )

    def keep_only(self, label_sets: Container[tuple[str, ...]]) -> None:
        """Forget the series of every service and task that is not in `label_sets`."""
        with self._lock:
            for kept in (self._counts, self._distributions):
                for metric, labels in list(kept):
                    if metric.labels[:3] == UNIT_LABELS and labels[:2] not in label_sets:
                        del kept[metric, labels]

    def snapshot(self) -> Snapshot:
        with self._lock:
            everything: dict[Series, float | Distribution] = {**self._counts, **self._distributions}
        snapshot: Snapshot = {}
        for (metric, labels), value in everything.items():
            snapshot.setdefault(metric, {})[labels] = value
        return snapshot
