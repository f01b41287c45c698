"""The ticket: what another process needs in order to write receipts for a run or a handoff (a "unit").

It is a dictionary with one entry, whose name and value are safe in JSON, HTTP headers and environment variables.
docs/receipts.md specifies the format. Users store tickets, so every later release must read version 1.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_deadline._guard import log
from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.vocabulary import LABEL_LIMIT

Ticket = dict[str, str]
Carrier = Mapping[str, Any] | None
"""A ticket, or any mapping that one was merged into: headers, an environment, a message."""

NAME = "oteldeadline"
"""The name of the ticket's entry. It has only letters, since proxies drop headers with `_` and shells drop
variables with `-`."""

_VERSION = "1"
_LONGEST = 8192
_IDS = re.compile("[0-9a-f]{32} [0-9a-f]{64} [0-9a-f]{32} [0-9a-f]{16} [0-9a-f]{16}").fullmatch
_to_json, _from_json = json.JSONEncoder().encode, json.JSONDecoder().decode
_NO_TRACE, _NO_SPAN = "0" * 32, "0" * 16


class UnitContext(NamedTuple):
    """What a ticket says about a run or one handoff. The field names are part of the format. Times are nanoseconds."""

    operation: str
    key: str
    """The key of the operation's digests, in hex. It is sent in tickets and never in receipts."""
    task: str
    handoff: str | None = None
    deadline: int | None = None
    margin: int = 0
    stall_after: int | None = None
    trace: str = _NO_TRACE
    span: str = _NO_SPAN
    """`trace` and `span` identify the receipt that created the unit, so that a recipient can link to it."""

    @property
    def origin(self) -> tuple[int, int] | None:
        """The trace ID and span ID of the receipt that created the unit, or None if they are not known."""
        trace, span = int(self.trace, 16), int(self.span, 16)
        return (trace, span) if trace and span else None

    def created_by(self, trace: int, span: int) -> "UnitContext":
        """Return a copy whose origin is the receipt with this `trace` ID and `span` ID."""
        return tuple.__new__(UnitContext, (*self[:-2], f"{trace:032x}", f"{span:016x}"))

    def ticket(self) -> Ticket:
        """Write the unit as a ticket."""
        operation, key, task, handoff, deadline, margin, stall_after, trace, span = self
        # Each queued task has a ticket, and this is three times as fast as encoding a dict. Only `task` needs escaping.
        text = f'{{"operation":"{operation}","key":"{key}","task":{_to_json(task)},'
        text += "" if handoff is None else f'"handoff":"{handoff}",'
        text += "" if deadline is None else f'"deadline":{deadline},'
        text += f'"margin":{margin},'
        text += "" if stall_after is None else f'"stall_after":{stall_after},'
        text += f'"trace":"{trace}","span":"{span}"}}'
        body = base64.urlsafe_b64encode(text.encode()).rstrip(b"=")
        return {NAME: f"{_VERSION}.{body.decode()}.{zlib.crc32(body):08x}"}

    def __repr__(self) -> str:
        return f"<unit {self.task!r} {self.operation}/{self.handoff or 'run'}>"


class _Unreadable(Exception):
    """Its message says what is wrong with a ticket. It is logged, so it must not quote the ticket."""


def read(carrier: Carrier) -> UnitContext | None:
    """Return the unit that a ticket stands for.

    A ticket comes from outside, so this never raises. For a missing or damaged one it logs a warning and returns None.

    Args:
        carrier: A ticket, a mapping that one was merged into, or an object with a `ticket` attribute.
    """
    try:
        return _parse(_find(getattr(carrier, "ticket", carrier)))
    except Exception as error:
        fault = error if isinstance(error, _Unreadable) else "is damaged"
        log.warning("A ticket %s, so nothing is recorded for the unit that it stood for.", fault)
        return None


def _find(carrier: Carrier) -> str:
    if type(carrier) is dict and type(text := carrier.get(NAME)) is str:
        return text.strip()
    if isinstance(carrier, str | bytes):
        raise _Unreadable("is text, where the dictionary was expected")
    if carrier is not None:
        # Environments and headers change the case of names, and some brokers give bytes.
        for name, value in [(NAME, carrier[NAME])] if NAME in carrier else carrier.items():
            if isinstance(name, str | bytes) and name.lower() in (NAME, NAME.encode()):
                return (value.decode() if isinstance(value, bytes) else str(value)).strip()
    raise _Unreadable("is missing")


def _parse(text: str) -> UnitContext:
    version, _, rest = text.partition(".")
    if version != _VERSION:
        raise _Unreadable("has a format that this release does not know") if version.isdecimal() else ValueError
    body, checksum = rest[:_LONGEST].encode().split(b".")
    if int(checksum, 16) != zlib.crc32(body):
        raise ValueError
    fields = _from_json(base64.urlsafe_b64decode(body + b"==").decode())
    operation, key, task, handoff, deadline, margin, stall_after, trace, span = map(fields.get, UnitContext._fields)
    margin = 0 if margin is None else margin
    trace, span = _NO_TRACE if trace is None else trace, _NO_SPAN if span is None else span
    if not (
        _IDS(" ".join((operation, key, trace, span, _NO_SPAN if handoff is None else handoff))) and _is_label(task)
    ):
        raise ValueError
    for time in (deadline, margin, stall_after):
        if not (time is None or (type(time) is int and 0 <= time <= LATEST)):
            raise ValueError
    return UnitContext(operation, key, task, handoff, deadline, margin, stall_after, trace, span)


def _is_label(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= LABEL_LIMIT and text.encode(errors="replace").decode() == text
