"""The little that the mapping needs to know of a span, and ways to read values whose shape is not promised."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_REDACTIONS = ("__REDACTED__", "[REDACTED]")  # Of OpenInference and of Strands.
_NUMBERS, _LISTS = (int, float), (list, tuple)
_may_be_json = re.compile(r'[ \t\n\r]*+([-\d"{\[]|true|false|null|NaN|Infinity)').match
"""Plain text is turned away with this, since an error from the JSON parser costs far more."""
_decode = json.JSONDecoder().raw_decode
"""For a short text, half of `json.loads` is spent before it gets here."""


class Missing(Enum):
    """Stands where content would. Two calls that both lack content are not thereby the same call."""

    ABSENT = "absent"
    REDACTED = "redacted"


class SpanView(NamedTuple):
    """A live or finished span."""

    name: str
    scope: str
    """The name of the instrumentation scope."""
    attributes: Mapping[str, object]
    """As plain Python values. Messages may be JSON text, or lists and dicts."""
    events: Sequence[tuple[str, Mapping[str, object]]] = ()
    """The name and attributes of each event, oldest first."""
    failed: bool = False
    """Whether the status is ERROR."""
    status: str = ""
    """The status's description. It is only compared with the words that frameworks use for their limits."""
    ended: bool = True

    def text(self, *keys: str) -> str:
        """The first of these attributes that holds text, or the empty string."""
        attributes = self.attributes
        for key in keys:
            if key in attributes and isinstance(value := attributes[key], str) and value:
                return value
        return ""

    def number(self, *keys: str) -> int | None:
        """The first of these attributes that holds a whole number, not below zero."""
        attributes = self.attributes
        for key in keys:
            if key not in attributes:
                continue
            if isinstance(value := attributes[key], _NUMBERS) and not isinstance(value, bool) and 0 <= value < 2**63:
                return int(value)
        return None

    def in_event(self, name: str, key: str) -> object:
        """An attribute of the last event of this name that has it, or None."""
        for event, found in reversed(self.events):
            if event == name and key in found:
                return found[key]
        return None


def view_of(span: "ReadableSpan") -> SpanView:
    """A view of a span of the OpenTelemetry SDK, open or ended. Raises nothing."""
    scope, status, events = span.instrumentation_scope, span.status, span.events
    return SpanView(
        span.name,
        scope.name if scope else "",
        _plain(span.attributes),
        [(event.name, _plain(event.attributes)) for event in events] if events else [],
        not status.is_ok,
        status.description or "",
        span.end_time is not None,
    )


def _plain(attributes: Any) -> Mapping[str, object]:
    """A shallow copy. Looking up an absent key is ten times slower in the SDK's own mapping than in a dict."""
    return {} if attributes is None else attributes.copy() if hasattr(attributes, "copy") else attributes


def parsed(value: object) -> object:
    """The value that JSON text stands for. Anything else is returned as it is."""
    if isinstance(value, str) and (found := _may_be_json(value)):
        try:
            data, end = _decode(value, found.start(1))
        except (ValueError, RecursionError):
            return value
        if end == len(value) or value[end:].isspace():
            return data
    return value


def items(value: object) -> Sequence[object]:
    """The members of a list, which may be JSON text. Anything else has none."""
    value = parsed(value)
    return value if isinstance(value, _LISTS) else ()


def content(*candidates: object) -> object:
    """The first candidate that is not None, parsed so that the order of JSON keys does not matter, or `Missing`."""
    for value in candidates:
        if value is not None:
            return Missing.REDACTED if value in _REDACTIONS else parsed(value)
    return Missing.ABSENT
