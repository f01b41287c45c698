"""The rows and MessagePack values that are stored. Field order is part of the format: only append, with a default."""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import msgspec

from otel_deadline.contract.receipt import Receipt
from otel_deadline.judge import Caller, Steady, Unit
from otel_deadline_processor.answers import Answers

NEVER: Final = 2**63 - 1
AFTER_BACKLOG: Final = NEVER - 1
"""As an operation's `due`: its timers wait until a new store has had the senders' backlog."""

Labels = tuple[str, str, str]
"""The metric labels `service`, `task` and `unit`."""


class UnitRow(NamedTuple):
    began: int
    operation: str
    handoff: str
    """Empty for the run."""
    parent: str | None
    service: str
    task: str | None
    verdict: str
    reason: str
    findings: str
    """Separated by spaces."""
    deadline: int | None
    current_until: int
    """When it leaves the gauges."""
    unrouted_since: int | None = None
    ref: str | None = None
    worker_service: str | None = None
    version: str | None = None
    environment: str | None = None
    instance: str | None = None
    resolved_at: int | None = None

    @classmethod
    def of(cls, operation: str, unit: Unit, current_until: int = NEVER) -> "UnitRow":
        version, environment, instance = unit.deployment or (None, None, None)
        return cls(
            unit.began_at,
            operation,
            unit.handoff_id or "",
            unit.parent_id,
            unit.service,
            unit.task,
            unit.verdict,
            unit.reason,
            " ".join(unit.findings),
            unit.deadline,
            current_until,
            unrouted_since(unit) if unit.waits else None,
            unit.ref,
            unit.worker_service,
            version,
            environment,
            instance,
            unit.resolved_at,
        )


def unrouted_since(unit: Unit) -> int | None:
    """If the unit is `waiting_unrouted` for approvals of its own, when the oldest of them was opened."""
    if unit.reason != "no_route":
        return None
    open_waits = (wait for wait in unit.waits if wait.closed_at is None)
    return min(wait.opened_at for wait in open_waits if wait.kind == "approval" and not wait.routed)


class Published(msgspec.Struct, array_like=True, gc=False):
    """What was last published about a unit, so that only changes are written and nothing is measured twice."""

    row: UnitRow
    labels: Labels | None = None
    """Where the gauges count it; None if they do not."""
    measured: tuple[bool, int] = (False, 0)
    """Whether its acceptance has been measured, and the time of the last stop that has."""
    measured_waits: int = 0
    observed: bool = False
    """Whether terms have been learned from it."""


class Summary(msgspec.Struct, array_like=True, gc=False):
    """What a run has added to the table `totals`."""

    service: str
    task: str
    hour: int
    """When it began, in hours since 1970."""
    verdict: str
    version: str = ""
    cause: str | None = None
    """Like `duration`, None until it has stopped."""
    duration: int | None = None
    """The number of a bucket."""
    budget: int | None = None
    """How many whole tenths of the time to its deadline it took, up to ten."""
    input_tokens: int = 0
    output_tokens: int = 0
    stuck_in: tuple[tuple[str, str], ...] = ()
    """Pairs of `hung` or `looped` and a tool's name."""


class State(msgspec.Struct, array_like=True, gc=False):
    """What the stage remembers of an operation beside its receipts."""

    floor: int = 0
    """Receipts up to this instant may be copies from an operation that has expired."""
    judged_at: int = 0
    judged_parts: int = 0
    """How many of its rows of receipts the judge has seen."""
    next_change: int = NEVER
    newest: int = 0
    """The time of its newest receipt, but no later than that receipt arrived."""
    rest_until: int = 0
    """A large operation is not judged again before this time."""
    transitions: int = 0
    dropped: int = 0
    published_units: dict[str, Published] = {}
    pinned: dict[str, dict[str, Any]] = {}
    """By handoff, the terms that the policy gave when the unit's task became known."""
    steady: dict[str, Steady] = {}
    answers: Answers = msgspec.field(default_factory=Answers)
    watching: frozenset[str] = frozenset()
    """The workers that are running it: its rows in `watchers`."""
    troubled: bool = False
    """Whether one of its units has ever needed a person, so that every later transition may be worth a message."""
    summary: Summary | None = None
    measured_tokens: tuple[int, int] = (0, 0)
    """The input and output tokens that the metric has counted."""
    search_keys: list[int] = []
    """Its rows in `search_keys`."""
    caller: Caller | None = None
    measured_as_runs: frozenset[tuple[str | None, int]] = frozenset()
    """The task and stop time of each handoff whose stop was measured while it was read from spans as a run."""
    search_period: int = 0


class OperationRow(NamedTuple):
    operation: str
    born: int
    """When it was first seen. It leads the other tables' keys, so that live operations share few pages."""
    parts: int
    """How many rows of `receipts` it has."""
    due: int | None
    settled: int | None
    """When its retention began; None while it must be kept."""
    state: bytes


class WorkerRow(NamedTuple):
    """Times are by the stage's clock, unless they are said to be dates."""

    worker: str
    heard: int
    due: int
    """When it is given up or, once it is lost, when it may be forgotten."""
    lost_at: int | None = None
    exited: int = 0
    address: str = ""
    """Where it was last heard from."""
    through_collector: int = 0
    last_heartbeat: int = 0
    """The date of its newest heartbeat. One that is no newer is a copy, and is ignored."""
    last_opening: int = 0
    """The date of its newest `started` or `accepted`."""
    lag: int | None = None
    """The least time from a heartbeat's date to its arrival, among those since `lag_since`."""
    earlier_lag: int | None = None
    lag_since: int = 0
    behind: int = 0
    """The lag as the judge is told it."""
    woken_through: str | None = None
    """After its status has changed: the last of its operations that has been woken. None once all have."""

    @property
    def least_lag(self) -> int | None:
        return min((lag for lag in (self.lag, self.earlier_lag) if lag is not None), default=None)


class Announcement(msgspec.Struct, array_like=True, gc=False):
    """A transition that waits in the outbox to be exported as a span."""

    row: UnitRow
    number: int
    at: int
    previous: str | None
    explanation: str
    context: bytes
    """The unit's place in its own trace, in the form of `Receipt.context`."""
    other_side: bytes
    """For a handoff, where it was delegated."""


pack: Final = msgspec.msgpack.Encoder().encode
unpack_receipts: Final = msgspec.msgpack.Decoder(list[Receipt]).decode
unpack_state: Final = msgspec.msgpack.Decoder(State).decode
unpack_announcement: Final = msgspec.msgpack.Decoder(Announcement).decode
_split: Final = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def join_parts(parts: list[bytes]) -> list[bytes]:
    """Merge `parts`, each a packed list of receipts, into one. An empty list stays empty."""
    if len(parts) <= 1:
        return parts
    receipts: list[msgspec.Raw] = []
    for part in parts:
        receipts += _split(part)
    return [pack(receipts)]


def unpack_parts(parts: Iterable[bytes]) -> list[Receipt]:
    """The receipts in all of `parts`. Raises `msgspec.DecodeError` if one is damaged."""
    receipts: list[Receipt] = []
    for part in parts:
        receipts += unpack_receipts(part)
    return receipts
