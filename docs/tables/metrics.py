"""The metrics."""

from collections.abc import Iterator

from otel_deadline_processor.metrics import METRICS, UNIT_LABELS


def _items(about_units: bool) -> Iterator[str]:
    for metric in METRICS:
        if (metric.labels[:3] == UNIT_LABELS) == about_units:
            labels = " and ".join(f"`{label}`" for label in metric.labels if label not in UNIT_LABELS)
            kind = f"{metric.kind}, by {labels}" if labels else metric.kind
            yield f"- `{metric.prometheus_name}` ({kind}): {metric.description}.\n"


def of_units() -> str:
    return "".join(_items(about_units=True))


def of_the_stage() -> str:
    return "".join(_items(about_units=False))
