"""Every metric, defined once. `/metrics`, the OTLP push and the table in the docs all come from here."""

from dataclasses import dataclass
from typing import Final, Literal

UNIT_LABELS: Final = ("service", "task", "unit")

METRICS: Final[list["Metric"]] = []


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    bounds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        METRICS.append(self)

    @property
    def prometheus_name(self) -> str:
        """What a Collector's Prometheus exporter calls it, so that one query serves both routes."""
        suffix = {"s": "_seconds", "By": "_bytes"}.get(self.unit, "") + ("_total" if self.kind == "counter" else "")
        return self.name.replace(".", "_") + suffix


_SECONDS: Final = (0.1, 0.5, 1, 5, 15, 30, 60, 120, 300, 900, 3600, 14_400, 86_400)

UNITS: Final = Metric(
    "agent_run.units",
    "gauge",
    "{unit}",
    "Units with each verdict, until 15 minutes after they settle; from the store",
    (*UNIT_LABELS, "verdict"),
)
FLAGGED: Final = Metric(
    "agent_run.flagged",
    "gauge",
    "{unit}",
    "Those of them with each finding; from the store",
    (*UNIT_LABELS, "finding"),
)
UNROUTED_AGE: Final = Metric(
    "agent_run.unrouted.age",
    "gauge",
    "s",
    "How long the oldest open approval with no route has gone unanswered; from the store",
    UNIT_LABELS,
)
TRANSITIONS: Final = Metric(
    "agent_run.transitions",
    "counter",
    "{transition}",
    "Entries into a verdict, with the reason at that moment",
    (*UNIT_LABELS, "verdict", "reason"),
)
STOPS: Final = Metric(
    "agent_run.stops", "counter", "{unit}", "Stops by cause; a pause is not one", (*UNIT_LABELS, "cause")
)
DURATION: Final = Metric(
    "agent_run.duration", "histogram", "s", "From a unit's start or acceptance to its stop", UNIT_LABELS, _SECONDS
)
ACCEPT_DURATION: Final = Metric(
    "agent_run.handoff.accept.duration", "histogram", "s", "From delegation to acceptance", UNIT_LABELS, _SECONDS
)
WAIT_DURATION: Final = Metric(
    "agent_run.wait.duration", "histogram", "s", "How long each closed wait lasted", UNIT_LABELS, _SECONDS
)
BUDGET_USED: Final = Metric(
    "agent_run.budget.used",
    "histogram",
    "1",
    "The share of the time allowed that had gone at the stop",
    UNIT_LABELS,
    (0.1, 0.25, 0.5, 0.75, 0.9, 1, 1.5, 2),
)
TOKENS: Final = Metric(
    "agent_run.tokens",
    "counter",
    "{token}",
    "The `input` and `output` tokens of runs and their handoffs, counted once, when the run settles",
    (*UNIT_LABELS, "verdict", "type"),
)

RECEIPTS: Final = Metric(
    "agent_run.stage.receipts",
    "counter",
    "{receipt}",
    "Receipts `taken` or `refused`; of those taken, `duplicate`, `untrusted`, `expired` or `dropped` at a limit",
    ("result",),
)
HEARTBEATS: Final = Metric(
    "agent_run.stage.heartbeats",
    "counter",
    "{heartbeat}",
    "Heartbeats that were `trusted`, or `untrusted` and so ignored",
    ("result",),
)
REFUSED_REQUESTS: Final = Metric(
    "agent_run.stage.requests.refused",
    "counter",
    "{request}",
    "Requests refused: `malformed`, `too_large`, `unauthorized`, `incomplete`, `overload` or `store`",
    ("cause",),
)
EVIDENCE_LAG: Final = Metric(
    "agent_run.stage.evidence.lag",
    "histogram",
    "s",
    "The age on arrival of the oldest receipt in each request",
    bounds=_SECONDS,
)
SWEEP_LAG: Final = Metric(
    "agent_run.stage.sweep.lag", "gauge", "s", "How long the oldest due timer or new receipt has waited for the judge"
)
WATERMARK_LAG: Final = Metric(
    "agent_run.stage.horizon.lag", "gauge", "s", "How far the timers trail the clock, `--lateness` included"
)
HOLDING: Final = Metric(
    "agent_run.stage.holding", "gauge", "{stage}", "1 while the timers wait for the pipeline to recover"
)
CLOCK_STEP: Final = Metric(
    "agent_run.stage.clock.step", "gauge", "s", "A step of the system clock that the stage is not following yet"
)
STORE_UP: Final = Metric(
    "agent_run.stage.store.up", "gauge", "{stage}", "1 while the store can be read and the last write succeeded"
)
STORE_SIZE: Final = Metric("agent_run.stage.store.size", "gauge", "By", "The size of the database")
SET_ASIDE: Final = Metric(
    "agent_run.stage.set_aside", "counter", "{operation}", "Times that judging an operation raised, and was put off"
)
EXPIRED: Final = Metric("agent_run.stage.expired", "counter", "{operation}", "Operations removed by retention")
OVERFLOWED: Final = Metric(
    "agent_run.stage.overflowed", "counter", "{unit}", "Units counted under `_other`, for want of a free label set"
)
SPANS: Final = Metric(
    "agent_run.stage.spans",
    "counter",
    "{span}",
    "Verdict spans `delivered`, or `dropped` at the limit or as damaged",
    ("result",),
)
UNJUDGED: Final = Metric("agent_run.stage.unjudged", "gauge", "{operation}", "Operations that are set aside now")
SPAN_BACKLOG: Final = Metric("agent_run.stage.span_backlog", "gauge", "{span}", "Verdict spans not yet delivered")
NOTIFICATIONS: Final = Metric(
    "agent_run.stage.notifications",
    "counter",
    "{message}",
    "Messages and posts of alerts `sent`, attempts that `failed`, and operations `dropped` after waiting too long",
    ("destination", "result"),
)

ZEROS: Final = (
    *((RECEIPTS, (result,)) for result in ("taken", "refused", "duplicate", "untrusted", "expired", "dropped")),
    *(
        (REFUSED_REQUESTS, (cause,))
        for cause in ("malformed", "too_large", "unauthorized", "incomplete", "overload", "store")
    ),
    *((HEARTBEATS, (result,)) for result in ("trusted", "untrusted")),
    *((SPANS, (result,)) for result in ("delivered", "dropped")),
    *((metric, ()) for metric in (SET_ASIDE, EXPIRED, OVERFLOWED)),
)
"""Counters that exist from the start, because `increase()` misses the first increment of a new series."""
