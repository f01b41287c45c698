"""A receipt on its way out, and the span that it becomes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, TraceFlags

from otel_deadline.contract.vocabulary import HEARTBEAT, PREFIX, SCOPE

RESOURCE_ATTRIBUTES = (
    "service.name",
    "service.namespace",
    "service.version",
    "service.instance.id",
    "deployment.environment",
    "deployment.environment.name",
)
"""All of a resource that leaves with a receipt. The rest may hold paths and command lines."""

_SCOPE = InstrumentationScope(SCOPE)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class Record(NamedTuple):
    event: str
    time: int
    """Unix nanoseconds."""
    trace_id: int
    span_id: int
    parent_id: int
    """0 for none."""
    link: tuple[int, int] | None
    """A trace ID and a span ID."""
    attributes: dict[str, str | int | float | bool]
    """Wire values, identity included, by their names without the prefix."""


class RoutineProgress(Record):
    """Progress that only says that a healthy run is still moving. It is spooled at once, but can wait to be sent."""

    replace: Callable[[Record], bool] | None = None
    """Set once it is on disk. Spools a later report of the same identity in its place, or returns False if too late."""


def shareable(attributes: Mapping[str, object]) -> dict[str, str]:
    return {name: encodable(str(attributes[name])) for name in RESOURCE_ATTRIBUTES if name in attributes}


def encodable(text: str) -> str:
    """Protobuf refuses a lone surrogate, which Python makes of bytes that it cannot decode."""
    return text.encode(errors="replace").decode()


def span_name(event: str) -> str:
    return event if event == HEARTBEAT else PREFIX + event


def to_span(record: Record, resource: Resource) -> ReadableSpan:
    event, time, trace_id, span_id, parent_id, link, attributes = record
    return ReadableSpan(
        name=span_name(event),
        context=SpanContext(trace_id, span_id, False, _SAMPLED),
        parent=SpanContext(trace_id, parent_id, False, _SAMPLED) if parent_id else None,
        resource=resource,
        attributes={PREFIX + name: value for name, value in attributes.items()},
        links=[Link(SpanContext(*link, True, _SAMPLED))] if link else (),
        start_time=time,
        end_time=time,
        instrumentation_scope=_SCOPE,
    )
