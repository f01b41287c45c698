"""LlamaIndex's agents and `AgentWorkflow`.

`run` returns at once and the work goes on in a task, so the dispatcher tells when a call begins and ends, and of each
token. The dispatcher swallows exceptions and so could refuse nothing, which is why steps and tools are wrapped.
"""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Any

from otel_deadline import shared_processor
from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._followed import FollowedCall, read_raw_reply
from otel_deadline.integration import Options, Stop, contained

with extra("llamaindex"):
    from llama_index.core.agent.workflow import (
        AgentWorkflow,
        BaseWorkflowAgent,
        CodeActAgent,
        FunctionAgent,
        ReActAgent,
    )
    from llama_index.core.agent.workflow.base_agent import DEFAULT_MAX_ITERATIONS
    from llama_index.core.instrumentation import get_dispatcher
    from llama_index.core.instrumentation.event_handlers import BaseEventHandler
    from llama_index.core.instrumentation.events.llm import LLMChatEndEvent, LLMChatInProgressEvent
    from llama_index.core.instrumentation.span_handlers import NullSpanHandler
    from workflows.errors import WorkflowRuntimeError

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["LlamaIndexInstrumentor"]


class _Call(FollowedCall):
    def __init__(self, workflow: Any, options: Options, span: str, start: Any) -> None:
        super().__init__(workflow.root_agent if isinstance(workflow, AgentWorkflow) else workflow.name, options)
        self.span = span
        """The ID of the dispatcher's span for the run."""
        given: Any = start.get if start is not None else {}.get
        self.input = getattr(given("user_msg"), "content", given("user_msg"))
        self.limit = given("max_iterations") or DEFAULT_MAX_ITERATIONS
        self.waits = ExitStack()
        """Holds a wait open while a tool waits for an event, such as a person's answer."""

    def explain(self, error: BaseException | None) -> Stop | None:
        if self.limit and self.steps >= self.limit and (error is None or isinstance(error, WorkflowRuntimeError)):
            return Stop("step_limit", "max_iterations")  # With `early_stopping_method="generate"` nothing is raised.
        return super().explain(error)

    @contained
    def read_output(self, output: Any, tools: Any) -> None:
        self.output = output.response.content
        known = {tool.metadata.name for tool in tools}
        if output.retry_messages or any(asked.tool_name not in known for asked in output.tool_calls):
            self.invalid_call(None)


class _Runs(NullSpanHandler):
    """The dispatcher calls these in the run's own task, whose context its steps inherit."""

    @contained
    def span_enter(self, id_: str, bound_args: Any, instance: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(instance, BaseWorkflowAgent | AgentWorkflow) and "start_event" in bound_args.arguments:
            shared_processor.attach()
            _Call(instance, LlamaIndexInstrumentor().options, id_, bound_args.arguments["start_event"]).__enter__()

    @contained
    def span_exit(self, id_: str, *args: Any, result: Any = None, **kwargs: Any) -> None:
        if (call := _Call.current()) and call.span == id_:
            if result is None:
                call.ending = Stop("cancelled")
            call.waits.close()
            call.__exit__(None, None, None)

    @contained
    def span_drop(self, id_: str, *args: Any, err: BaseException | None = None, **kwargs: Any) -> None:
        if (call := _Call.current()) and call.span == id_:
            call.waits.close()
            call.__exit__(None, err, None)


class _Tokens(BaseEventHandler):
    @contained
    def handle(self, event: Any, **kwargs: Any) -> None:
        if isinstance(event, LLMChatInProgressEvent | LLMChatEndEvent) and event.response:
            call = _Call.current()
            if call and call.request and call.request.is_open:
                call.request.streamed()
                read_raw_reply(call.request, event.response.raw)


async def _step(options: Options, method: Any, agent: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _Call.current()) is None:
        return await method(*args, **kwargs)
    call.hand_over(agent.name)
    call.ending = None
    with call.ask(getattr(agent.llm, "model", None)):
        output = await method(*args, **kwargs)
    call.read_output(output, args[2] if len(args) > 2 else kwargs.get("tools"))
    return output


async def _tool(options: Options, method: Any, workflow: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _Call.current()) is None or len(args) != 3:
        return await method(*args, **kwargs)
    _, tool, arguments = args
    name = tool.metadata.name
    call.waits.close()
    use = call.begin_tool(name, arguments)
    try:
        output = await method(*args, **kwargs)
    except Exception:  # A tool's own exception is returned. This one makes it wait for an event, and then run again.
        use.discard()
        call.waits.enter_context(call.run.waiting(name))
        raise
    if output.is_error:
        use.end(output.content, failed=True)
    elif name == "handoff":  # `hand_over` counts it. Its text holds the model's reason, which differs each time.
        use.discard()
    else:
        use.end(output.content)
        if tool.metadata.return_direct:
            call.ending, call.output = Stop("done_tool", name), output.content
    return output


class LlamaIndexInstrumentor(Instrumentor):
    """`LlamaIndexInstrumentor().instrument()` makes each `run` of an agent a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("llama-index-core >= 0.14.24",)

    def _patches(self) -> Iterable[Patch]:
        steps = [(kind, "take_step", _step) for kind in (FunctionAgent, ReActAgent, CodeActAgent)]
        return [*steps, (BaseWorkflowAgent, "_call_tool", _tool), (AgentWorkflow, "_call_tool", _tool)]

    def _instrument(self, **kwargs: Any) -> None:
        super()._instrument(**kwargs)
        root = get_dispatcher()
        root.span_handlers = [_Runs(), *root.span_handlers]  # First, so that other handlers' spans are inside the run.
        root.add_event_handler(_Tokens())

    def _uninstrument(self, **kwargs: Any) -> None:
        root = get_dispatcher()
        root.span_handlers = [handler for handler in root.span_handlers if not isinstance(handler, _Runs)]
        root.event_handlers = [handler for handler in root.event_handlers if not isinstance(handler, _Tokens)]
        super()._uninstrument(**kwargs)
