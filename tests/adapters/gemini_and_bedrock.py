"""Pydantic AI's endings through Google's and Amazon's clients.

Their pins clash with the main environment's, so test_agent_releases.py runs this file in environments of its own.
"""

import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.google import GoogleProvider

from .providers import CUT_OFF, FILTERED, HEALTHY, OVERFLOWED, bedrock, ending, gemini, serve


def model(api, url):
    if api is gemini:
        return GoogleModel("m", provider=GoogleProvider(base_url=url, api_key="none"))
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return BedrockConverseModel("m", provider=BedrockProvider(base_url=url, region_name="local", **keys))


@pytest.mark.parametrize(
    ("api", "reply", "expected"),
    [
        (gemini, ("Hello", "STOP"), HEALTHY),
        (gemini, ("Sorry", "SAFETY"), FILTERED),
        (gemini, ("Call me Ish", "RECITATION"), ("error", "recitation")),
        (gemini, ("Hel", "MAX_TOKENS"), CUT_OFF),
        (gemini, ("Let me see", "MALFORMED_FUNCTION_CALL"), ("error", "malformed_tool_call")),
        (bedrock, ("Hello", "end_turn"), HEALTHY),
        (bedrock, ("Sorry", "guardrail_intervened"), ("error", "guardrail")),
        (bedrock, ("Sorry", "content_filtered"), FILTERED),
        (bedrock, ("Let me see", "malformed_tool_use"), ("error", "malformed_tool_call")),
        (bedrock, ("Hel", "model_context_window_exceeded"), OVERFLOWED),
    ],
)
def test_a_finish_reason(seen, install, monkeypatch, api, reply, expected):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    install("pydantic")
    with serve(api(*reply)) as url:
        asyncio.run(Agent(model(api, url), name="writer").run("prompt"))
    assert ending(seen) == expected
