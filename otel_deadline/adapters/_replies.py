"""What the adapters share in reading a model's replies."""

from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Any, Self

from otel_deadline.contract.endings import OUTPUT_LIMIT, Ending
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, FINISHES, SECOND
from otel_deadline.integration import Stop

MALFORMED_OUTPUT = Stop("error", "malformed_output")
"""The agent had to give a structured answer, and the model gave none that was valid."""
PREAMBLE = Stop("error", "preamble")
"""The last reply announced a tool call that never ran."""


def broken(ending: Ending) -> Stop | None:
    """The stop for an agent whose last reply or error had this ending, or None if the ending shows no fault."""
    if ending.cause is None or ending.cause in FINISHES:
        return None
    return Stop(ending.cause, "max_tokens" if ending == OUTPUT_LIMIT else ending.condition)


def time_for_request(timeout: object) -> float | None:
    """How long a request may take whose model has this timeout for each try, or None if the default window covers it.

    Clients make three tries by default. The framework may add more, or fall back on another model, so the result is
    only fit to excuse a long silence, and not to report a short one.
    """
    allowed = 3 * timeout if isinstance(timeout, int | float) else 0
    return allowed if allowed * SECOND > DEFAULT_TERMS["stall_after"] else None


class Tap:
    """An async stream that shows each item to `see` on its way. Everything else, such as `aclose`, is the stream's."""

    def __init__(self, stream: AsyncIterable[Any], see: Callable[[Any], object]) -> None:
        self._stream = stream
        self._items: AsyncIterator[Any] = aiter(stream)
        self._see = see

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._items)
        self._see(item)
        return item

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
