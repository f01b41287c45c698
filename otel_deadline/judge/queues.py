"""Whether a handoff that nobody has accepted is an orphan, or is only waiting for its turn.

A handoff joins its queue when it is due, which is at once unless it states a delay. Its `accept_within` runs from then.
The default window starts again whenever a handoff that joined the same queue earlier is accepted. So a long queue is
fine while it moves, and a lost message is still found once those ahead of it are served.
"""

from typing import Final

from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND

from .facts import Facts
from .surroundings import place_in_queue

_ROUNDING: Final = SECOND // 1000
_ASK_AGAIN_AFTER: Final = 15 * SECOND
_ASK_FOR: Final = 12 * 3600 * SECOND
"""Less than the day after which an orphan with no deadline settles, which a pending timer would prevent."""


def is_orphan(unit: Facts) -> bool:
    """For a unit that has not been accepted. It also moves `queued_since` to when the present window began."""
    if unit.declared is None:
        return unit.timers.after(unit.queued_since + accept_window(unit))
    queue, due = place_in_queue(unit.declared)
    window = accept_window(unit)
    unit.queued_since = max(unit.queued_since, due)
    if not unit.timers.after(unit.queued_since + window):
        return False
    if not (unit.surroundings and unit.handoff_id and _has_default_window(unit)):
        return True
    # Senders that name no queue may send the same task.
    for name in {queue, unit.task or queue}:
        unit.queued_since = max(unit.queued_since, unit.surroundings.queue_moved_at(unit.handoff_id, name, due) or 0)
    if not unit.timers.after(unit.queued_since + window):
        return False
    _ask_again(unit, due)
    return True


def accept_window(unit: Facts) -> int:
    """How long it may wait once it is due. A stated `accept_within` includes the delay, for older stages."""
    stated = unit.declared.facts if unit.declared else {}
    delay = stated.get("handoff.delay", 0) if "accept_within" in stated else 0
    return int(max(unit.terms["accept_within"] - delay, 0))


def _has_default_window(unit: Facts) -> bool:
    """After a long delay the sender has to state even the default."""
    if "accept_within" in unit.defaulted:
        return True
    delayed = unit.declared is not None and "handoff.delay" in unit.declared.facts
    return delayed and abs(accept_window(unit) - DEFAULT_TERMS["accept_within"]) < _ROUNDING


def _ask_again(unit: Facts, due: int) -> None:
    """Set a timer, because no receipt of this operation will say that the queue has begun to move again.

    The pause grows to between a sixteenth and an eighth of the time waited, so a dead queue costs little. It ends on a
    multiple of itself, so that the orphans of one operation share their timers.
    """
    now = unit.timers.now
    if now - due < _ASK_FOR and (unit.deadline is None or now < unit.deadline):
        pause = _ASK_AGAIN_AFTER << ((now - due) // (16 * _ASK_AGAIN_AFTER)).bit_length()
        unit.timers.reached(now - now % pause + pause)
