"""The horizon: the instant up to which silence is believed. Every timer runs on it.

Silence proves nothing while receipts may be stuck on their way, so the horizon trails the clock, and stands still
after an interruption until the senders have had time to retry. Where the stage's pulse comes back through the
Collector, that time is measured on the pulse, which queues behind the same backlog as the receipts.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.store import inbox, meta, probes
from otel_deadline_processor.store.database import Database

PROBE_INTERVAL = SECOND

_PULSE_ALLOWANCE = 2 * PROBE_INTERVAL
_OUTAGE = 5 * SECOND
"""No replica has moved the horizon for this long, so nobody was listening."""
_PULSE_MEMORY = 86_400 * SECOND
"""The pulse counts only where it is known to have a way back."""
_NOTICEABLE = 3 * SECOND


@dataclass
class _Shared:
    horizon: int = 0
    ticked: int = 0
    hold_until: int = 0
    held_for: int = 0
    pulse: int = 0
    """When the newest pulse that has come back in order was sent."""


class Watermark:
    def __init__(self, settings: Settings) -> None:
        self._lateness = int(settings.lateness * SECOND)
        self._retry_pause = int(settings.retry_pause * SECOND)
        self._max_hold = int(settings.max_hold * SECOND)
        self._pulsing = settings.export is not None
        self._interrupted_at = self._pulse_failed_at = 0
        self.instant = 0
        self.holding = False
        self.queued_since: int | None = None
        """When the oldest request that is not yet stored arrived. Any thread may set this."""

    def interrupt(self, now: int) -> None:
        """Receipts were turned away, or could not have reached the stage. Any thread may call this, and the next."""
        self._interrupted_at = now

    def probe_failed(self, now: int) -> None:
        self._pulse_failed_at = now

    def advance(self, db: Database, clock: Callable[[], int]) -> None:
        """Agree on the horizon with any other replica."""
        with db.transaction():
            stored = meta.lock(db)
            now = clock()  # Only now: a reading from before the wait would look like a clock that was set back.
            shared = _Shared(**{field.name: stored.get(field.name, 0) for field in fields(_Shared)})
            probes.keep_between(db, now - self._max_hold - _OUTAGE, now + _OUTAGE)
            shared.pulse = probes.returned_through(db, min(shared.pulse, now), now)
            holding = self._move(shared, now, inbox.oldest_arrival(db))
            meta.write(db, asdict(shared))
        self.instant, self.holding = shared.horizon, holding

    def _move(self, shared: _Shared, now: int, unjudged_since: int | None) -> bool:
        """Update `shared`, and return whether the horizon is being held."""
        free = now - self._lateness
        if not shared.ticked or shared.horizon > now:  # A new store, or a clock that has been set back for good.
            shared.horizon, shared.ticked = free, now
            self._interrupted_at = min(self._interrupted_at, now)
            self._pulse_failed_at = min(self._pulse_failed_at, now)
        elapsed, shared.ticked = now - shared.ticked, now
        pulsing = self._pulsing and now - shared.pulse < _PULSE_MEMORY
        troubles = (self._interrupted_at, self._pulse_failed_at if pulsing else 0, now if abs(elapsed) > _OUTAGE else 0)
        shared.hold_until = min(max(shared.hold_until, max(troubles) + self._retry_pause), now + self._retry_pause)

        pipeline = min(now, shared.pulse + _PULSE_ALLOWANCE) if pulsing else now
        target = pipeline - self._lateness if pipeline >= shared.hold_until else shared.horizon

        holding = now < shared.hold_until or target < free - _NOTICEABLE
        shared.held_for = shared.held_for + min(abs(elapsed), _OUTAGE) if holding else 0
        if shared.held_for > self._max_hold:
            target = max(target, free - self._max_hold)
        for since in (self.queued_since, unjudged_since):
            if since is not None:
                target = min(target, since - self._lateness)
        shared.horizon = max(shared.horizon, target)
        return holding
