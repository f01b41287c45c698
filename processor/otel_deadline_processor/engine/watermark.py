"""The watermark: the instant up to which the stage believes that it has every receipt. All timers run on it.

Many alarms rest on a receipt that has not come, which proves nothing while receipts may be stuck on their way. So the
watermark trails the clock by `--lateness`, and is *held* while the pipeline is in doubt. It only moves forward, unless
the system clock is set back for good. It is kept in the store, so replicas share it and a restart goes on from it.

With `--export`, the stage sends a *probe* span through the Collector every second. Probes wait in the same queue as
receipts, so a probe's return shows that the receipts sent before it have arrived. Probes count only if one has come
back in the last day, since the destination may have no route back to the stage.

| State       | Entered when                                 | The watermark           | Left when                  |
|-------------|----------------------------------------------|-------------------------|----------------------------|
| Free        | Nothing is in doubt                          | Trails the clock        |                            |
| Interrupted | The stage restarts, freezes, turns a sender  | Stands still            | `--retry-pause` has passed |
|             | away, or cannot send a probe                 |                         | with no more of these      |
| Lagging     | Probes are slow to come back                 | Trails the newest probe | Probes are prompt again    |
| Capped      | It has been held for `--max-hold`            | Trails by `--max-hold`  | The hold's cause has gone  |

In every state it also stays behind the oldest request that the stage has received and not yet judged.

A new store has no earlier watermark to stand at, and senders may have been waiting for it for any length of time. So
its watermark runs as above, and runs that begin afterwards are judged promptly. But an operation that began earlier,
or whose receipts came late, is part of the senders' *backlog*: none of its timers fires until `--retry-pause` has
passed and, with `--export`, probes are coming back promptly. That wait is also limited by `--max-hold`.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.store import inbox, meta, probes
from otel_deadline_processor.store.database import Database

PROBE_INTERVAL = SECOND

_PROBE_ROUND_TRIP = 2 * PROBE_INTERVAL
"""How old the newest returned probe may be while the pipeline still counts as up to date."""
_PROBES_COUNT_FOR = 86_400 * SECOND
_OUTAGE = 5 * SECOND
"""If no replica has advanced the watermark for this long, nobody was listening for receipts."""
_LAG_REPORTED = 3 * SECOND
"""A shorter lag delays the timers too, but is not reported as a hold."""


class Backlog(NamedTuple):
    """Tells which operations of a new store may have more receipts waiting at their senders."""

    store_created: int
    late_after: int

    def holds_at(self, receipts: list[Receipt]) -> int | None:
        """The instant at which this operation's timers stand, or None if it is no part of the backlog."""
        began = min((each.time for each in receipts), default=self.store_created)
        late = any((each.arrived or 0) - each.time > self.late_after for each in receipts)
        return began if late or began < self.store_created else None


@dataclass
class _Shared:
    """What replicas share. The field names are keys in the `meta` table, and so part of the stored format."""

    horizon: int = 0
    """The watermark."""
    ticked: int = 0
    """When a replica last advanced it."""
    hold_until: int = 0
    held_for: int = 0
    pulse: int = 0
    """When the newest probe was sent that has come back, along with all those before it."""
    new_since: int = 0
    """When the store was created, for as long as it waits for the senders' backlog; then 0."""


class Watermark:
    """One replica's view of the watermark. The worker calls `advance`; any thread may use the rest."""

    def __init__(self, settings: Settings) -> None:
        self._lateness = int(settings.lateness * SECOND)
        self._retry_pause = int(settings.retry_pause * SECOND)
        self._max_hold = int(settings.max_hold * SECOND)
        self._sends_probes = settings.export is not None
        self._interrupted_at = self._probe_failed_at = 0
        self.instant = 0
        self.holding = False
        self.probing = False
        """Whether probes count, so that an outage of the Collector holds the watermark."""
        self.backlog: Backlog | None = None
        """Set while a new store waits for the senders' backlog."""
        self.queued_since: int | None = None
        """When the oldest request that is not yet stored arrived."""

    def interrupt(self, now: int) -> None:
        """Note that at `now` receipts were turned away, or could not have reached the stage."""
        self._interrupted_at = now

    def probe_failed(self, now: int) -> None:
        """Note that at `now` the Collector did not take a probe."""
        self._probe_failed_at = now

    def advance(self, db: Database, clock: Callable[[], int]) -> None:
        """Move the watermark in `db` as far as `clock` and the pipeline allow. Raises `Unavailable` if `db` does."""
        with db.transaction():
            stored = meta.lock(db)
            # Read the clock after waiting for the lock, or another replica's later reading would look like a step back.
            now = clock()
            shared = _Shared(**{field.name: stored.get(field.name, 0) for field in fields(_Shared)})
            probes.keep_between(db, now - self._max_hold - _OUTAGE, now + _OUTAGE)
            shared.pulse = probes.returned_through(db, min(shared.pulse, now), now)
            holding = self._move(shared, now, inbox.oldest_arrival(db))
            meta.write(db, asdict(shared))
        self.instant, self.holding = shared.horizon, holding
        self.backlog = Backlog(shared.new_since, max(self._lateness, _OUTAGE)) if shared.new_since else None

    def _move(self, shared: _Shared, now: int, unjudged_since: int | None) -> bool:
        """Update `shared`, and return whether the watermark is being held."""
        free = now - self._lateness
        shared.new_since = min(shared.new_since, now) if shared.ticked else now
        if not shared.ticked or shared.horizon > now:  # A new store, or a clock that has been set back for good.
            shared.horizon, shared.ticked = free, now
            self._interrupted_at = min(self._interrupted_at, now)
            self._probe_failed_at = min(self._probe_failed_at, now)
        elapsed, shared.ticked = now - shared.ticked, now
        probing = self.probing = self._sends_probes and now - shared.pulse < _PROBES_COUNT_FOR
        last_trouble = max(
            self._interrupted_at, self._probe_failed_at if probing else 0, now if abs(elapsed) > _OUTAGE else 0
        )
        shared.hold_until = min(max(shared.hold_until, last_trouble + self._retry_pause), now + self._retry_pause)

        delivered_through = min(now, shared.pulse + _PROBE_ROUND_TRIP) if probing else now
        target = delivered_through - self._lateness if delivered_through >= shared.hold_until else shared.horizon

        holding = now < shared.hold_until or target < free - _LAG_REPORTED
        shared.held_for = shared.held_for + min(abs(elapsed), _OUTAGE) if holding else 0
        capped = shared.held_for > self._max_hold
        if capped:
            target = max(target, free - self._max_hold)
        for since in (self.queued_since, unjudged_since):
            if since is not None:
                target = min(target, since - self._lateness)
        shared.horizon = max(shared.horizon, target)

        # Measured on the watermark, so that a backlog that has arrived is also judged before its timers run.
        age = shared.horizon + self._lateness - shared.new_since
        backlog_came = age >= self._retry_pause and (probing or not self._sends_probes)
        if capped or (not holding and (backlog_came or age > self._max_hold)):
            shared.new_since = 0
        return holding
