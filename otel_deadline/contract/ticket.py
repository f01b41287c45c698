"""The ticket: what another process needs to write for a unit, as one entry that survives any carrier."""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_deadline._guard import log
from otel_deadline._runtime.values import label
from otel_deadline.contract.reading import LATEST

Ticket = dict[str, str]
Carrier = Mapping[str, Any] | None
"""A ticket, or any mapping that one was merged into: headers, an environment, a message."""

NAME = "oteldeadline"
"""Letters only, since proxies drop headers with `_` and shells drop variables with `-`."""

_VERSION = "1"
_LONGEST = 8192
_IDS = re.compile("[0-9a-f]{32} [0-9a-f]{64} [0-9a-f]{32} [0-9a-f]{16}( [0-9a-f]{16})?").fullmatch
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UnitContext(NamedTuple):
    """The run or one handoff. The field names are part of the ticket's format."""

    operation: str
    key: str
    """Keys the operation's digests. It travels in tickets and nowhere else."""
    task: str
    handoff: str | None = None
    deadline: int | None = None
    margin: int = 0
    stall_after: int | None = None
    trace: str = "0" * 32
    span: str = "0" * 16
    """With `trace`, the receipt that created the unit."""

    @property
    def origin(self) -> tuple[int, int] | None:
        trace, span = int(self.trace, 16), int(self.span, 16)
        return (trace, span) if trace and span else None

    def created_by(self, trace: int, span: int) -> "UnitContext":
        return UnitContext._make((*self[:-2], f"{trace:032x}", f"{span:016x}"))

    def ticket(self) -> Ticket:
        fields = {name: value for name, value in zip(self._fields, self, strict=True) if value is not None}
        body = base64.urlsafe_b64encode(_to_json(fields).encode()).rstrip(b"=")
        return {NAME: f"{_VERSION}.{body.decode()}.{zlib.crc32(body):08x}"}

    def __repr__(self) -> str:
        return f"<unit {self.task!r} {self.operation}/{self.handoff or 'run'}>"


class _Unreadable(Exception):
    """Says what is wrong, and quotes nothing of the ticket."""


def read(carrier: Carrier) -> UnitContext | None:
    """A ticket is input from outside, so a missing or damaged one is logged and never raises."""
    try:
        return _parse(_find(getattr(carrier, "ticket", carrier)))
    except Exception as error:
        fault = error if isinstance(error, _Unreadable) else "is damaged"
        log.warning("A ticket %s, so nothing is recorded for the unit that it stood for.", fault)
        return None


def _find(carrier: Carrier) -> str:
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
    if version.isdecimal() and version != _VERSION:
        raise _Unreadable("has a format that this release does not know")
    body, checksum = rest[:_LONGEST].split(".")
    if version != _VERSION or int(checksum, 16) != zlib.crc32(body.encode()):
        raise ValueError
    fields = json.loads(base64.urlsafe_b64decode(body + "==").decode())
    unit = UnitContext(**{name: fields[name] for name in UnitContext._fields if fields.get(name) is not None})
    ids = [unit.operation, unit.key, unit.trace, unit.span, *(() if unit.handoff is None else (unit.handoff,))]
    if not (_IDS(text := " ".join(ids)) and text.count(" ") == len(ids) - 1 and label("task", unit.task) == unit.task):
        raise ValueError
    for time in (unit.deadline, unit.margin, unit.stall_after):
        if not (time is None or (type(time) is int and 0 <= time <= LATEST)):
            raise ValueError
    return unit
