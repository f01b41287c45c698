"""What anyone who holds a ticket can say about its unit, from outside the run."""

from typing import overload

from opentelemetry import trace

from otel_deadline._runtime.base_run import backend_and_clock, open_runs
from otel_deadline._runtime.values import Duration, label
from otel_deadline._runtime.verify import AsyncCheck, Check, Pending, run_check
from otel_deadline._runtime.writer import Writer, new_number
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, UnitContext, read


def _writer(unit: UnitContext) -> Writer:
    """A writer for a single receipt, which goes under the current span, or else under the unit's first receipt."""
    span = trace.get_current_span().get_span_context()
    place = (span.trace_id, span.span_id) if span.is_valid else unit.origin or (new_number(16), 0)
    return Writer(*backend_and_clock(unit), unit, *place)


def cancel(ticket: Carrier) -> None:
    """Record that a unit is asked to stop, and cancel it if it is open in this process. Other processes are not told.

    Args:
        ticket: The ticket of the run or handoff. A missing or damaged one is logged, and nothing is recorded.
    """
    if unit := read(ticket):
        _writer(unit).write("cancel_requested", {})
        if running := open_runs.get((unit.operation, unit.handoff)):
            running.cancel()


def reject(ticket: Carrier, reason: str | None = None) -> None:
    """Refuse a handoff, in place of accepting it.

    Args:
        ticket: The ticket of the handoff. A missing or damaged one is logged, and nothing is recorded.
        reason: A label for why.

    Raises:
        TypeError: `reason` is not a string.
        ValueError: The ticket is a run's, and not a handoff's.
    """
    because = label("reason", reason)
    if unit := read(ticket):
        if unit.handoff is None:
            raise ValueError("ticket must be a handoff's: a run cannot be rejected")
        _writer(unit).write("rejected", {"reason": because}, unit.origin)


def reconcile(ticket: Carrier, key: object, *, committed: bool) -> None:
    """Settle an effect that was left open, with what its destination says.

    Args:
        ticket: The ticket of the run or handoff. A missing or damaged one is logged, and nothing is recorded.
        key: The key that was given to `run.effect`.
        committed: Whether the effect happened.

    Raises:
        TypeError: `committed` is None.
    """
    if committed is None:
        raise TypeError("committed must be True or False: leave an effect unsettled while its fate is unknown")
    if unit := read(ticket):
        effect = digest(bytes.fromhex(unit.key), b"effect", key)
        _writer(unit).write("effect", {"effect.key": effect, "effect.state": "committed" if committed else "absent"})


@overload
def verify(  # type: ignore[overload-overlap]
    ticket: Carrier, check: AsyncCheck, *, source: str | None = None, timeout: Duration | None = None
) -> Pending: ...
@overload
def verify(
    ticket: Carrier, check: Check, *, source: str | None = None, timeout: Duration | None = None
) -> bool | None: ...
def verify(
    ticket: Carrier, check: AsyncCheck | Check, *, source: str | None = None, timeout: Duration | None = None
) -> Pending | bool | None:
    """Check a unit's outcome from elsewhere. Return whether it passed, or None if the check raised or timed out.

    Args:
        ticket: The ticket of the run or handoff. A missing or damaged one is logged, nothing is recorded, and the
            result is None.
        check, source, timeout: As for `Run.verify`.

    Raises:
        TypeError, ValueError: An argument is of the wrong type, or out of range.
    """
    unit = read(ticket)
    return run_check(check, source, timeout, unit and _writer(unit), bytes.fromhex(unit.key) if unit else b"")
