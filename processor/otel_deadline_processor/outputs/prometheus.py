"""A snapshot of the metrics, for a scrape."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_deadline_processor.recorder import Distribution, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FAMILIES = {"gauge": GaugeMetricFamily, "counter": CounterMetricFamily, "histogram": HistogramMetricFamily}


class _Families(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        for metric, points in self._snapshot.items():
            family = _FAMILIES[metric.kind](metric.prometheus_name, metric.description, labels=metric.labels)
            # Spelled as a Collector spells them: "1", not "1.0".
            bounds = [*(f"{bound:g}" for bound in metric.bounds), "+Inf"]
            for labels, value in points.items():
                if isinstance(value, Distribution):
                    family.add_metric(labels, list(zip(bounds, accumulate(value.buckets), strict=True)), value.total)
                else:
                    family.add_metric(labels, value)
            yield family


def exposition(snapshot: Snapshot) -> bytes:
    """`snapshot` in Prometheus's text format."""
    return generate_latest(_Families(snapshot))
