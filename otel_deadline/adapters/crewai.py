"""CrewAI. A crew's kickoff is a run, and each agent's work on a task is a handoff of it.

Tools are followed through CrewAI's hooks, and the model through its events. The event bus calls its listeners from a
pool of threads, late and in any order, so the events are read where they are emitted.
"""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any

from otel_deadline import BudgetExhausted
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._followed import FollowedCall, read_usage
from otel_deadline.integration import ModelCall, Options, Stop, ToolCall, contained

with extra("crewai"):
    from crewai import Agent, Crew, hooks
    from crewai.events.event_bus import CrewAIEventsBus

    from otel_deadline.adapters._instrumentor import Instrumentor, LatePatch, Patch

__all__ = ["CrewAIInstrumentor"]

_EXECUTORS = ("crewai.agents.agent_executor", "crewai.agents.crew_agent_executor", "crewai.experimental.agent_executor")
"""The modules in which one release or another has the agent's loop."""


def _role(agent: Any) -> str:
    """The role as it was written. CrewAI fills the crew's inputs into `role`, and those must not leave the process."""
    return " ".join((getattr(agent, "_original_role", None) or agent.role).split())


class _Call(FollowedCall):
    """The call of a crew or of an agent."""

    def __init__(self, worker: Any, options: Options, work: Any) -> None:
        if isinstance(worker, Agent):
            super().__init__(_role(worker), options)
            self.limit = worker.max_iter
            self.input = getattr(work, "description", work)
        else:  # Every crew is called "crew" by default. This is the name that its spans would give it.
            roles = ", ".join(sorted(map(_role, worker.agents)))
            super().__init__(f"Crew({roles})" if worker.name in (None, "", "crew") else worker.name, options)
        self.worker = worker
        outer = self.current()
        self.crew = outer if outer and isinstance(outer.worker, Crew) else None
        self.requests: dict[str, ModelCall] = {}
        self.uses: dict[int, ToolCall] = {}
        """The open tool calls, by the identity of their arguments, which both hooks are given."""

    def explain(self, error: BaseException | None) -> Stop | None:
        stop = super().explain(error)
        if self.crew:  # A crew's answer is that of its last agent, and so is its ending.
            self.crew.ending = stop and stop._replace(steps=None)
        return stop

    def finish(self, result: Any) -> Any:
        self.output = getattr(result, "raw", result)
        return result

    @contained
    def read_event(self, event: Any) -> None:
        if event.type == "llm_call_started":
            try:
                self.requests[event.call_id] = self.ask(event.model)
            except BudgetExhausted as refusal:
                self.refusal = refusal
                raise
        elif event.type == "llm_stream_chunk" and (request := self.requests.get(event.call_id)):
            request.streamed()
        elif event.type.startswith("llm_call_") and (request := self.requests.pop(event.call_id, None)):
            request.finish_reason = getattr(event, "finish_reason", None)
            read_usage(request, getattr(event, "usage", None))
            request.end(failed=event.type == "llm_call_failed")


def _call_for(options: Options, worker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
    """A new call, or None if this is part of the current one: an agent tries again by calling itself."""
    if (outer := _Call.current()) and outer.worker is worker:
        if outer.refusal:
            raise outer.refusal
        outer.ending = None
        return None
    if isinstance(worker, Crew) and getattr(worker, "stream", False):  # It returns at once, and calls itself later.
        return None
    return _Call(worker, options, args[0] if args else kwargs.get("task") or kwargs.get("messages"))


def _work(options: Options, method: Any, worker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _call_for(options, worker, args, kwargs)) is None:
        return method(*args, **kwargs)
    with call:
        return call.finish(method(*args, **kwargs))


async def _work_async(options: Options, method: Any, worker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _call_for(options, worker, args, kwargs)) is None:
        return await method(*args, **kwargs)
    async with call:
        return call.finish(await method(*args, **kwargs))


def _kickoff(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Inside an event loop, `Agent.kickoff` only returns the coroutine of `kickoff_async`."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return method(*args, **kwargs)
    return _work(options, method, agent, args, kwargs)


def _emit(options: Options, method: Any, bus: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if call := _Call.current():
        call.read_event(args[1] if len(args) > 1 else kwargs.get("event"))
    return method(*args, **kwargs)


def _last_answer(options: Options, method: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """At its limit, or after too many repeats, an agent asks once more and returns as if it had finished."""
    if call := _Call.current():
        spent = call.limit is not None and call.steps >= call.limit
        call.ending = Stop("step_limit", "max_iter", call.limit) if spent else Stop("step_limit", "repeated_tool_calls")
    return method(*args, **kwargs)


def _before_tool(context: Any) -> bool | None:
    """CrewAI swallows a hook's exception, and skips the tool if the hook returns False."""
    if (call := _Call.current()) is None:
        return None
    try:
        if context.tool is None:
            call.invalid_call(context.tool_name)
        else:
            call.uses[id(context.tool_input)] = call.begin_tool(context.tool_name, context.tool_input)
    except BudgetExhausted as refusal:
        call.refusal = refusal
        return False
    return None


def _after_tool(context: Any) -> None:
    if (call := _Call.current()) and (use := call.uses.pop(id(context.tool_input), None)):
        use.end(context.tool_result, failed=str(context.tool_result).startswith("Error executing tool"))


class CrewAIInstrumentor(Instrumentor):
    """`CrewAIInstrumentor().instrument()` makes each kickoff of a crew or agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("crewai >= 1.15.18",)

    def _patches(self) -> Iterable[Patch]:
        return [
            (Crew, "kickoff", _work),
            (Crew, "akickoff", _work_async),
            (Agent, "execute_task", _work),
            (Agent, "aexecute_task", _work_async),
            (Agent, "kickoff", _kickoff),
            (Agent, "kickoff_async", _work_async),
            (CrewAIEventsBus, "emit", _emit),
        ]

    def _late_patches(self) -> Iterable[LatePatch]:
        return [(module, "handle_max_iterations_exceeded", _last_answer) for module in _EXECUTORS]

    def _instrument(self, **kwargs: Any) -> None:
        super()._instrument(**kwargs)
        hooks.register_before_tool_call_hook(_before_tool)
        hooks.register_after_tool_call_hook(_after_tool)

    def _uninstrument(self, **kwargs: Any) -> None:
        hooks.unregister_before_tool_call_hook(_before_tool)
        hooks.unregister_after_tool_call_hook(_after_tool)
        super()._uninstrument(**kwargs)
