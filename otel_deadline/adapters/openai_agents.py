"""The OpenAI Agents SDK. Its runner is wrapped, and given hooks that pass every event on to the caller's own.

No hook tells of a finish reason, a streamed token or a tool's exception, so the functions that see those are wrapped
too. They find the runner's call in a context variable.
"""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from otel_deadline import BudgetExhausted, Run
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._replies import Tap
from otel_deadline.integration import Job, ModelCall, Options, contained, job_scopes, own_timeout
from otel_deadline.spans import keys
from otel_deadline.spans.names import distinct_name, label

with extra("openai-agents"):
    from agents import RunResult, RunResultStreaming, Trace, get_current_trace
    from agents.lifecycle import RunHooksBase
    from agents.run import AgentRunner
    from agents.tracing.traces import NoOpTrace, ReattachedTrace, TraceImpl

    from otel_deadline.adapters._instrumentor import Instrumentor, LatePatch, Patch
    from otel_deadline.adapters._openai_call import Call, keep_reference
    from otel_deadline.adapters._openai_hooks import Hooks

__all__ = ["OpenAIAgentsInstrumentor"]

_current: contextvars.ContextVar[Call | None] = contextvars.ContextVar("otel_deadline.openai_agents", default=None)
_jobs: WeakKeyDictionary[Trace, Job | None] = WeakKeyDictionary()
"""The job of each trace. A trace that has finished has None, since it stays current in tasks that outlive it."""
_jobs_lock = threading.RLock()


def _job_of(trace: Trace, agent: str) -> Job | None:
    with _jobs_lock:
        if (job := _jobs.get(trace)) and job.is_full:
            job.end()
            del _jobs[trace]
        if trace not in _jobs:
            name = "" if isinstance(trace, NoOpTrace) else label(str(trace.name))  # With tracing off, its name is lost.
            _jobs[trace] = Job(distinct_name(name or "Agent workflow", [agent]))
        return _jobs[trace]


def _finish(options: Options, method: Any, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _jobs_lock:
        job, _jobs[trace] = _jobs.get(trace), None
    if job:
        job.end()
    return method(*args, **kwargs)


def _prepare(options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, dict[str, Any]]:
    """Our call, and the runner's arguments by name, with our hooks among them."""
    kwargs = {**dict(zip(("starting_agent", "input"), args, strict=False)), **kwargs}
    call = Call(options, kwargs)
    if trace := get_current_trace():
        call.job = _job_of(trace, call.agent)
    theirs = kwargs.get("hooks") or RunHooksBase()
    if isinstance(theirs, RunHooksBase):  # The SDK has its own error for anything else.
        kwargs["hooks"] = Hooks(call, theirs)
    return call, kwargs


async def _run(options: Options, method: Any, runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call, kwargs = _prepare(options, args, kwargs)
    opened, outer = None, _current.get()
    _current.set(call)
    try:
        async with call:
            opened = call.trace()
            opened.__enter__()
            call.result = await method(kwargs.pop("starting_agent"), kwargs.pop("input"), **kwargs)
            if call.result.interruptions:
                call.mark_result(call.result)
            return call.result
    finally:
        _current.set(outer)
        if opened:
            opened.__exit__(None, None, None)  # After the call has ended, and stamped the trace's span.


def _run_streamed(options: Options, method: Any, runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The loop is a task that outlives this function, so the call lives in a context of its own."""
    call, kwargs = _prepare(options, args, kwargs)
    context = contextvars.copy_context()
    context.run(_current.set, call)
    call.in_background = True
    context.run(call.__enter__)
    opened: AbstractContextManager[object] = nullcontext()

    def end(error: BaseException | None) -> None:
        call.end(error)
        opened.__exit__(None, None, None)

    try:
        opened = context.run(call.trace)
        context.run(opened.__enter__)
        call.result = result = context.run(method, kwargs.pop("starting_agent"), kwargs.pop("input"), **kwargs)
    except BaseException as error:
        context.run(end, error)
        raise
    call.mark_result(result)  # Now, since the stream may end for its reader before the call does.
    if call.run.enforce:
        loop = result.run_loop_task
        result.run_loop_task = asyncio.create_task(_within_budget(call, loop), context=context.copy())
        result.run_loop_task.add_done_callback(lambda _: loop.cancel())
        events = result.stream_events
        result.stream_events = lambda: _Events(events(), call.run)
    result.run_loop_task.add_done_callback(
        lambda task: end(asyncio.CancelledError() if task.cancelled() else task.exception()), context=context
    )
    return result


async def _within_budget(call: Call, loop: "asyncio.Task[None]") -> None:
    """Await the SDK's loop inside a step. `stream_events` raises that step's `TimeoutError`, but hides a cancel."""
    spent = call.run.cancelled or not call.run.available  # Then the loop is refused its first model call.
    async with nullcontext() if spent else call.within_budget():
        await loop


class _Events(AsyncGenerator[Any, None]):
    """`stream_events`, which times out by itself. So its consumer is not cancelled too, and keeps the margin."""

    def __init__(self, events: AsyncGenerator[Any, None], run: Run) -> None:
        self._events = events
        self._run = run

    async def asend(self, value: None) -> Any:
        with own_timeout(self._run):
            return await self._events.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._events.athrow(*error)


def _to_state(options: Options, method: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    state = method(*args, **kwargs)
    keep_reference(result, state)
    return state


def _open_request() -> ModelCall | None:
    call = _current.get()
    return call.request if call and call.request and call.request.is_open else None


@contained
def _read_reason(request: ModelCall, reply: Any) -> None:
    """Take the finish reason from a chat completion or one of its chunks, or from a response of the Responses API."""
    if choices := getattr(reply, "choices", None):
        request.finish_reason = getattr(choices[0], "finish_reason", None) or request.finish_reason
    elif hasattr(reply, "incomplete_details"):
        request.finish_reason = getattr(reply.incomplete_details, "reason", None) or reply.status


async def _fetch(options: Options, method: Any, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if request := _open_request():
        request.finish_reason = None  # That of an earlier attempt.
    reply = await method(*args, **kwargs)
    if request:
        _read_reason(request, reply)
    return reply


def _chunks(options: Options, method: Any, handler: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) > 1 and (request := _open_request()):
        args = (args[0], Tap(args[1], partial(_read_chunk, request)), *args[2:])
    return method(*args, **kwargs)


def _read_chunk(request: ModelCall, chunk: Any) -> None:
    request.streamed()  # The SDK may hold a tool call's chunks back, and then makes no events of them.
    _read_reason(request, chunk)


def _events(options: Options, method: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    events, request = method(*args, **kwargs), _open_request()
    return Tap(events, lambda event: request.streamed()) if request else events


async def _tool_failed(
    options: Options, method: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The SDK gives a tool's exception to the model as text, unless this returns None."""
    call, error = _current.get(), kwargs.get("error")
    if call and call.is_open and isinstance(error, Exception):
        if call.may_refuse and any(isinstance(one, BudgetExhausted) for one in (error, error.__cause__)):
            return None  # The model would only try again.
        call.swallowed[getattr(kwargs.get("context"), "tool_call_id", "")] = error
    return await method(*args, **kwargs)


class OpenAIAgentsInstrumentor(Instrumentor):
    """`OpenAIAgentsInstrumentor().instrument()` makes each call of `Runner` a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("openai-agents >= 0.22",)

    def _instrument(self, **kwargs: Any) -> None:
        super()._instrument(**kwargs)
        job_scopes.add(keys.OPENAI_AGENTS)

    def _uninstrument(self, **kwargs: Any) -> None:
        job_scopes.discard(keys.OPENAI_AGENTS)
        super()._uninstrument(**kwargs)

    def _patches(self) -> Iterable[Patch]:
        return [
            (AgentRunner, "run", _run),
            (AgentRunner, "run_streamed", _run_streamed),
            *((kind, "to_state", _to_state) for kind in (RunResult, RunResultStreaming)),
            *((kind, "finish", _finish) for kind in (TraceImpl, NoOpTrace, ReattachedTrace)),
        ]

    def _late_patches(self) -> Iterable[LatePatch]:
        return [
            ("agents.tool", "maybe_invoke_function_tool_failure_error_function", _tool_failed),
            ("agents.run_internal.run_loop", "stream_response_with_retry", _events),
            ("agents.models.chatcmpl_stream_handler", "ChatCmplStreamHandler.handle_stream", _chunks),
            ("agents.models.openai_chatcompletions", "OpenAIChatCompletionsModel._fetch_response", _fetch),
            ("agents.models.openai_responses", "OpenAIResponsesModel._fetch_response", _fetch),
            ("agents.extensions.models.litellm_model", "LitellmModel._fetch_response", _fetch),
            ("agents.extensions.models.any_llm_model", "AnyLLMModel._fetch_chat_response", _fetch),
        ]
