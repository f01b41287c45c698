"""A run as a decorator, of a function, a coroutine function or either kind of generator.

A generator shares the context of whoever reads it, so a run entered in it would be current in the reader too. To
prevent that, a decorated generator gets a context of its own, and each of its steps is taken in that context: by
`drive` for a plain generator, and by `Stream` for an async one.
"""

import contextvars
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from otel_deadline._runtime.cancel_timer import innermost, open_timers

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Block(Protocol):
    """A scope, or an adapter's agent call."""

    async def __aenter__(self) -> object: ...
    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None: ...


class _Scope(_Block, Protocol):
    def __enter__(self) -> object: ...
    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None: ...
    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


def decorate(function: _Function, scope: Callable[[], _Scope]) -> _Function:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return scope()._call(function, args, kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with scope():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        def body() -> Generator[Any, Any, Any]:
            with scope():
                return (yield from function(*args, **kwargs))

        return (yield from drive(contextvars.copy_context(), body()))

    @streaming
    async def async_generator(*args: Any, **kwargs: Any) -> Stream:
        return Stream(function(*args, **kwargs), scope())

    if isinstance(function, staticmethod | classmethod):
        return cast(_Function, type(function)(decorate(function.__func__, scope)))
    if not callable(function):
        raise TypeError(f"a run can decorate only a function, not {type(function).__name__}")
    kinds: list[tuple[Callable[[object], bool], Callable[..., Any]]] = [
        (inspect.isasyncgenfunction, async_generator),
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
    ]
    call = type(function).__call__
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function) or is_kind(call)), plain)
    return cast(_Function, functools.wraps(function)(wrapper))


def streaming(begin: Callable[..., Awaitable["Stream"]]) -> Callable[..., AsyncGenerator[Any, Any]]:
    """An async generator function that stands in for the stream that `begin` gives.

    The event loop closes every unfinished async generator that it knows of, all at once, which fails if one is reading
    another. So the loop is shown only this wrapper, which closes the inner generator itself.
    """

    async def items(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = await begin(*args, **kwargs)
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

    return items


def drive(context: contextvars.Context, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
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
    return (yield from drive(context, awaitable.__await__()))


class Stream:
    """An async generator inside a run. While it is suspended, no timer may cancel the task that consumes it."""

    def __init__(self, generator: AsyncGenerator[Any, Any], scope: _Block) -> None:
        self.generator = generator
        self._scope = scope
        self._entered = False
        self._context = contextvars.copy_context()
        self._context.run(innermost.set, None)

    def start(self) -> Awaitable[Any]:
        # The hooks are how the event loop learns of a generator. Hide this one from it: see `streaming`.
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
            await _awaited_in(self._context, self._advance(close()))

    async def _advance(self, resume: Awaitable[Any]) -> Any:
        for timer in open_timers(innermost.get()):
            timer.arm()
        if not self._entered:
            self._entered = True
            await self._scope.__aenter__()
        try:
            item = await resume
        except BaseException as error:
            await self._scope.__aexit__(None, None if isinstance(error, StopAsyncIteration) else error, None)
            raise
        for timer in open_timers(innermost.get()):
            timer.disarm()
        return item
