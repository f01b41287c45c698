"""smolagents. `run` is wrapped, and so are the methods that take a step, since its callbacks only tell of a step's end.

A step is a generator. It asks the model, yields the tokens, then yields the tool calls and makes them. So the request
is over at the first item that is no token.
"""

from collections.abc import Collection, Generator, Iterable
from contextlib import nullcontext
from typing import Any

from otel_deadline import BudgetExhausted, bind
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._followed import FollowedCall, read_raw_reply, read_usage
from otel_deadline.integration import ModelCall, Options, Stop, ToolCall, contained, stop_shown_by, watch_stream

with extra("smolagents"):
    from smolagents import CodeAgent, LocalPythonExecutor, MultiStepAgent, ToolCallingAgent
    from smolagents.models import ChatMessageStreamDelta
    from smolagents.utils import AgentGenerationError, AgentParsingError, AgentToolCallError
    from wrapt import FunctionWrapper

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["SmolagentsInstrumentor"]

_RUN_ARGUMENTS = ("task", "stream", "reset", "images", "additional_args", "max_steps")
_ANSWER = "final_answer"
"""The tool through which every agent answers."""


class _Call(FollowedCall):
    code: ToolCall | None = None
    """The code that a `CodeAgent` ran last."""

    def __init__(self, agent: Any, options: Options, given: dict[str, Any]) -> None:
        super().__init__(agent.name or type(agent).__name__, options)
        self.runner = agent
        self.input = given.get("task"), given.get("additional_args")
        self.limit = given.get("max_steps") or agent.max_steps

    def explain(self, error: BaseException | None) -> Stop | None:
        if error is None:
            return super().explain(None)
        if self.runner.interrupt_switch:
            return Stop("cancelled", "interrupt")
        if isinstance(error, AgentGenerationError) and error.__cause__:
            return super().explain(error) or stop_shown_by(error.__cause__)
        return super().explain(error)

    def ask_model(self) -> ModelCall:
        return self.ask(getattr(self.runner.model, "model_id", None))

    @contained
    def watch_tools_in_code(self) -> None:
        """The executor runs code in a thread that has no context, so give it tools that bring this call along."""
        agent = self.runner
        if isinstance(executor := getattr(agent, "python_executor", None), LocalPythonExecutor):
            tools = {**agent.tools, **agent.managed_agents}
            executor.send_tools(
                {name: tool if name == _ANSWER else self._watched(name, tool) for name, tool in tools.items()}
            )

    def _watched(self, name: str, tool: Any) -> Any:
        def use_tool(method: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if self.code:
                self.code.arguments = (
                    None  # The same calls with the same output are a repeat, however they are written.
                )
            try:
                use = self.begin_tool(name, kwargs | {str(place): value for place, value in enumerate(args)})
            except BudgetExhausted as refusal:
                self.refusal = refusal
                raise
            with use:
                use.result = method(*args, **kwargs)
                return use.result

        return FunctionWrapper(tool, bind(use_tool))


def _run(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = dict(zip(_RUN_ARGUMENTS, args, strict=False)) | kwargs
    call = _Call(agent, options, given)
    if given.get("stream"):
        steps = method(*args, **kwargs)
        return watch_stream(call, lambda: steps)
    with call:
        return method(*args, **kwargs)


@contained
def _end_request(request: ModelCall, step: Any) -> None:
    if request.is_open:
        read_raw_reply(request, getattr(getattr(step, "model_output_message", None), "raw", None))
        read_usage(request, getattr(step, "token_usage", None))
        request.end()


def _step(
    options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Generator[Any, Any, None]:
    """Follow an action step, or a planning step. The first is given its record, and the second yields it."""
    if (call := _Call.current()) is None:
        yield from method(*args, **kwargs)
        return
    record = next((given for given in (*args, *kwargs.values()) if hasattr(given, "token_usage")), None)
    call.watch_tools_in_code()
    request, code = call.ask_model(), None
    try:
        for item in method(*args, **kwargs):
            if isinstance(item, ChatMessageStreamDelta):
                request.streamed()
            else:
                _end_request(request, record or item)
                if isinstance(agent, CodeAgent) and hasattr(item, "arguments"):
                    call.code = code = call.begin_tool("python_interpreter", item.arguments)
                elif getattr(item, "is_final_answer", False):
                    call.output = item.output
            yield item
    except AgentParsingError:
        _end_request(request, record)
        call.invalid_call(None)
        raise
    except BaseException as error:
        (code or request).end(error=error)
        raise
    if code:
        code.end(getattr(record, "observations", None))


def _tool(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = dict(zip(("tool_name", "arguments"), args, strict=False)) | kwargs
    call, name = _Call.current(), given.get("tool_name")
    if call is None or name == _ANSWER:
        return method(*args, **kwargs)
    if name not in agent.tools and name not in agent.managed_agents:
        call.invalid_call(name)
        return method(*args, **kwargs)
    with call.begin_tool(str(name), given.get("arguments")) as use:
        try:
            use.result = method(*args, **kwargs)
        except AgentToolCallError:
            use.discard()
            call.invalid_call(name, registered=True)
            raise
        return use.result


def _last_answer(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """At its limit, an agent asks the model once more, and returns that answer as if it had finished."""
    if call := _Call.current():
        call.ending = Stop("step_limit", "max_steps", steps=call.limit)
    with call.ask_model() if call else nullcontext() as request:
        message = method(*args, **kwargs)
        if request:
            read_usage(request, getattr(message, "token_usage", None))
        return message


class SmolagentsInstrumentor(Instrumentor):
    """`SmolagentsInstrumentor().instrument()` makes each `run` of an agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("smolagents >= 1.24",)

    def _patches(self) -> Iterable[Patch]:
        return [
            (MultiStepAgent, "run", _run),
            (MultiStepAgent, "provide_final_answer", _last_answer),
            (MultiStepAgent, "_generate_planning_step", _step),
            (ToolCallingAgent, "_step_stream", _step),
            (ToolCallingAgent, "execute_tool_call", _tool),
            (CodeAgent, "_step_stream", _step),
        ]
