"""Finds the innermost function of the application that a thread is blocked in, or that a task awaits.

A thread's frames come from the interpreter. A suspended task has no stack, so its frames are found by following what
each coroutine or generator awaits. Either may end in a wait for other work, which is then followed too:

| It waits in | The work is found by |
|---|---|
| `await task`, `gather` | The future that it awaits |
| `wait`, `wait_for`, `TaskGroup`, `asyncio.run`, `Future.result`, `Thread.join` | The locals of that function |
| `to_thread`, `run_in_executor`, AnyIO's threads | The future that each pool thread is working on |

Python has no public way to do most of this, so each step gives up quietly if it finds nothing. No code of the
application's is run, and only a module's and a function's name are taken.
"""

import concurrent.futures
import dis
import gc
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextvars import Context
from functools import cached_property, lru_cache
from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, GeneratorType
from typing import TYPE_CHECKING, Any

from otel_deadline._runtime.context import RunProxy, ambient
from otel_deadline._runtime.tasks import is_asyncio, running_task

if TYPE_CHECKING:
    import asyncio

Place = tuple[int, "asyncio.Task[Any] | None"]
"""A thread's ID, and the task that it was running."""

_MOST_FOLLOWED = 64
_LONGEST_CHAIN = 1000
_NOT_THE_APPLICATION = (
    os.path.dirname(threading.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    sysconfig.get_path("scripts") + os.sep,
    "<frozen ",
)
_JOINS = {
    ("asyncio.tasks", "wait_for"): "fut",
    ("asyncio.tasks", "_wait"): "fs",
    ("asyncio.taskgroups", "__aexit__"): "self",
    ("asyncio.base_events", "run_until_complete"): "future",
    ("anyio._backends._asyncio", "__aexit__"): "self",
    ("concurrent.futures._base", "result"): "self",
    ("concurrent.futures._base", "wait"): "fs",
    ("concurrent.futures._base", "as_completed"): "fs",
    ("threading", "join"): "self",
}
"""Functions that wait for other work, each with the local variable that holds it."""
_FRAME_AND_AWAITED: dict[type, Callable[[Any], tuple[FrameType | None, object]]] = {
    CoroutineType: lambda each: (each.cr_frame, each.cr_await),
    GeneratorType: lambda each: (each.gi_frame, each.gi_yieldfrom),
    AsyncGeneratorType: lambda each: (each.ag_frame, each.ag_await),
}
_WRAPPERS = ("FutureIter", "async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable")


def here() -> Place:
    return threading.get_ident(), running_task()


class Stacks:
    """A look at the process's threads and tasks. What it has to search for is found once, and serves every run."""

    def __init__(self) -> None:
        self._tasks: dict[asyncio.AbstractEventLoop, dict[int, list[asyncio.Task[Any]]]] = {}

    def function_at(self, place: Place, run: object, name: str | None) -> str | None:
        """Where the work that began at `place` is now. Of several branches, one with a function `name` is chosen."""
        thread = place[0]
        found: list[tuple[bool, int, str]] = []
        branches = [(start, 0, False) for start in self._starts(place, run)]
        for work, depth, is_named in branches:  # Grows as it goes.
            frames, awaited = self._frames(work, thread)
            own = [frame for frame in frames if _is_the_applications(frame)]
            is_named = is_named or any(frame.f_code.co_name == name for frame in own)
            if own:
                found.append((is_named, depth, _name_of(own[-1])))
            beyond = frames[frames.index(own[-1]) :] if own else frames
            for inner in self._waited_for(beyond, awaited):
                if len(branches) < _MOST_FOLLOWED:
                    branches.append((inner, depth + 1, is_named))
        return max(found)[2] if found else None

    def is_asleep(self, place: Place, run: object) -> bool:
        """Whether the work that began at `place` sleeps, or waits only for other work that does."""
        works, any_sleeps = self._starts(place, run), False
        for work in works:  # Grows as it goes.
            frames, awaited = self._frames(work, place[0])
            if _sleeps(frames, awaited):
                any_sleeps = True
            elif (inner := list(self._waited_for(frames, awaited))) and len(works) < _MOST_FOLLOWED:
                works += [each for each in inner if each not in works]
            else:
                return False
        return any_sleeps

    def _starts(self, place: Place, run: object) -> list[Any]:
        """A framework may call its hooks in a short task of their own. The work is then in another task of the run."""
        thread, task = place
        return [thread] if task is None else self._tasks_of(task, run)[:_MOST_FOLLOWED] if task.done() else [task]

    def _frames(self, work: Any, thread: int) -> tuple[list[FrameType], object]:
        """A thread's or a task's frames, outermost first, and the future that a task awaits."""
        if isinstance(work, int):
            return self._stack(work), None
        frames, awaited = _await_chain(work.get_coro())
        if frames and getattr(work.get_coro(), "cr_running", False):  # It is blocking its event loop.
            stack = self._stack(thread)
            return stack[stack.index(frames[0]) :] if frames[0] in stack else frames, None
        return frames, awaited

    def _waited_for(self, frames: list[FrameType], awaited: object) -> Iterator[Any]:
        """The tasks, and the IDs of the threads, that these frames are waiting for."""
        held: list[Any] = [awaited]
        for frame in frames:
            if local := _JOINS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name)):
                held.append(frame.f_locals.get(local))
        for each in held:  # Grows as it goes.
            if (is_asyncio("Future", each) or isinstance(each, concurrent.futures.Future)) and each.done():
                continue
            if is_asyncio("Task", each):
                yield each
            elif isinstance(each, threading.Thread):
                yield each.ident or 0
            elif isinstance(each, set | list):
                held += list(each)[:_MOST_FOLLOWED]
            elif members := getattr(each, "_children", None) or getattr(each, "_tasks", None):  # A gather or a group
                held.append(members)
            elif each is not None and (thread := self._pool_threads.get(id(each))):
                yield thread

    @cached_property
    def _innermost_frames(self) -> dict[int, FrameType]:
        frames = sys._current_frames()
        # Our own frames would hold this object in a cycle, and with it every thread's local variables.
        own: FrameType | None = frames.pop(threading.get_ident(), None)
        while own and not _is_the_applications(own):
            own = own.f_back
        return {**frames, threading.get_ident(): own} if own else frames

    def _stack(self, thread: int) -> list[FrameType]:
        frames, frame = [], self._innermost_frames.get(thread)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        return frames[::-1]

    @cached_property
    def _pool_threads(self) -> dict[int, int]:
        """The threads of pools, by the `id` of each future that waits for their present job."""
        threads = {}
        for thread in self._innermost_frames:
            for frame in self._stack(thread)[:8]:
                module = frame.f_globals.get("__name__")
                if module == "anyio._backends._asyncio" and "future" in frame.f_code.co_varnames:
                    threads[id(frame.f_locals.get("future"))] = thread
                elif module == "concurrent.futures.thread" and frame.f_code.co_qualname == "_WorkItem.run":
                    future = getattr(frame.f_locals.get("self"), "future", None)
                    threads[id(future)] = thread
                    for callback in list(getattr(future, "_done_callbacks", ())):  # One holds asyncio's future.
                        for held in gc.get_referents(*getattr(callback, "__closure__", None) or ()):
                            if is_asyncio("Future", held):
                                threads[id(held)] = thread
        return threads

    def _tasks_of(self, ended: "asyncio.Task[Any]", run: object) -> "list[asyncio.Task[Any]]":
        """The tasks in the loop of `ended` whose context holds `run`."""
        import asyncio  # Loaded already, since there is a task.

        loop = ended.get_loop()
        if loop not in self._tasks:
            by_run = self._tasks[loop] = {}
            for task in asyncio.all_tasks(loop):
                for held in gc.get_referents(task):  # `Task.get_context` came with Python 3.12.
                    if type(held) is Context and (entry := held.get(ambient)):
                        by_run.setdefault(id(entry._fallback if isinstance(entry, RunProxy) else entry), []).append(
                            task
                        )
        return self._tasks[loop].get(id(run), [])


def calling_frame() -> FrameType | None:
    """The innermost frame of the application on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame and not _is_the_applications(frame):
        frame = frame.f_back
    return frame


def calling_function() -> str | None:
    return frame.f_code.co_name.strip("<>") if (frame := calling_frame()) else None


def _sleeps(frames: list[FrameType], awaited: object) -> bool:
    """Whether they end in a `sleep`, or in the application's own `Event.wait`, which is a sleep that can be ended."""
    for index in range(max(len(frames) - 3, 0), len(frames)):
        code = frames[index].f_code
        if code.co_name == "sleep":
            return True
        if code.co_qualname == "Event.wait":
            return (
                index == 0 or frames[index - 1].f_code.co_name == "wait_for" or _is_the_applications(frames[index - 1])
            )
    return bool(frames) and awaited is None and frames[-1].f_lineno in _lines_that_sleep(frames[-1].f_code)


@lru_cache(maxsize=256)
def _lines_that_sleep(code: CodeType) -> frozenset[int | None]:
    """`time.sleep` has no frame of its own."""
    named = (each for each in dis.get_instructions(code) if each.opcode in dis.hasname and each.argval == "sleep")
    return frozenset(each.positions.lineno for each in named if each.positions)


def _await_chain(awaited: Any) -> tuple[list[FrameType], object]:
    frames = []
    for _ in range(_LONGEST_CHAIN):
        if step := _FRAME_AND_AWAITED.get(type(awaited)):
            frame, awaited = step(awaited)
            if frame is None:
                break
            frames.append(frame)
            if frame.f_globals.get("__name__") == "otel_deadline._runtime.decorate" and frame.f_code.co_name == "drive":
                awaited = frame.f_locals.get("steps")
        elif type(awaited).__name__ in _WRAPPERS:
            awaited = next((each for each in gc.get_referents(awaited) if type(each) is not type), None)
        else:
            break
    return frames, awaited if is_asyncio("Future", awaited) else None


def _is_the_applications(frame: FrameType) -> bool:
    # Generated code has no file of its own, and belongs to the module whose globals it uses.
    file = frame.f_globals.get("__file__")
    return _is_an_application_file(file if isinstance(file, str) else frame.f_code.co_filename)


@lru_cache(maxsize=4096)
def _is_an_application_file(file: str) -> bool:
    return not (file.startswith(_NOT_THE_APPLICATION) or "site-packages" in file or "dist-packages" in file)


def _name_of(frame: FrameType) -> str:
    module, function = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    # A loader may name a module after its path, which must not leave the process.
    is_a_name = isinstance(module, str) and all(part.isidentifier() for part in module.split("."))
    return f"{module}.{function}" if is_a_name else function
