"""Which stop cause an exception shows."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from otel_deadline._guard import contain
from otel_deadline._runtime.values import choice
from otel_deadline.contract.vocabulary import FINISHES, STOP_CAUSES

_Error = TypeVar("_Error", bound=BaseException)


class BudgetExhausted(Exception):
    """A step was refused, because it cannot fit in the time that is left.

    It is not a `TimeoutError`, because retry libraries take those for passing faults and try again.
    """

    step: str | None = None
    """The name of the step."""


class RunCancelled(BudgetExhausted):
    """A step was refused, or an `async with` block interrupted, because its run was cancelled."""


class Stop(NamedTuple):
    """How a run or an agent call ended."""

    cause: str
    """One of `contract.vocabulary.STOP_CAUSES`."""
    condition: str | None = None
    """The name of the limit, tool or rule that ended it."""
    steps: int | None = None
    """The steps that were taken."""
    limit: int | None = None
    """The steps that were allowed."""
    done_at: int | None = None
    """The step that called the done tool."""
    error: str | None = None
    """The name of the class of the exception behind it, also of one that a handler turned into an answer."""

    @property
    def rank(self) -> int:
        """Of several causes, the one with the lowest rank is the strongest: failures first, and finishes last."""
        return STOP_CAUSES.index(self.cause)


_FINISHED = Stop("natural_finish")
_registered: dict[type[BaseException], Callable[[Any], str | None]] = {
    RunCancelled: lambda error: "cancelled",
    BudgetExhausted: lambda error: "budget_refused",
    GeneratorExit: lambda error: "cancelled",
    KeyboardInterrupt: lambda error: "cancelled",
    SystemExit: lambda error: "error" if error.code else "natural_finish",
}

# By module and name, so that neither library is imported. AnyIO raises the exceptions of one or the other.
_BY_NAME = {
    ("asyncio.exceptions", "CancelledError"): "cancelled",
    ("trio", "Cancelled"): "cancelled",
    ("trio", "TooSlowError"): "timeout",
}

# Most client libraries' timeouts do not inherit from `TimeoutError`, so they are known by how their names end.
_TIMEOUT_NAMES = ("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired", "DeadlineExceeded")


def register_cause(kind: type[_Error], cause: str | Callable[[_Error], str | None]) -> None:
    """Say which stop cause an exception shows when it leaves a run.

    Args:
        kind: The exception's class. Its subclasses are included.
        cause: A stop cause, or a function that takes the exception and returns one. If the function returns None, the
            exception's base classes decide.

    Raises:
        TypeError: `kind` is not an exception class.
        ValueError: `cause` is not a stop cause.
    """
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise TypeError("kind must be an exception class")
    if callable(cause):
        _registered[kind] = cause
    else:
        fixed = choice("cause", cause, STOP_CAUSES)
        _registered[kind] = lambda error: fixed


def stop_shown_by(error: BaseException | None) -> Stop:
    """The stop that `error` stands for, as `register_cause` has it. None is a natural finish. It never raises."""
    if error is None:
        return _FINISHED
    if isinstance(error, BaseExceptionGroup):
        return min(map(stop_shown_by, error.exceptions), key=lambda stop: stop.rank)
    try:
        cause = _cause(error)
        condition = error.step if isinstance(error, BudgetExhausted) else None
        return Stop(cause, condition, error=None if cause in FINISHES else type(error).__name__)
    except Exception as fault:
        contain("tell a stop cause from an exception", fault)
        return Stop("error")


def _cause(error: Any) -> str:
    for kind in type(error).__mro__:
        if kind in _registered and (cause := _registered[kind](error)):
            return choice("cause", cause, STOP_CAUSES)
        if cause := _BY_NAME.get((kind.__module__, kind.__name__)):
            return cause
        if kind.__name__.endswith(_TIMEOUT_NAMES):
            return "timeout"
        if (kind.__module__, kind.__name__) == ("grpc", "RpcError"):
            return {"DEADLINE_EXCEEDED": "timeout", "CANCELLED": "cancelled"}.get(error.code().name, "error")
    # urllib and requests wrap the socket's timeout in a connection error.
    if isinstance(error, OSError) and error.args and isinstance(inner := error.args[0], Exception):
        return "timeout" if _cause(inner) == "timeout" else "error"
    return "error"
