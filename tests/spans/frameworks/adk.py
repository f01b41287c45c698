"""Google ADK, with its own spans. Its model is scripted in the process, and finishes as Gemini does."""

import asyncio
import os
from unittest.mock import patch

from google.adk.agents import LlmAgent, RunConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from .common import PROMPT
from .script import FAIL, FILTER

CAPTURE = {
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}


def instrumented(provider, content):
    return patch.dict(os.environ, CAPTURE if content else {})


def play(script):
    script.delegation = ("transfer_to_agent", {"agent_name": "helper"})

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            _, reply = script.next_reply()
            if reply == FAIL:
                raise ConnectionError("SECRET-failure")
            candidate = types.Candidate(finish_reason="SAFETY" if reply == FILTER else "STOP")
            if isinstance(reply, tuple):
                candidate.content = types.ModelContent(types.Part.from_function_call(name=reply[0], args=reply[1]))
            elif reply != FILTER:
                candidate.content = types.ModelContent(reply)
            usage = {"prompt_token_count": 60, "candidates_token_count": 40}
            yield LlmResponse.create(types.GenerateContentResponse(candidates=[candidate], usage_metadata=usage))

    async def run():
        options = {"model": Scripted(model="scripted"), "tools": [script.search]}
        helpers = [LlmAgent(name="helper", **options)] if script.delegates else []
        runner = InMemoryRunner(LlmAgent(name="researcher", sub_agents=helpers, **options), app_name="app")
        await runner.session_service.create_session(app_name="app", user_id="user", session_id="conversation-1")
        async for _ in runner.run_async(
            user_id="user",
            session_id="conversation-1",
            new_message=types.UserContent(PROMPT),
            run_config=RunConfig(max_llm_calls=script.limit),
        ):
            pass

    asyncio.run(run())
