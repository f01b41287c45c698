"""What the SDK asks of asyncio, without importing it.

Importing asyncio takes about 9 ms, and a program that has not imported it has no tasks to look at.
"""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import Task


def running_task() -> "Task[Any] | None":
    """None in a plain thread, or under another async library."""
    asyncio: Any = sys.modules.get("asyncio")
    if not hasattr(asyncio, "current_task"):  # It is not imported, or another thread is still importing it.
        return None
    loop = asyncio._get_running_loop()  # Unlike `get_running_loop`, it costs no exception outside a loop.
    return None if loop is None else asyncio.current_task(loop)


def is_asyncio(name: str, value: object) -> bool:
    """Whether `value` is an instance of asyncio's class of that name. None of the value's own code is run."""
    return issubclass(type(value), getattr(sys.modules.get("asyncio"), name, ()))
