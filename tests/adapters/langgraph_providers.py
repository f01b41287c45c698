"""Other providers' real clients, against a stand-in on loopback. test_langgraph_releases.py runs this file."""

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrock, ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI

from .drivers import SECRET
from .drivers.graph_parts import ASK, FINISHED, ending


@pytest.fixture
def end(seen, install, api, monkeypatch):
    def end(model, reply):
        api.reply = reply
        create_agent(model).invoke(ASK)
        return ending(seen)

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    install("create_agent")
    return end


def claude(reason):
    reply = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": reason}
    return {**reply, "content": [{"type": "text", "text": SECRET}], "usage": {"input_tokens": 5, "output_tokens": 2}}


def aws(api):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return {"model": "anthropic.claude-sonnet", "region_name": "us-east-1", "endpoint_url": api.url, **keys}


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", FINISHED),
        ("stop_sequence", FINISHED),
        ("refusal", ("error", "refusal", None)),
        ("max_tokens", ("token_limit", "max_tokens", None)),
        ("model_context_window_exceeded", ("token_limit", "context_overflow", None)),
        ("pause_turn", ("error", "preamble", None)),
    ],
)
def test_anthropic(end, api, reason, expected):
    assert end(ChatAnthropic(model="m", base_url=api.url, api_key="none"), claude(reason)) == expected


def candidate(reason, *parts):
    return {"candidates": [{"finishReason": reason, "content": {"role": "model", "parts": parts}}]}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (candidate("STOP", {"text": SECRET}), FINISHED),
        (candidate("STOP"), FINISHED),
        (candidate("MAX_TOKENS"), ("token_limit", "max_tokens", None)),
        (candidate("SAFETY"), ("error", "content_filter", None)),
        (candidate("RECITATION"), ("error", "recitation", None)),
        (candidate("MALFORMED_FUNCTION_CALL"), ("error", "malformed_tool_call", None)),
        ({"promptFeedback": {"blockReason": "OTHER"}}, ("error", "content_filter", None)),
    ],
)
def test_gemini(end, api, reply, expected):
    assert end(ChatGoogleGenerativeAI(model="gemini", base_url=api.url, api_key="none"), reply) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", FINISHED),
        ("guardrail_intervened", ("error", "guardrail", None)),
        ("content_filtered", ("error", "content_filter", None)),
        ("malformed_tool_use", ("error", "malformed_tool_call", None)),
        ("max_tokens", ("token_limit", "max_tokens", None)),
    ],
)
def test_bedrock_converse(end, api, reason, expected):
    reply = {"output": {"message": {"role": "assistant", "content": [{"text": SECRET}]}}, "stopReason": reason}
    reply |= {"usage": {"inputTokens": 5, "outputTokens": 2, "totalTokens": 7}, "metrics": {"latencyMs": 1}}
    assert end(ChatBedrockConverse(**aws(api)), reply) == expected


@pytest.mark.parametrize(("action", "expected"), [("NONE", FINISHED), ("INTERVENED", ("error", "guardrail", None))])
def test_bedrock_with_a_traced_guardrail(end, api, action, expected):
    model = ChatBedrock(**aws(api), guardrails={"guardrailIdentifier": "g", "guardrailVersion": "1", "trace": True})
    assert end(model, {**claude("end_turn"), "amazon-bedrock-guardrailAction": action}) == expected
