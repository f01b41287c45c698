from google.adk.agents import LlmAgent, RunConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from tests.spans.frameworks.common import PROMPT
from tests.spans.frameworks.script import FAIL, FILTER

from . import forget_pauses, once


def agent(script, name, *tools):
    class Streaming(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            _, reply = script.next_reply()
            if reply == FAIL:
                raise ConnectionError("SECRET-failure")
            if reply == FILTER:
                yield LlmResponse(error_code="SAFETY")
                return
            yield LlmResponse(content=types.ModelContent("SECRET-token"), partial=True)
            if isinstance(reply, tuple):
                reply = types.Part.from_function_call(name=reply[0], args=reply[1])
            usage = {"prompt_token_count": 60, "candidates_token_count": 40}
            yield LlmResponse(content=types.ModelContent(reply), finish_reason="STOP", usage_metadata=usage)

    return LlmAgent(name=name, model=Streaming(model="scripted"), tools=list(tools))


def sender(root, limit):
    """A function that sends a message through the runner's blocking `run`, and returns the events."""
    runner = InMemoryRunner(root, app_name="app")
    runner.auto_create_session = True
    options = {"user_id": "user", "session_id": "one", "run_config": RunConfig(max_llm_calls=limit)}
    return lambda message: list(runner.run(new_message=types.UserContent(message), **options))


def streamed(script):
    """Its helper is a tool, which has a runner of its own."""
    script.delegation = ("helper", {"request": "SECRET-task"})
    helper = AgentTool(agent(script, "helper", script.search))
    sender(agent(script, "researcher", script.search, helper), script.limit)(PROMPT)


@once
def approval(script):
    send = sender(agent(script, "researcher", FunctionTool(script.search, require_confirmation=True)), script.limit)
    events = send(PROMPT)
    while asked := [call for event in events if event.long_running_tool_ids for call in event.get_function_calls()]:
        script.while_blocked()
        forget_pauses()
        answer = types.FunctionResponse(id=asked[0].id, name=asked[0].name, response={"confirmed": True})
        events = send(types.Part(function_response=answer))
