"""From what a programmer passes to what a receipt may hold. A mistake raises and names the argument."""

import operator
import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, SupportsFloat
from uuid import UUID

from otel_deadline._guard import warn_once
from otel_deadline.contract.reading import LATEST, LONGEST
from otel_deadline.contract.vocabulary import LABEL_LIMIT, SECOND
from otel_deadline.loops import drafts

Duration = float | timedelta
Attributes = drafts.Attributes
Ref = str | int | UUID | None
RefOption = Ref | Callable[[Mapping[str, Any]], Ref]
"""A receipt's attributes, without their prefix. Those that are None are left out."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def amount(name: str, value: object, kind: str = "a number") -> float:
    if type(value) not in (int, float) and (isinstance(value, bool) or not isinstance(value, SupportsFloat)):
        raise TypeError(f"{name} must be {kind}, not {type(value).__name__}")
    number: float = value  # type: ignore[assignment]
    if not number >= 0:
        raise ValueError(f"{name} must not be negative or NaN, and is {number}")
    return float(min(number, 2**63))


def duration(name: str, value: Duration | None) -> int | None:
    """Return nanoseconds. Infinity becomes the longest duration that a receipt can state."""
    if value is None:
        return None
    if type(value) is int and value >= 0:
        return length if (length := value * SECOND) < LONGEST else LONGEST
    given = value.total_seconds() if isinstance(value, timedelta) else value
    return min(round(amount(name, given, "seconds or a timedelta") * SECOND), LONGEST)


def instant(name: str, value: datetime | None) -> int | None:
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(value).__name__}")
    if value.utcoffset() is None:
        raise ValueError(f"{name} must have a time zone")
    return min(max((value - _EPOCH) // _MICROSECOND * 1000, 0), LATEST)


def due(name: str, value: datetime | Duration | None, now: int) -> int | None:
    """An instant, given as itself or as the time from now."""
    return instant(name, value) if isinstance(value, datetime) else after(now, duration(name, value))


def after(start: int, length: int | None) -> int | None:
    return None if length is None or length == LONGEST else start + length


def earliest(one: int | None, other: int | None) -> int | None:
    return one if other is None or (one is not None and one < other) else other


def count(name: str, value: int | None) -> int | None:
    if value is None:
        return None
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}") from None
    if number < 0:
        raise ValueError(f"{name} must not be negative, and is {number}")
    return min(int(number), 2**63 - 1)


def choice(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, and is {value!r}")
    return value if type(value) is str else label(name, value) or ""


def label(name: str, value: object) -> str | None:
    """Labels are often computed, so a long or oddly encoded one is cut to fit.

    Other objects are refused: their text, an exception's or a path's, must not leave the process.
    """
    if value is None:
        return None
    if type(value) is str and value.isascii():
        return value[:LABEL_LIMIT] or None
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if not isinstance(value, str | int):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    return str(value)[:LABEL_LIMIT].encode(errors="replace").decode() or None


def ref(value: object) -> str | None:
    """An application's own ID, as a label."""
    return None if value is None else label("ref", str(value) if isinstance(value, UUID) else value)


def ref_of_call(option: RefOption, call: Mapping[str, Any]) -> str | None:
    """The ref that an adapter's option gives for a call. A function that fails costs the ref, and never the call.

    Args:
        option: What the user gave as `ref=`: a value, or a function of the call.
        call: The call's arguments, by name.
    """
    if not callable(option):
        return ref(option)
    try:
        return ref(option(call))
    except Exception as error:
        warn_once(f"The function given as ref= ended in {type(error).__name__}, so that run has no ref.")
        return None


def to_datetime(at: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at // 1000)


def seconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / SECOND


@lru_cache(maxsize=64)  # A deadline is written several times, and handoffs share their parent's.
def rfc3339(at: int | None) -> str | None:
    """To the microsecond, which every language's parser reads."""
    return None if at is None else f"{_to_the_second(at // SECOND)}.{at % SECOND // 1000:06}Z"


@lru_cache(maxsize=64)
def _to_the_second(unix: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix))
