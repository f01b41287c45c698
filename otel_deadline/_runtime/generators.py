"""Handles a run or a step that is entered in the body of an async generator.

Such a generator shares its consumer's context and task, and after a `break` it is closed only some time later. So the
block is still open while the consumer does other work. That work must not count as the run's, nor be cancelled with it.
We keep the generator's frame, which shows whether the generator or its consumer is executing.
"""

import inspect
from types import FrameType
from typing import TYPE_CHECKING, Any

from otel_deadline._runtime.tasks import running_task

if TYPE_CHECKING:
    import asyncio


class EnclosingGenerator:
    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._task = running_task()

    @classmethod
    def of(cls, frame: FrameType) -> "EnclosingGenerator | None":
        """The async generator that `frame` belongs to, if any.

        One under `asynccontextmanager` does not count: the code that it yields to is meant to be inside the block.
        """
        if frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
            driver = frame.f_back
            if driver is None or driver.f_code.co_name != "__aenter__":
                return cls(frame)
        return None

    def consumer_is_calling(self) -> bool:
        """Whether the generator is suspended, and the calling code is the task that reads from it."""
        return self._frame.f_back is None and running_task() is self._task  # A suspended frame has no caller.


def awaits_no_generator(task: "asyncio.Task[Any]") -> bool:
    """Whether the task is certainly not waiting inside an async generator, so that a cancel would hit the consumer."""
    awaited: Any = task.get_coro()
    while inspect.iscoroutine(awaited) or inspect.isgenerator(awaited):
        awaited = awaited.cr_await if inspect.iscoroutine(awaited) else awaited.gi_yieldfrom
    return awaited is None or type(awaited).__name__ == "FutureIter"
