"""A block that is written in the body of an async generator.

Such a generator shares its consumer's context and task, and after a `break` it is closed only some time later. Unless
we notice, the consumer's next work is credited to the block's run, and is cancelled with it.
"""

import asyncio
import inspect
from types import FrameType
from typing import Any


class Host:
    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._task = running_task()

    @classmethod
    def of(cls, frame: FrameType) -> "Host | None":
        """The generator that a block is entered in. One under `asynccontextmanager` yields into it on purpose."""
        if frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
            driver = frame.f_back
            if driver is None or driver.f_code.co_name != "__aenter__":
                return cls(frame)
        return None

    def consumer_is_calling(self) -> bool:
        return self._frame.f_back is None and running_task() is self._task  # A suspended frame has no caller.


def awaits_no_generator(task: asyncio.Task[Any]) -> bool:
    """Whether the task is plainly waiting for something else, so that a cancel would land in a generator's consumer."""
    awaited: Any = task.get_coro()
    while inspect.iscoroutine(awaited) or inspect.isgenerator(awaited):
        awaited = awaited.cr_await if inspect.iscoroutine(awaited) else awaited.gi_yieldfrom
    return awaited is None or type(awaited).__name__ == "FutureIter"


def running_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # A thread, or another async library.
        return None
