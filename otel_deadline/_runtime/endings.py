"""Decides a run's stop from the endings of the agent calls in it, which may follow one another or overlap.

- If the exception that leaves the run is one that ended a call, the run stops as that call did.
- Any other exception decides by itself.
- With no exception, a call that still waits for an approval decides, and else the last call to end. Of calls that
  overlap the best ending counts, since the loser of a race is cancelled.
- If no call has ended, the run has left its agent running, and is cancelled unless its check has passed.
"""

from collections import deque
from collections.abc import Hashable
from typing import Protocol

from otel_deadline._runtime.causes import Stop, stop_shown_by

_ERRORS_KEPT = 8


class _Call(Protocol):
    """The part of `AgentCall` that is needed here."""

    suspended: bool
    in_background: bool

    def end(self, error: BaseException | None) -> None: ...


class CallEndings:
    """Change it only under its run's lock."""

    def __init__(self) -> None:
        self.calls: set[_Call] = set()
        """The calls that have not ended."""
        self.pauses: dict[Hashable, tuple[Stop, list[str]]] = {}
        """The calls that wait for an approval, with their waits' IDs, by what the framework resumes them with."""
        self.paused_handoffs: dict[str, list[str]] = {}
        """The IDs of the inline handoffs that wait for an approval, by task. A resume replaces them."""
        self._last: Stop | None = None
        self._any_ended = False
        self._errors: deque[tuple[BaseException, Stop]] = deque(maxlen=_ERRORS_KEPT)

    def begin(self, call: _Call) -> None:
        if not self.calls:  # The application went on from the last ending, so that was not the run's.
            self._last = None
        self.calls.add(call)

    def end(self, call: _Call, stop: Stop, error: BaseException | None) -> None:
        self.calls.discard(call)
        self._any_ended = True
        if error is not None:
            self._errors.append((error, stop))
        # Of calls side by side the best stands, as when the loser of a race is cancelled.
        if stop.cause != "approval_required" and (self._last is None or stop.rank >= self._last.rank):
            self._last = stop

    def end_abandoned(self) -> None:
        """End the streams that nobody is reading. Python closes them only on collecting them, which is too late."""
        for call in self.calls.copy():
            if call.suspended:
                call.end(GeneratorExit())

    def stop(self, error: BaseException | None, shown: Stop, verified: bool) -> Stop:
        """The run's stop, given the exception that leaves it and what that shows by itself."""
        if isinstance(error, BaseExceptionGroup) and not any(error is known for known, _ in self._errors):
            stops = (self.stop(member, stop_shown_by(member), verified) for member in error.exceptions)
            return min(stops, key=lambda stop: stop.rank)
        for known, stop in reversed(self._errors):
            if error is known or (error and error.__cause__ is known and shown.cause == "error"):
                return stop
            if error and error.__cause__ is known:  # A cancel that has become a timeout, say.
                return shown._replace(steps=stop.steps)
        if shown.cause != "natural_finish":  # A stream may raise a new exception for what ended its loop.
            return self._last if self._last and self._last.cause == shown.cause else shown
        return next(
            (stop for stop, _ in self.pauses.values()),
            self._last or (shown if verified else self._with_calls_open(shown)),
        )

    def _with_calls_open(self, shown: Stop) -> Stop:
        """Leaving an agent running is a cancel, unless it is a side job that began after another call had ended."""
        if any(call.in_background or not self._any_ended for call in self.calls):
            return Stop("cancelled")
        return shown


def with_observed(observed: Stop, shown: Stop, verified: bool) -> Stop:
    """The stop of the application's run, given how its spans last ended and what its own exception shows."""
    if shown.cause == "natural_finish":
        return shown._replace(steps=observed.steps) if verified else observed
    # A framework's limit is an exception like any other, which only its span tells from an error.
    is_the_same = observed.error == shown.error or (observed.error is None and observed.cause == "step_limit")
    return observed if shown.cause == "error" and is_the_same else shown._replace(steps=observed.steps)
