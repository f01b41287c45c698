"""The tables of the present format.

Put a new column last in its table and a new index last in its list: `migrations` then adds them to older stores.
"""

from typing import Final, Literal, NamedTuple

FORMAT: Final = 2

Type = Literal["integer", "text", "bytes"]


class Table(NamedTuple):
    name: str
    holds: str
    columns: dict[str, Type]
    key: tuple[str, ...]
    indexes: tuple[str, ...] = ()
    queue: bool = False
    """Its rows also have a `number`, given in the order of insertion."""


META: Final = Table(
    "meta",
    "The format version, the watermark, and how far retention has got",
    {"name": "text", "value": "integer"},
    ("name",),
)
INBOX: Final = Table(
    "inbox",
    "Receipts that are acknowledged and not yet judged, by the last digit of their operation's ID",
    {"digit": "text", "arrived": "integer", "body": "bytes"},
    ("number", "digit"),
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
JOURNAL: Final = Table(
    "journal",
    "Progress that changed no verdict, in the order of arrival, until its operation is next looked at",
    {"sweep": "integer", "operation": "text", "previous": "integer", "body": "bytes"},
    ("sweep", "operation"),
)
JOURNAL_INDEX: Final = Table(
    "journal_index",
    "Where each operation's rows in `journal` are, and which receipt may follow them",
    {"bucket": "integer", "entries": "bytes"},
    ("number", "bucket"),
    queue=True,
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
        "unrouted_since": "integer",
        "ref": "text",
        "worker_service": "text",
        "version": "text",
        "environment": "text",
        "instance": "text",
        "resolved_at": "integer",
    },
    ("began", "operation", "handoff"),
    (
        "(verdict, began, operation, handoff, current_until, service, task, findings, worker_service)",
        "(verdict, began, operation, handoff, current_until, service, task, findings, worker_service) "
        "WHERE findings <> ''",
    ),
)
ALARMING: Final = (
    "verdict IN ('failed', 'false_complete', 'deadline_exceeded', 'orphaned', 'stalled', 'waiting_unrouted', "
    "'timeout_risk')"
)
"""The transitions that are indexed by verdict. A query must repeat this condition to use the index."""
TRANSITIONS: Final = Table(
    "transitions",
    "Each change of a unit's verdict, and its time",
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
    (f"(verdict, at) WHERE {ALARMING}", "(at) WHERE findings <> ''"),
)
OUTBOX: Final = Table(
    "outbox",
    "Verdict spans that are not yet delivered",
    {"operation": "text", "leased_until": "integer", "body": "bytes"},
    ("number", "operation"),
    queue=True,
)
GAUGES: Final = Table(
    "gauges",
    "The gauges: a count for each label set and verdict or finding",
    {"service": "text", "task": "text", "unit": "text", "name": "text", "total": "integer", "touched": "integer"},
    ("service", "task", "unit", "name"),
)
OBSERVATIONS: Final = Table(
    "observations",
    "Histograms by task, service and week, from which terms are learned",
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
    "probes",
    "The stage's own probes, on their way through the Collector",
    {"sent": "integer", "returned": "integer"},
    ("sent",),
)
WORKERS: Final = Table(
    "workers",
    "The latest that is known of each process that promised heartbeats",
    {
        "worker": "text",
        "heard": "integer",
        "due": "integer",
        "lost_at": "integer",
        "exited": "integer",
        "address": "text",
        "through_collector": "integer",
        "last_heartbeat": "integer",
        "last_opening": "integer",
        "lag": "integer",
        "earlier_lag": "integer",
        "lag_since": "integer",
        "behind": "integer",
        "woken_through": "text",
    },
    ("worker",),
    ("(through_collector, due)", "(woken_through) WHERE woken_through IS NOT NULL"),
)
WATCHERS: Final = Table(
    "watchers",
    "The operations that each of those processes is running",
    {"worker": "text", "operation": "text"},
    ("worker", "operation"),
)
QUEUES: Final = Table(
    "queues",
    "For each task and recent second, the oldest queued handoff that was accepted in it",
    {"task": "text", "second": "integer", "delegated": "integer", "accepted": "integer"},
    ("task", "second"),
    ("(second)",),
)
NOTICES: Final = Table(
    "notices",
    "For each destination of notifications, the operations that it may have to hear about, and what it was last told",
    {"destination": "text", "operation": "text", "due": "integer", "changes": "integer", "told": "bytes"},
    ("destination", "operation"),
    ("(destination, due)",),
)
TOTALS: Final = Table(
    "totals",
    "For reports: the stored runs by the hour in which they began, counted by verdict, stop cause, duration and tool",
    {
        "kind": "text",
        "service": "text",
        "task": "text",
        "hour": "integer",
        "version": "text",
        "name": "text",
        "runs": "integer",
        "input_tokens": "integer",
        "output_tokens": "integer",
    },
    ("kind", "service", "task", "hour", "version", "name"),
)
SEARCH_KEYS: Final = Table(
    "search_keys",
    "The index by which an operation is found from a ref, a trace ID, a handoff ID or its caller",
    {"period": "integer", "key": "integer", "operation": "text"},
    ("period", "key", "operation"),
)
SET_ASIDE: Final = Table(
    "set_aside",
    "The operations that could not be judged at their last try",
    {"operation": "text"},
    ("operation",),
)
SPAN_INBOX: Final = Table(
    "span_inbox",
    "With `--read-spans`: notes on agent spans that are acknowledged and not yet read",
    {"arrived": "integer", "body": "bytes"},
    ("number", "arrived"),
    queue=True,
)
TRACES: Final = Table(
    "traces",
    "With `--read-spans`: the notes on each trace's agent spans, which hold no content",
    {"trace": "text", "heard": "integer", "body": "bytes"},
    ("trace",),
    ("(heard)",),
)

TABLES: Final = (
    META,
    INBOX,
    OPERATIONS,
    RECEIPTS,
    UNITS,
    TRANSITIONS,
    OUTBOX,
    GAUGES,
    OBSERVATIONS,
    PROBES,
    WORKERS,
    WATCHERS,
    TOTALS,
    QUEUES,
    SPAN_INBOX,
    TRACES,
    NOTICES,
    SEARCH_KEYS,
    SET_ASIDE,
    JOURNAL,
    JOURNAL_INDEX,
)
