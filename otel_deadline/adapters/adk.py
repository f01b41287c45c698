"""Google's Agent Development Kit. `Runner.run_async` is wrapped, and the runner is given a plugin."""

from collections.abc import AsyncGenerator, Collection, Iterable
from typing import Any

from otel_deadline.adapters._extras import extra
from otel_deadline.adapters._followed import FollowedCall, read_usage
from otel_deadline.integration import ModelCall, Options, Stop, ToolCall, contain, contained, watch_async_stream

with extra("adk"):
    from google.adk.agents import RunConfig
    from google.adk.agents.invocation_context import LlmCallsLimitExceededError
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools import BaseTool

    from otel_deadline.adapters._instrumentor import Instrumentor, Patch

__all__ = ["ADKInstrumentor"]

_PLUGIN = "otel_deadline"
_REFERENCE = "otel_deadline.pause"
"""The key, in the `custom_metadata` of an event that asks a person, of the paused run's reference."""
_ASKS_A_PERSON = ("adk_request_confirmation", "adk_request_credential", "adk_request_input")


def _parts(content: Any) -> list[Any]:
    return getattr(content, "parts", None) or []


def _text(content: Any) -> str | None:
    return "".join(part.text or "" for part in _parts(content)) or None


class _Call(FollowedCall):
    """One invocation. The agents of a workflow share it, and may work at the same time."""

    remembers_pause = False

    def __init__(self, runner: Any, options: Options) -> None:
        super().__init__(runner.agent.name, options)
        self.requests: dict[str, ModelCall] = {}
        """Each agent's last request, by the agent's name."""
        self.uses: dict[int, ToolCall] = {}
        """The open tool calls, by the identity of their context."""
        self.speaker = self.agent
        """The agent whose answer ends the invocation."""
        self.answered = False
        """Whether the last event was a final response."""

    @contained
    def read_arguments(self, runner: Any, given: dict[str, Any]) -> None:
        if runner.plugin_manager.get_plugin(_PLUGIN) is None:
            runner.plugin_manager.plugins.insert(0, _Plugin(_PLUGIN))  # A plugin that answers hides the later ones.
        limit = (given.get("run_config") or RunConfig()).max_llm_calls
        self.limit = limit if limit > 0 else None
        self.input = _text(given.get("new_message"))
        self.pause_key = ("adk", runner.app_name, given.get("user_id"), given.get("session_id"))

    async def find_pause(self, runner: Any, given: dict[str, Any]) -> None:
        """If the message answers a request to a person, take the reference from the event that made the request."""
        try:
            answers = (part.function_response for part in _parts(given.get("new_message")))
            if not (ids := {answer.id for answer in answers if answer and answer.name in _ASKS_A_PERSON}):
                return
            where = {"app_name": runner.app_name, "user_id": given["user_id"], "session_id": given["session_id"]}
            session = await runner.session_service.get_session(**where)
            for event in session.events if session else ():
                if not ids.isdisjoint(event.long_running_tool_ids or ()):
                    self.resumes, self.continues = self.pause_key, (event.custom_metadata or {}).get(_REFERENCE)
        except Exception as error:
            contain("find the pause that an ADK message answers", error)

    def end_request(self, agent: str, error: Exception | None = None) -> None:
        """Also ends a request that a callback has answered, for which ADK calls no other hook."""
        if request := self.requests.pop(agent, None):
            request.end(error=error)

    @contained
    def read_reply(self, agent: str, reply: Any) -> None:
        if (request := self.requests.get(agent)) is None:
            return
        request.finish_reason = reply.finish_reason or reply.error_code or request.finish_reason
        read_usage(request, reply.usage_metadata)
        if reply.partial:
            request.streamed()
        else:
            self.end_request(agent)

    @contained
    def read_event(self, event: Any) -> None:
        self.speaker = event.actions.transfer_to_agent or self.speaker
        for asked in event.get_function_calls():
            if asked.name in _ASKS_A_PERSON and asked.id in (event.long_running_tool_ids or ()):
                self.pause(asked.id, (asked.args or {}).get("originalFunctionCall", {}).get("name", asked.name), asked)
                if reference := self.reference:
                    event.custom_metadata = {**(event.custom_metadata or {}), _REFERENCE: reference}
        self.answered = event.is_final_response()
        if self.answered and (answer := _text(event.content)):
            self.output = answer
            if event.author != self.speaker:  # Else a workflow whose agents use no tool would seem to hang.
                self.progress(event.author, None, answer, counted=False)

    def explain(self, error: BaseException | None) -> Stop | None:
        if isinstance(error, GeneratorExit) and self.answered:  # ADK's own examples leave the stream at the answer.
            return super().explain(None) or Stop("natural_finish")
        if isinstance(error, LlmCallsLimitExceededError):
            return Stop("step_limit", "max_llm_calls", steps=self.limit)
        return super().explain(error)


class _Plugin(BasePlugin):
    """Stays with its runner, and does nothing outside a call. Each hook returns None, which lets ADK go on."""

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        if call := _Call.current():
            agent = callback_context.agent_name
            call.end_request(agent)
            if agent == call.speaker:  # Only now is it certain that the model did not make the name up.
                call.hand_over(agent)
            call.requests[agent] = call.ask(llm_request.model)

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if call := _Call.current():
            call.read_reply(callback_context.agent_name, llm_response)

    async def on_model_error_callback(self, *, callback_context: Any, llm_request: Any, error: Exception) -> None:
        if call := _Call.current():
            call.end_request(callback_context.agent_name, error)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if (call := _Call.current()) is None:
            return
        if type(tool) is BaseTool:  # ADK's stand-in for a tool that does not exist.
            call.invalid_call(tool.name)
        elif tool.name != "transfer_to_agent":
            call.uses[id(tool_context)] = call.begin_tool(tool.name, tool_args)

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> None:
        if (call := _Call.current()) and (use := call.uses.pop(id(tool_context), None)):
            use.end(result)

    async def on_tool_error_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception) -> None:
        if (call := _Call.current()) and (use := call.uses.pop(id(tool_context), None)):
            use.end(error=error)

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        if call := _Call.current():
            call.read_event(event)


def _run(options: Options, method: Any, runner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    events = method(*args, **kwargs)

    async def start() -> tuple[_Call, AsyncGenerator[Any, Any]]:
        call = _Call(runner, options)
        call.read_arguments(runner, kwargs)
        await call.find_pause(runner, kwargs)
        return call, events

    return watch_async_stream(start)


class ADKInstrumentor(Instrumentor):
    """`ADKInstrumentor().instrument()` makes each invocation of a `Runner` a run, or a part of the current one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("google-adk >= 2.8",)

    def _patches(self) -> Iterable[Patch]:
        return [(Runner, "run_async", _run)]
