"""A run may hold many agent calls, one after another or side by side. This decides whose ending is the run's."""

from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING

from otel_deadline._runtime.causes import Stop, stop_shown_by

if TYPE_CHECKING:
    from otel_deadline._runtime.run import Run
    from otel_deadline.adapters._call import Call

_ERRORS_KEPT = 8


class Ledger:
    """Change it only under its run's lock."""

    def __init__(self) -> None:
        self.calls: set[Call] = set()
        """Those that are still going."""
        self.pauses: dict[Hashable, tuple[Stop, list[str]]] = {}
        """The calls that wait for an approval, with their waits' IDs, by what the framework resumes them with."""
        self.paused_handoffs: dict[str, list[str]] = {}
        """By task."""
        self._last: Stop | None = None
        self._any_ended = False
        self._errors: deque[tuple[BaseException, Stop]] = deque(maxlen=_ERRORS_KEPT)

    @classmethod
    def of(cls, run: "Run") -> "Ledger":
        if run._ledger is None:
            run._ledger = cls()
        return run._ledger

    def begin(self, call: "Call") -> None:
        if not self.calls:  # The application went on from the last ending, so that was not the run's.
            self._last = None
        self.calls.add(call)

    def end(self, call: "Call", stop: Stop, error: BaseException | None) -> None:
        self.calls.discard(call)
        self._any_ended = True
        if error is not None:
            self._errors.append((error, stop))
        # Of calls side by side the best stands, as when the loser of a race is cancelled.
        if stop.cause != "approval_required" and (self._last is None or stop.weakness >= self._last.weakness):
            self._last = stop

    def end_abandoned(self) -> None:
        """A stream that its consumer has left is closed only when it is collected, which is too late for the run."""
        for call in self.calls.copy():
            if call.suspended:
                call.end(GeneratorExit())

    def stop(self, error: BaseException | None, shown: Stop, verified: bool) -> Stop:
        """The run's stop, given the exception that leaves it and what that shows by itself."""
        if isinstance(error, BaseExceptionGroup) and not any(error is known for known, _ in self._errors):
            stops = (self.stop(member, stop_shown_by(member), verified) for member in error.exceptions)
            return min(stops, key=lambda stop: stop.weakness)
        for known, stop in reversed(self._errors):
            if error is known or (error and error.__cause__ is known and shown.cause == "error"):
                return stop
            if error and error.__cause__ is known:  # A cancel that has become a timeout, say.
                return shown._replace(steps=stop.steps)
        if shown.cause != "natural_finish":  # A stream may raise anew what its loop had ended by.
            return self._last if self._last and self._last.cause == shown.cause else shown
        return next(
            (stop for stop, _ in self.pauses.values()), self._last or (shown if verified else self._left(shown))
        )

    def _left(self, shown: Stop) -> Stop:
        """A run that walks away from its agent has not finished. A side job that it began after its work may go on."""
        if any(call.streams or not self._any_ended for call in self.calls):
            return Stop("cancelled")
        return shown
