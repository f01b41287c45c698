"""Pass the budget on to what a run calls. Each client has a module here, which imports it only when asked for."""

from otel_deadline._runtime.blocks import open_step
from otel_deadline._runtime.run import current
from otel_deadline._runtime.values import Duration, duration, seconds

__all__ = ["timeout"]


def timeout(limit: Duration | None = None, *, name: str = "call") -> float | None:
    """The seconds that one attempt at a call may take, for any client: the least of `limit`, the step's and the run's.

    Args:
        limit: Your own timeout. Outside a run, and in one that only observes, it is the answer.
        name: Names the call in the error, and in the stop if it is refused.

    Raises:
        BudgetExhausted: No time is available, or the run was cancelled.
        TypeError, ValueError: `limit` is not a duration.
    """
    run = current()
    step = open_step(run) if run else None
    if run is None or not (step or run.enforce):
        return seconds(duration("limit", limit))
    with run.step(name, timeout=limit, enforce=True) as call:
        return shorter(call.timeout, step.timeout) if step and step.timeout is not None else call.timeout


def shorter(asked: float | None, budget: float) -> float:
    return budget if asked is None else min(asked, budget)
