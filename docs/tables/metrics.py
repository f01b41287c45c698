"""The metrics."""

from collections.abc import Iterator

from otel_deadline_processor.metrics import METRICS, UNIT_LABELS


def _rows(about_units: bool) -> Iterator[tuple[str, ...]]:
    yield "Metric", "Kind", "Further labels" if about_units else "Labels", "Meaning"
    for metric in METRICS:
        if (metric.labels[:3] == UNIT_LABELS) == about_units:
            labels = ", ".join(f"`{label}`" for label in metric.labels if label not in UNIT_LABELS)
            yield f"`{metric.prometheus_name}`", metric.kind, labels, metric.description


def of_units() -> Iterator[tuple[str, ...]]:
    return _rows(about_units=True)


def of_the_stage() -> Iterator[tuple[str, ...]]:
    return _rows(about_units=False)
