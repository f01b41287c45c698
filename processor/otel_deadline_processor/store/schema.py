"""The tables. Whatever belongs to an operation is keyed by it; the rest are sums and the stage's own clock."""

from typing import Final, Literal, NamedTuple

FORMAT: Final = 1

Type = Literal["integer", "text", "bytes"]


class Table(NamedTuple):
    name: str
    holds: str
    columns: dict[str, Type]
    key: tuple[str, ...]
    indexes: tuple[str, ...] = ()
    queue: bool = False
    """Its rows also have a `number`, given in the order of insertion."""

    @property
    def split_by(self) -> str | None:
        """The column of its key that ends as the operation's ID does."""
        return next((column for column in self.key if column in ("operation", "shard")), None)


META: Final = Table(
    "meta",
    "The format version, the horizon, the retention watermark and the shard",
    {"name": "text", "value": "integer"},
    ("name",),
)
INBOX: Final = Table(
    "inbox",
    "Receipts that are acknowledged and not yet judged, by the last digit of their operation's ID",
    {"shard": "text", "arrived": "integer", "body": "bytes"},
    ("number", "shard"),
    queue=True,
)
OPERATIONS: Final = Table(
    "operations",
    "When each operation is next due, and what was last published about it",
    {
        "operation": "text",
        "born": "integer",
        "parts": "integer",
        "due": "integer",
        "settled": "integer",
        "state": "bytes",
    },
    ("operation",),
    ("(due) WHERE due IS NOT NULL", "(settled) WHERE settled IS NOT NULL"),
)
RECEIPTS: Final = Table(
    "receipts",
    "Each operation's receipts, several to a row",
    {"born": "integer", "operation": "text", "part": "integer", "body": "bytes"},
    ("born", "operation", "part"),
)
UNITS: Final = Table(
    "units",
    "Each unit's present verdict",
    {
        "began": "integer",
        "operation": "text",
        "handoff": "text",
        "parent": "text",
        "service": "text",
        "task": "text",
        "verdict": "text",
        "reason": "text",
        "findings": "text",
        "deadline": "integer",
        "current_until": "integer",
    },
    ("began", "operation", "handoff"),
    ("(verdict, began, operation, handoff, current_until, service, task, findings)",),
)
TRANSITIONS: Final = Table(
    "transitions",
    "What was believed, and when",
    {
        "born": "integer",
        "operation": "text",
        "number": "integer",
        "handoff": "text",
        "at": "integer",
        "verdict": "text",
        "reason": "text",
        "findings": "text",
    },
    ("born", "operation", "number"),
)
OUTBOX: Final = Table(
    "outbox",
    "Verdict spans that are not yet delivered",
    {"operation": "text", "leased_until": "integer", "body": "bytes"},
    ("number", "operation"),
    queue=True,
)
GAUGES: Final = Table(
    "tallies",
    "The gauges: a count for each label set and verdict or finding",
    {"service": "text", "task": "text", "unit": "text", "name": "text", "total": "integer", "touched": "integer"},
    ("service", "task", "unit", "name"),
)
OBSERVATIONS: Final = Table(
    "observations",
    "Histograms by task and week, from which terms are learned",
    {
        "task": "text",
        "term": "text",
        "week": "integer",
        "bucket": "integer",
        "ended": "integer",
        "cut_off": "integer",
        "since": "integer",
    },
    ("task", "term", "week", "bucket"),
)
PROBES: Final = Table(
    "pulses",
    "The stage's own pulses, on their way through the Collector",
    {"sent": "integer", "returned": "integer"},
    ("sent",),
)

TABLES: Final = (META, INBOX, OPERATIONS, RECEIPTS, UNITS, TRANSITIONS, OUTBOX, GAUGES, OBSERVATIONS, PROBES)
