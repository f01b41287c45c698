"""What a request yields, and the limits on what it may hold."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline_processor.answers import Answers
from otel_deadline_processor.from_spans.notes import Notes

MAX_RECEIPTS: Final = 250_000
"""In one request; resources and scopes have the same limit. Real receipts reach the limit on size first."""

MAX_ATTRIBUTES: Final = 256
"""On one receipt or its resource: twice what an OpenTelemetry SDK allows a span by default."""

MAX_READINGS: Final = 4 * MAX_RECEIPTS
"""Attributes in one request that are not in the cache. Reading these is most of the time that decoding takes."""

MAX_FIELDS: Final = 8_000_000
"""In one request. Only a body of over 16 MB is counted, and real ones have fewer at 64 MiB."""


class BadRequest(ValueError):
    """The body as a whole cannot be read, and sending it again would not help."""


class NotJson(BadRequest):
    """A fault of syntax, as opposed to JSON of the wrong shape."""

    def __init__(self, cause: str, offset: int) -> None:
        super().__init__(cause, offset)
        self.cause = f"not valid JSON: {cause}"
        self.offset = offset
        """Of the byte at fault, or the body's length if it is cut short."""

    def __str__(self) -> str:
        return f"{self.cause} (byte {self.offset})"


def limit_fields(body: bytes, marks: bytes) -> None:
    """Refuse a flood of empty items before a parser spends thirty times their size on them.

    Each item takes two bytes or more, one of them among `marks`. Text holds such bytes too, so the count errs high.
    """
    if len(body) > 2 * MAX_FIELDS and len(body) - len(body.translate(None, marks)) > MAX_FIELDS:
        raise BadRequest(f"the request holds more than {MAX_FIELDS:,} fields; send smaller batches")


class Heartbeat(NamedTuple):
    time: int
    """By its sender's clock."""
    worker: str
    exited: bool = False
    trusted: bool = True


@dataclass(slots=True)
class Batch:
    receipts: dict[str, list[Receipt]] = field(default_factory=dict)
    """By operation ID, as they came: not sorted, and with any duplicates."""
    refused: Counter[str] = field(default_factory=Counter)
    """Malformed receipts by cause. Causes come from a fixed set and hold nothing that the sender wrote."""
    skipped: int = 0
    """Spans that are not receipts."""
    unknown: int = 0
    """How many of the receipts are of an event that this stage does not know."""
    probes: list[int] = field(default_factory=list)
    """The start times of the stage's own probes."""
    pinned: dict[str, dict[str | None, dict[str, Any]]] = field(default_factory=dict)
    """The terms that an export carries, by operation and handoff. Always empty for a request from the network."""
    answers: dict[str, Answers] = field(default_factory=dict)
    """Likewise, what the stage told the judge about each operation's workers and queues."""
    heartbeats: list[Heartbeat] = field(default_factory=list)
    notes: Notes = field(default_factory=dict)
    """On the agent spans, if they were asked for."""
    address: str = ""
    """The host that the request came from."""
    through_collector: bool = False
