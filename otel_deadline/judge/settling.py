"""When nothing more is expected of a unit, so that an alert on it can end by itself."""

from collections.abc import Sequence
from typing import Final

from otel_deadline.contract.vocabulary import SECOND

from .facts import Facts

SILENCE_PAST_DEADLINE: Final = 3600 * SECOND
SILENCE_WITHOUT_DEADLINE: Final = 86_400 * SECOND


def settled_at(unit: Facts) -> int | None:
    """When the unit settled, or None. Call it after the verdict and the findings, whose timers must fire first."""
    heard = unit.receipts[-1].time if unit.receipts else unit.first.time
    if unit.moved and unit.moved.time > heard:
        heard = unit.moved.time
    end = unit.stop or unit.withdrawn() or (None if unit.accepted else unit.rejected)
    if end and unit.receipts:
        # An end is a fact and no timer: it counts even if the clock, which trails the receipts, has yet to reach it.
        return _once_quiet(unit, max(heard, end.time), unit.entrusted if unit.reason == "handoff" else ())
    instant: int | None
    if unit.lost_since is not None:
        instant = max(heard, unit.lost_since) + SILENCE_PAST_DEADLINE
    elif unit.deadline is not None:
        instant = max(heard, unit.deadline) + SILENCE_PAST_DEADLINE
    elif unit.from_spans:
        instant = heard + SILENCE_PAST_DEADLINE
    elif unit.open_waits:
        return None
    else:
        instant = _once_quiet(unit, heard + SILENCE_WITHOUT_DEADLINE, unit.current_handoffs)
    return instant if instant is not None and unit.timers.reached(instant) else None


def _once_quiet(unit: Facts, instant: int, handoffs: Sequence[Facts]) -> int | None:
    """Put off settling until the unit's timers have fired and the handoffs that could change it have settled."""
    if unit.timers.pending is not None:
        return None
    for handoff in handoffs:
        if handoff.settled_at is None:
            return None
        instant = max(instant, handoff.settled_at)
    return max(instant, unit.timers.fired)
