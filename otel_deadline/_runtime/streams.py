"""Agent calls that return a stream, and frameworks that time out by themselves.

A stream shares its consumer's context. So it is read in a context of its own (see `decorate`), where its agent call is
current. Between two items the call is marked `suspended`, so that a run can tell that its consumer has left the stream.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager, closing
from contextvars import copy_context
from typing import Any

from otel_deadline._runtime.agent_call import AgentCall
from otel_deadline._runtime.cancel_timer import deferring_cancel
from otel_deadline._runtime.decorate import Stream, drive, streaming
from otel_deadline._runtime.run import Run, current


def own_timeout(run: Run | None) -> AbstractContextManager[None]:
    """A block whose code raises by itself when the budget ends, as a framework does that was given `run.available`.

    The `async with` block around it then does not cancel the task at the same moment, so the caller gets the
    framework's exception, and the margin in which to handle it.

    Args:
        run: The run whose budget the code keeps to. With None, or a run that only observes, the block does nothing.
    """
    return deferring_cancel(run._cutoff if run and run._enforce else None)


def watch_stream(call: AgentCall, start: Callable[[], Generator[Any, Any, Any]]) -> Generator[Any, Any, None]:
    """Yield a stream's items inside an agent call, which is current in the stream and never in its consumer.

    Args:
        call: A call that has not begun. It begins with the first item that is asked for, and ends with the stream.
        start: Returns the framework's generator.
    """

    def items() -> Generator[Any, Any, None]:
        with call, closing(start()) as stream:
            for item in stream:
                call.suspended = True
                yield item
                call.suspended = False

    return drive(copy_context(), items())


def watch_async_stream(
    start: Callable[[], Awaitable[tuple[AgentCall, AsyncGenerator[Any, Any]]]],
) -> AsyncGenerator[Any, Any]:
    """`watch_stream` for an async generator.

    Args:
        start: An async function that returns a call that has not begun, and the framework's generator. It is awaited
            when the first item is asked for.

    Raises:
        TimeoutError: From the stream, when an enforced budget ends.
    """
    return _watched(start)


@streaming
async def _watched(start: Callable[[], Awaitable[tuple[AgentCall, AsyncGenerator[Any, Any]]]]) -> Stream:
    return _AgentStream(*await start())


class _AgentStream(Stream):
    def __init__(self, call: AgentCall, items: AsyncGenerator[Any, Any]) -> None:
        super().__init__(items, call)
        self._call = call
        self._consumers_run = current()

    async def advance(self, resume: Awaitable[Any]) -> Any:
        self._call.suspended = False
        with own_timeout(self._consumers_run):
            item = await super().advance(resume)
        self._call.suspended = True
        return item
