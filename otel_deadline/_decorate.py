"""A run as a decorator. A generator gets a context of its own, so that its run is current only while it executes."""

import contextvars
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from otel_deadline._alarm import innermost, open_alarms

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Block(Protocol):
    """A scope, or an adapter's agent call."""

    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None: ...
    async def __aenter__(self) -> object: ...
    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None: ...


def decorate(function: _Function, scope: Callable[[], _Block]) -> _Function:
    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with scope():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        def body() -> Generator[Any, Any, Any]:
            with scope():
                return (yield from function(*args, **kwargs))

        return (yield from _drive(contextvars.copy_context(), body()))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = Stream(function(*args, **kwargs), scope())
        resume = stream.start()
        while True:
            try:
                item = await stream.advance(resume)
            except StopAsyncIteration:
                return
            try:
                resume = stream.generator.asend((yield item))
            except GeneratorExit as closing:
                await stream.close(closing)
                raise
            except BaseException as error:
                resume = stream.generator.athrow(error)

    if not callable(function):
        raise TypeError(f"a run can decorate only a function, not {type(function).__name__}")
    if isinstance(function, staticmethod):
        return cast(_Function, staticmethod(decorate(function.__func__, scope)))
    kinds: list[tuple[Callable[[object], bool], Callable[..., Any]]] = [
        (inspect.isasyncgenfunction, async_generator),
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
    ]
    call = type(function).__call__
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function) or is_kind(call)), plain)
    return cast(_Function, functools.wraps(function)(wrapper))


def _drive(context: contextvars.Context, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Like `yield from steps`, with every step taken in `context`."""
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            item = context.run(resume, value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = steps.send, (yield item)
        except GeneratorExit:
            context.run(steps.close)
            raise
        except BaseException as error:
            resume, value = steps.throw, error


@types.coroutine
def _awaited_in(context: contextvars.Context, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
    return (yield from _drive(context, awaitable.__await__()))


class Stream:
    """An async generator inside a run. While it is suspended, no alarm may cancel the task that consumes it."""

    def __init__(self, generator: AsyncGenerator[Any, Any], scope: _Block) -> None:
        self.generator = generator
        self._scope = scope
        self._entered = False
        self._context = contextvars.copy_context()
        self._context.run(innermost.set, None)

    def start(self) -> Awaitable[Any]:
        # The event loop must close the wrapper alone, which closes this one in its context.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
        try:
            return self.generator.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)

    async def advance(self, resume: Awaitable[Any]) -> Any:
        return await _awaited_in(self._context, self._advance(resume))

    async def close(self, closing: GeneratorExit) -> None:
        async def close() -> None:
            await self.generator.aclose()
            raise closing

        with suppress(GeneratorExit):
            await self.advance(close())

    async def _advance(self, resume: Awaitable[Any]) -> Any:
        for alarm in open_alarms(innermost.get()):
            alarm.arm()
        if not self._entered:
            self._entered = True
            await self._scope.__aenter__()
        try:
            item = await resume
        except BaseException as error:
            await self._scope.__aexit__(None, None if isinstance(error, StopAsyncIteration) else error, None)
            raise
        for alarm in open_alarms(innermost.get()):
            alarm.disarm()
        return item
