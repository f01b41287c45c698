"""A snapshot of the metrics, for the OTLP exporter."""

from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Gauge,
    Histogram,
    HistogramDataPoint,
    Metric,
    MetricsData,
    NumberDataPoint,
    ResourceMetrics,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.resources import Resource

from otel_deadline_processor.outputs.spans import STAGE_SCOPE
from otel_deadline_processor.recorder import Distribution, Snapshot


def metrics_data(snapshot: Snapshot, resource: Resource, *, since: int, now: int) -> MetricsData:
    """`snapshot` as of `now`, with counters and histograms that are cumulative from `since`."""
    converted = []
    for metric, points in snapshot.items():
        numbers, histograms = [], []
        for labels, value in points.items():
            attributes = dict(zip(metric.labels, labels, strict=True))
            if isinstance(value, Distribution):
                buckets, total, low, high = value
                point = HistogramDataPoint(
                    attributes, since, now, sum(buckets), total, buckets, metric.bounds, low, high
                )
                histograms.append(point)
            else:
                numbers.append(NumberDataPoint(attributes, since, now, value))
        data: Gauge | Sum | Histogram = Gauge(numbers)
        if metric.kind == "counter":
            data = Sum(numbers, AggregationTemporality.CUMULATIVE, is_monotonic=True)
        elif metric.kind == "histogram":
            data = Histogram(histograms, AggregationTemporality.CUMULATIVE)
        if points:
            converted.append(Metric(metric.name, metric.description, metric.unit, data))
    return MetricsData([ResourceMetrics(resource, [ScopeMetrics(STAGE_SCOPE, converted, "")], "")])
