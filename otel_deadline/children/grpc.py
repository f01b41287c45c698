"""The budget as the deadline of gRPC calls, and a caller's deadline as a server's budget."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, Unpack

import grpc

from otel_deadline._runtime import scope as _scope
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.scope import Scope
from otel_deadline._runtime.terms import TermArguments
from otel_deadline._runtime.values import Duration, duration, seconds
from otel_deadline.children import shorter, timeout

__all__ = ["accept", "aio_interceptors", "limit", "run"]

_Context: TypeAlias = "grpc.ServicerContext | grpc.aio.ServicerContext[Any, Any]"
_NO_DEADLINE = 1e9
"""A blocking server reports a call with no deadline as one with billions of seconds."""


def limit(channel: grpc.Channel) -> grpc.Channel:
    """Wrap `channel`, so that each call ends with the budget of the run that is current then.

    A call for which no time is available raises `BudgetExhausted`.
    """
    return grpc.intercept_channel(channel, _Interceptor())


def aio_interceptors() -> list[grpc.aio.ClientInterceptor]:
    """Interceptors that do what `limit` does, for a `grpc.aio` channel. Give them to it as `interceptors=`."""
    return [_UnaryUnary(), _UnaryStream(), _StreamUnary(), _StreamStream()]


def run(
    context: _Context, task: str, *, expect: str | None, enforce: bool = True, **terms: Unpack[TermArguments]
) -> Scope:
    """`od.run` for a handler: it ends no later than the call, and is cancelled if the caller hangs up.

    `context` is the handler's servicer context. The other arguments, and what is raised, are those of `od.run`.
    """
    terms["timeout"] = _time_left(context, terms.get("timeout"))
    return _tied_to(context, _scope.run(task, expect=expect, detached=True, enforce=enforce, **terms))


def accept(context: _Context, *, estimate: Duration | None = None, enforce: bool = True) -> Scope:
    """`od.accept` for a handler whose caller passed `metadata=tuple(handoff.ticket.items())`.

    `context` is the handler's servicer context. The other arguments, and what is raised, are those of `od.accept`.
    """
    metadata: Any = context.invocation_metadata() or ()
    return _tied_to(
        context, _scope.accept(dict(metadata), timeout=_time_left(context), estimate=estimate, enforce=enforce)
    )


def _time_left(context: _Context, own: Duration | None = None) -> float:
    left = context.time_remaining()
    return shorter(seconds(duration("timeout", own)), math.inf if left is None or left > _NO_DEADLINE else max(left, 0))


def _tied_to(context: _Context, scope: Scope) -> Scope:
    def begin() -> Run:
        run = scope.open()

        def call_ended() -> None:
            if not run._closed:
                run.cancel()

        # grpc.aio cancels the handler's task by itself.
        if isinstance(context, grpc.ServicerContext) and not context.add_callback(call_ended):
            call_ended()
        return run

    return Scope(begin)


class _Fields(NamedTuple):
    method: str
    timeout: float | None
    metadata: Any
    credentials: Any
    wait_for_ready: bool | None
    compression: Any


class _Details(_Fields, grpc.ClientCallDetails):
    pass


def _in_time(continuation: Callable[..., Any], details: Any, request: Any) -> Any:
    if (budget := timeout(name="grpc")) is not None:
        fields: dict[str, Any] = {name: getattr(details, name, None) for name in _Fields._fields}
        details = _Details(**fields)._replace(timeout=shorter(details.timeout, budget))
    return continuation(details, request)


async def _in_time_async(continuation: Callable[..., Any], details: Any, request: Any) -> Any:
    if (budget := timeout(name="grpc")) is not None:
        details = details._replace(timeout=shorter(details.timeout, budget))
    return await continuation(details, request)


_BLOCKING: Any = staticmethod(_in_time)
_ASYNC: Any = staticmethod(_in_time_async)


class _Interceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = intercept_stream_stream = _BLOCKING


# grpc.aio files each interceptor under one kind of call alone.
class _UnaryUnary(grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = _ASYNC


class _UnaryStream(grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = _ASYNC


class _StreamUnary(grpc.aio.StreamUnaryClientInterceptor):
    intercept_stream_unary = _ASYNC


class _StreamStream(grpc.aio.StreamStreamClientInterceptor):
    intercept_stream_stream = _ASYNC
