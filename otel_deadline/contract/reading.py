"""From a span's attributes to a receipt: the one place where evidence is validated, whatever carried it.

A message names the attribute and the cause but never a value, since it travels to logs and to other people's clients.
"""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Final

from otel_deadline.contract.receipt import Deployment, Receipt
from otel_deadline.contract.vocabulary import (
    ATTRIBUTES,
    EVENTS,
    IDENTITY,
    LABEL_LIMIT,
    PREFIX,
    SECOND,
    STAGE_EVENTS,
    Event,
    Kind,
)

LATEST: Final = 2**62 - 1
"""Instants are clamped to this, in the year 2116."""

LONGEST: Final = 2**60
"""Durations are clamped to this, 36 years, so that an instant and four of them still fit in 63 bits."""

UNKNOWN_EVENT: Final = "unknown"
"""Stands for an event of a newer writer. Its receipt has no facts, and only keeps a gap out of the sequence.

The real name is not kept, since a later release that knew it would expect the facts too.
"""

UNKNOWN_CHOICE: Final = "other"
"""Stands for a value that a newer writer has added to a choice, such as a new kind of wait."""

RESOURCE_KEYS: Final = (
    "service.name",
    "service.version",
    "deployment.environment.name",
    "deployment.environment",
    "service.instance.id",
)
"""The attributes of a resource that `read_resource` uses."""

_OPENINGS = frozenset(("started", "delegated", "accepted"))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ONE_SECOND = timedelta(seconds=1)
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d):([0-5]\d|60)(?:\.(\d+))?(Z|[+-]\d\d:?\d\d)", re.A | re.I)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EVENTS = EVENTS | STAGE_EVENTS | {UNKNOWN_EVENT: Event("anyone")}
_REQUIRED = {name: event.required for name, event in _EVENTS.items()}
_KNOWN = {
    name: frozenset((*IDENTITY, *event.required, *event.optional, "handoff.id")) for name, event in _EVENTS.items()
}
_NUMBERS = (int, float)
_new_tuple = tuple.__new__


class MalformedReceipt(ValueError):
    """The span claims to be a receipt, and breaks the contract."""


def read_receipt(
    event: str, time: int, attributes: Mapping[str, object], deployment: Deployment | None = None
) -> tuple[str, Receipt]:
    """Return the operation's ID and the receipt.

    `time` is the span's start. The event and the attributes' names come without their prefix. Raises
    `MalformedReceipt` if the event is neither in the vocabulary nor `UNKNOWN_EVENT`, or an attribute is missing or bad.
    """
    if event not in _EVENTS:
        raise MalformedReceipt("the span's name is not a known event")
    known = _KNOWN[event]
    values = {
        name: value
        for name, sent in attributes.items()
        if name in known and (value := read_attribute(name, sent)) is not None
    }
    return assemble(event, time, values, deployment=deployment)


def read_attribute(name: str, value: object) -> Any:
    """Return a known attribute's value as the judge reads it, or None if it is absent. Raises `MalformedReceipt`."""
    if value is None:
        return None
    kind, _, choices = ATTRIBUTES[name]
    try:
        value = _READERS[kind](value)
    except ValueError as error:
        raise MalformedReceipt(f"{PREFIX}{name} {error}") from None
    if choices and value not in choices:
        return None if name == "stop.cause" else UNKNOWN_CHOICE  # A stop with no cause has a verdict of its own.
    return value


def assemble(
    event: str,
    time: int,
    values: dict[str, Any],
    service: str = "",
    context: bytes = b"",
    arrived: int | None = None,
    deployment: Deployment | None = None,
) -> tuple[str, Receipt]:
    """Return the operation's ID and a receipt, from `values` that `read_attribute` gave.

    `values` is changed, and becomes the receipt's facts. The other arguments are fields of `Receipt`. Raises
    `MalformedReceipt` if a required value is missing.
    """
    try:
        operation, execution, sequence = values.pop("operation.id"), values.pop("execution.id"), values.pop("sequence")
        for name in _REQUIRED[event]:
            values[name]
    except KeyError as missing:
        raise MalformedReceipt(f"{PREFIX}{missing.args[0]} is missing from {PREFIX}{event}") from None
    if not 0 <= time <= LATEST:
        if time < 0:
            raise MalformedReceipt("the span's start time is negative")
        time = LATEST
    handoff = values.pop("handoff.id", None)
    if not _KNOWN[event].issuperset(values):
        for name in values.keys() - _KNOWN[event]:
            del values[name]
    if event not in _OPENINGS:
        deployment = None
    fields = (time, execution, sequence, event, handoff, values, service, context, arrived, True, deployment)
    return operation, _new_tuple(Receipt, fields)  # Calling `Receipt` would add a tenth to the decoding time.


def read_service(name: object) -> str:
    """Return a resource's `service.name` or the like, cut to size. It is never refused, as other telemetry has it."""
    return storable(name[:LABEL_LIMIT]) if isinstance(name, str) else ""


def read_resource(attributes: Mapping[str, object]) -> tuple[str, Deployment | None]:
    """Return a resource's service name and, if it says anything about that, its deployment."""
    service, version, environment, older_name, instance = (read_service(attributes.get(key)) for key in RESOURCE_KEYS)
    deployment = Deployment(version, environment or older_name, instance)
    return service, deployment if any(deployment) else None


def read_instant(value: object) -> int:
    """Return an RFC 3339 instant as Unix nanoseconds, of which `datetime` alone would lose the last three digits."""
    if isinstance(value, str) and (match := _RFC_3339.fullmatch(value)):
        minute, second, fraction, offset = match.groups("")
        try:
            seconds = _start_of(minute, offset) + int(second)
        except ValueError:
            pass
        else:
            instant = seconds * SECOND + int(fraction[:9].ljust(9, "0"))
            return 0 if instant < 0 else LATEST if instant > LATEST else instant
    raise ValueError("must be an RFC 3339 instant with an offset, such as 2026-01-31T12:00:00Z")


@lru_cache(1024)
def _start_of(minute: str, offset: str) -> int:
    return (datetime.fromisoformat(minute + offset.upper()) - _EPOCH) // _ONE_SECOND


def storable(text: str) -> str:
    """Replace the characters that a database cannot hold: lone surrogates, and NUL in PostgreSQL."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def _hex(digits: int) -> Callable[[object], str]:
    matches = re.compile(f"[0-9a-fA-F]{{{digits}}}").fullmatch

    def read(value: object) -> str:
        if isinstance(value, str) and matches(value):
            return value.lower()
        raise ValueError(f"must be a string of {digits} hex digits")

    return read


def _count(value: object) -> int:
    if isinstance(value, _NUMBERS) and not isinstance(value, bool) and 0 <= value < 2**63 and value == int(value):
        return int(value)
    raise ValueError("must be a whole number, not negative")


def _seconds(value: object) -> int:
    if isinstance(value, _NUMBERS) and not isinstance(value, bool) and value >= 0:
        return round(min(value * SECOND, LONGEST))
    raise ValueError("must be a number of seconds, not negative")


def _flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise ValueError("must be a boolean")


def _string(value: object) -> str:
    if isinstance(value, str):
        return value
    raise ValueError("must be a string")


def _label(value: object) -> str | None:
    if isinstance(value, str) and len(value) <= LABEL_LIMIT:
        return storable(value) or None
    raise ValueError(f"must be a string of at most {LABEL_LIMIT} characters")


_READERS: Final[dict[Kind, Callable[[object], object]]] = {
    "id32": _hex(32),
    "id16": _hex(16),
    "count": _count,
    "flag": _flag,
    "instant": read_instant,
    "seconds": _seconds,
    "label": _label,
    "digest": _label,
    "choice": _string,
}
