"""What is known about one unit: the words that the verdicts and findings are written in.

A moment is held as the receipt that marks it. Receipts compare in the contract's order, which settles ties in time.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from otel_deadline.contract.receipt import Receipt

from .timers import Timers

if TYPE_CHECKING:
    from .calls import Call
    from .loops import Loop
    from .surroundings import Surroundings
    from .waits import Approval, Wait


@dataclass(slots=True, eq=False)
class Execution:
    """One writer's stretch of work on a unit."""

    began: Receipt
    """Its `started` or `accepted`; without one, the first sign of its work."""
    announced: bool = False
    """It wrote a `started` or `accepted`."""
    reported: Receipt | None = None
    """Its first `progress`, `waiting` or `stopped`."""
    superseded: Receipt | None = None
    """The beginning of the next newer execution."""
    ended: Receipt | None = None
    """Its first `stopped`, be that a stop or a pause."""
    ending: Receipt | None = None
    """The `stopped` with the strongest cause."""
    cause: str | None = None
    last_work: int | None = None
    """When it last wrote progress or started an effect."""
    last_change: int = -1
    """The highest sequence number of its changed progress."""


@dataclass(slots=True, eq=False)
class Facts:
    handoff_id: str | None
    receipts: list[Receipt]
    """The trusted ones, in order."""
    first: Receipt
    timers: Timers

    # The state of the evidence: evidence.py.
    untrusted: bool = False
    """Some receipt failed authentication."""
    ahead: int = 0
    """How far a receipt was dated after its arrival, if by more than the grace."""
    gap: bool = False
    """The sequence of one of its executions has a gap."""
    blind: bool = False
    """The current execution, its own or a current descendant's, has a gap that none of its changed progress follows."""

    # What its own receipts say: history.py.
    declared: Receipt | None = None
    """The first `started` or `delegated`."""
    accepted: Receipt | None = None
    """The first `started` or `accepted`."""
    rejected: Receipt | None = None
    cancel: Receipt | None = None
    check: Receipt | None = None
    """The latest `outcome_checked`."""
    repeated: Receipt | None = None
    """The latest progress that changed nothing."""
    moved: Receipt | None = None
    """The last movement, its own or through a current handoff."""
    arrived_moving: int = 0
    """When, by the stage's clock, the last movement arrived that followed an earlier arrival."""
    advanced_at: int = 0
    """Its own last beginning or changed progress. Unlike `moved`, the end of a wait or a call does not count."""
    last_report: Receipt | None = None
    """The latest progress that reports a state, and not only an estimate."""
    repeats: list[int] = field(default_factory=list)
    """The times of the repeated progress since the last change."""
    task: str | None = None
    from_spans: bool = False
    """It is read from finished spans. One may be missing, so neither silence nor the lack of a stop accuses it."""
    terms: dict[str, Any] = field(default_factory=dict)
    defaulted: Collection[str] = ()
    """The terms that neither its receipts nor the policy state."""
    deadline: int | None = None
    """The earliest that it or any ancestor stated."""
    first_deadline: int | None = None
    """The first that a `started` stated."""
    deadline_reset: bool = False
    estimated_at: int = 0
    """When the latest estimate was stated."""
    executions: dict[str, Execution] = field(default_factory=dict)
    current: Execution | None = None
    """The execution with the latest `started` or `accepted`."""
    stop: Receipt | None = None
    """The current execution's stop. A pause is not a stop."""
    cause: str | None = None
    """Of that stop."""
    finished: bool = False
    """Stopped by `natural_finish` or `done_tool`."""
    paused: str | None = None
    """`approval_required` or `retrying`, if the current execution ended with it."""
    delivered: Receipt | None = None
    """The earliest stop of a finished execution that a passed check covers."""
    lacking: Receipt | None = None
    """The first receipt to show that a `started`, `delegated` or `accepted` is missing."""
    changes: list[int] = field(default_factory=list)
    """The times of its changed progress."""
    wait_receipts: list[Receipt] = field(default_factory=list)
    call_receipts: list[Receipt] = field(default_factory=list)

    # What its receipts cannot tell: workers.py.
    surroundings: Surroundings | None = None
    lost_since: int | None = None
    """When its current execution's process was last heard from, if that is lost. By the unit's clock."""

    # Long calls: calls.py.
    calls: Sequence[Call] = ()
    open_calls: Sequence[Call] = ()
    excused_until: int = 0
    """Until then a call, its own or a current handoff's, is within its timeout."""

    # Loops: loops.py.
    idle_chain: tuple[str, ...] = ()
    loop: Loop | None = None

    # Its place in the operation: family.py.
    parent_id: str | None = None
    parent: Facts | None = None
    inline: bool = False
    depth: int = 0
    on_cycle: bool = False
    """It, or an ancestor, is on a cycle of parents."""
    replaced: Receipt | None = None
    queued_since: int = 0
    """Its delegation or, if later, the last first acceptance of an earlier sibling with the same task."""
    handoffs: Sequence[Facts] = ()
    """Its direct handoffs, in the order of their delegation."""
    current_handoffs: Sequence[Facts] = ()
    """Those neither replaced nor asked to cancel."""
    entrusted: Sequence[Facts] = ()
    """The current ones on whose result it depends once it has finished."""

    # Side effects: effects.py.
    unsettled_effect: bool = False
    unsafe_retry: bool = False

    # Waits: waits.py.
    waits: Sequence[Wait] = ()
    open_waits: Sequence[Wait] = ()
    approvals: Sequence[Approval] = ()
    """The approvals that it asked for, or paused for on behalf of a handoff."""
    stopped_waiting: bool = False
    """A wait was open when it stopped."""

    # What was decided. A handoff is judged before its parent.
    verdict: str = ""
    reason: str = ""
    findings: tuple[str, ...] = ()
    settled_at: int | None = None
    steady: bool = False
    stuck: bool = False
    """A loop or an overdue call stalls it: its own, or that of `stuck_in`."""
    stuck_in: Facts | None = None
    """The inline descendant that loops or hangs."""

    # What a person has dealt with: resolving.py.
    resolution: Receipt | None = None
    """The latest `resolved`."""
    same_standstill: bool = False
    resolved_at: int | None = None

    def move(self, receipt: Receipt | None) -> None:
        if receipt is not None and (self.moved is None or receipt > self.moved):
            self.moved = receipt

    def movements(self) -> tuple[Receipt | None, ...]:
        """What it has done that moves its parent."""
        return self.declared, self.moved, self.stop, self.check

    def note_arrival(self, movement: Receipt) -> None:
        """Movement that keeps arriving counts from its arrival, whatever its date, unlike a backlog in one piece."""
        arrived, first = movement.arrived, self.first.arrived
        if arrived is not None and first is not None and arrived > first and arrived > self.arrived_moving:
            self.arrived_moving = arrived

    def transit(self, receipt: Receipt) -> int:
        """How long after its date a receipt arrived, beyond what the unit's slow clock explains."""
        return max((receipt.arrived or 0) - self.timers.behind - receipt.time, 0)

    @property
    def still_since(self) -> int:
        """When its silence began."""
        return max((self.moved or self.first).time, self.arrived_moving - self.timers.behind)

    def unmoved(self) -> bool:
        """No movement after `stall_after`, and no call to excuse that. What has not begun cannot have stalled."""
        if self.moved is None or self.from_spans:
            return False
        return self.timers.after(max(self.still_since + self.terms["stall_after"], self.excused_until))

    def checked(self, execution: Execution | None) -> bool | None:
        """Whether the check passed, or None unless there is one that covers the execution."""
        check = self.check
        if check is None or execution is None:
            return None
        covered = (
            execution is next(iter(self.executions.values()))
            or execution.began < check
            or execution.began.execution == check.execution
        )
        return bool(check.facts["outcome.verified"]) if covered else None

    def withdrawn(self) -> Receipt | None:
        """What ended a unit that will not write a stop: its replacement, or a cancel that no worker is there to see."""
        if self.stop is not None:
            return None
        return self.replaced or (self.cancel if self.paused or not self.accepted else None)
