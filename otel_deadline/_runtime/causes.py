"""Which stop cause an exception shows."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from otel_deadline._guard import contain
from otel_deadline._runtime.values import choice
from otel_deadline.contract.vocabulary import STOP_CAUSES

_Error = TypeVar("_Error", bound=BaseException)


class BudgetExhausted(Exception):
    """A step was refused, because it cannot fit in the time that is left.

    It is no `TimeoutError`, which retry libraries would try again.
    """

    step: str | None = None
    """The name of the step."""


class RunCancelled(BudgetExhausted):
    """A step was refused, or an `async with` block interrupted, because its run was cancelled."""


class Stop(NamedTuple):
    cause: str
    condition: str | None = None
    steps: int | None = None
    limit: int | None = None
    done_at: int | None = None

    @property
    def weakness(self) -> int:
        return STOP_CAUSES.index(self.cause)


_FINISHED = Stop("natural_finish")
_registered: dict[type[BaseException], Callable[[Any], str | None]] = {
    RunCancelled: lambda error: "cancelled",
    BudgetExhausted: lambda error: "budget_refused",
    asyncio.CancelledError: lambda error: "cancelled",
    GeneratorExit: lambda error: "cancelled",
    KeyboardInterrupt: lambda error: "cancelled",
    SystemExit: lambda error: "error" if error.code else "natural_finish",
}

# Client libraries each have a timeout of their own that is no `TimeoutError`, and agree only on how they name it.
_TIMEOUT_NAMES = ("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired", "DeadlineExceeded")


def register_cause(kind: type[_Error], cause: str | Callable[[_Error], str | None]) -> None:
    """Say which stop cause an exception, or a subclass of it, shows when it leaves a run.

    A function may decide for each exception. If it returns None, the exception's base classes decide.
    """
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise TypeError("kind must be an exception class")
    if callable(cause):
        _registered[kind] = cause
    else:
        fixed = choice("cause", cause, STOP_CAUSES)
        _registered[kind] = lambda error: fixed


def stop_shown_by(error: BaseException | None) -> Stop:
    if error is None:
        return _FINISHED
    if isinstance(error, BaseExceptionGroup):
        return min(map(stop_shown_by, error.exceptions), key=lambda stop: stop.weakness)
    try:
        return Stop(_cause(error), error.step if isinstance(error, BudgetExhausted) else None)
    except Exception as fault:
        contain("tell a stop cause from an exception", fault)
        return Stop("error")


def _cause(error: Any) -> str:
    for kind in type(error).__mro__:
        if kind in _registered and (cause := _registered[kind](error)):
            return choice("cause", cause, STOP_CAUSES)
        if kind.__name__.endswith(_TIMEOUT_NAMES):
            return "timeout"
        if (kind.__module__, kind.__name__) == ("grpc", "RpcError"):
            return {"DEADLINE_EXCEEDED": "timeout", "CANCELLED": "cancelled"}.get(error.code().name, "error")
    # urllib and requests wrap the socket's timeout in a connection error.
    if isinstance(error, OSError) and error.args and isinstance(inner := error.args[0], Exception):
        return "timeout" if _cause(inner) == "timeout" else "error"
    return "error"
