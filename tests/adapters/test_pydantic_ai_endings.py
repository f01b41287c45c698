"""Pydantic AI's broken endings and their healthy look-alikes, through OpenAI's and Anthropic's clients."""

import asyncio
from contextlib import suppress

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, AgentRunResult, ModelRetry, exceptions
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from .providers import (
    BUSY,
    CUT_OFF,
    FILTERED,
    HEALTHY,
    MALFORMED_OUTPUT,
    OVERFLOW,
    OVERFLOWED,
    REFUSED,
    anthropic,
    chat,
    chunks,
    ending,
    last_stop,
    responses,
    serve,
)


def openai(url):
    return OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, api_key="none", max_retries=0))


MODELS = {
    chat: lambda url: OpenAIChatModel("m", provider=openai(url)),
    responses: lambda url: OpenAIResponsesModel("m", provider=openai(url)),
    anthropic: lambda url: AnthropicModel(
        "m",
        provider=AnthropicProvider(anthropic_client=AsyncAnthropic(base_url=url, api_key="none", timeout=30)),
        settings={"max_tokens": 100},
    ),
}


class Report(BaseModel):
    title: str


@pytest.fixture(autouse=True)
def _instrumented(seen, install):
    install("pydantic")


def ask(*replies, api=chat, stream=False, **settings):
    async def main(agent):
        if stream:
            async with agent.run_stream("prompt") as result:
                return await result.get_output()
        return (await agent.run("prompt")).output

    with serve(*replies) as url:
        return asyncio.run(main(Agent(MODELS[api](url), name="writer", **settings)))


def weather():
    return "Sunny"


@pytest.mark.parametrize(
    ("api", "reply", "expected"),
    [
        (chat, ("Hello",), HEALTHY),
        (chat, ("Sorry", "content_filter"), FILTERED),
        (chat, ("", "content_filter"), FILTERED),
        (chat, ("Hel", "length"), CUT_OFF),
        (chat, ("", "length"), CUT_OFF),
        (responses, ("Hello",), HEALTHY),
        (responses, ("Sorry", "content_filter"), FILTERED),
        (responses, ("Hel", "max_output_tokens"), CUT_OFF),
        (responses, ("No", None, "refusal"), REFUSED),
        (anthropic, ("Hello", "end_turn"), HEALTHY),
        (anthropic, ("Hello", "stop_sequence"), HEALTHY),
        (anthropic, ("No", "refusal"), REFUSED),
        (anthropic, ("", "refusal"), REFUSED),
        (anthropic, ("Hel", "max_tokens"), CUT_OFF),
        (anthropic, ("Hel", "model_context_window_exceeded"), OVERFLOWED),
    ],
)
def test_a_finish_reason(seen, api, reply, expected):
    with suppress(exceptions.UnexpectedModelBehavior):
        ask(api(*reply), api=api)
    assert ending(seen) == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "expected"), [(chat(None, refusal="No"), REFUSED), (chat("Sorry", "content_filter"), FILTERED)]
)
def test_a_withheld_reply_in_a_stream_too(seen, stream, reply, expected):
    with suppress(exceptions.ContentFilterError):
        ask(chunks(reply) if stream else reply, stream=stream)
    assert ending(seen) == expected


def test_an_overflow_is_a_token_limit_and_names_its_class(seen):
    with pytest.raises(exceptions.ModelHTTPError) as raised:
        ask(OVERFLOW)
    assert (ending(seen), last_stop(seen)["stop.error"]) == (OVERFLOWED, raised.type.__name__)


def test_a_stream_that_stops_at_its_preamble(seen):
    preamble = chat("Let me check.", "tool_calls", ("weather", "{}"))
    assert ask(chunks(preamble), stream=True, tools=[weather]) == "Let me check."
    assert ending(seen) == ("error", "preamble")
    assert ask(preamble, chat("Sunny"), tools=[weather]) == "Sunny"
    assert ending(seen) == HEALTHY


def test_a_last_turn_that_is_rightly_empty(seen):
    assert ask(chat(None, "tool_calls", ("weather", "{}")), chat(""), tools=[weather], output_type=str | None) is None
    assert ending(seen) == HEALTHY


def test_a_structured_answer_that_never_comes_and_one_that_comes_late(seen):
    with pytest.raises(exceptions.UnexpectedModelBehavior):
        ask(chat("Prose"), output_type=Report)
    assert ending(seen) == MALFORMED_OUTPUT
    ask(chat("Prose"), chat(None, "tool_calls", ("final_result", '{"title": "A"}')), output_type=Report)
    assert ending(seen) == ("done_tool", "final_result")


@pytest.mark.parametrize("call", [("weather", "{oops"), ("made_up", "{}")])
def test_an_invalid_tool_call(seen, call):
    with pytest.raises(exceptions.UnexpectedModelBehavior):
        ask(chat(None, "tool_calls", call), tools=[weather])
    assert ending(seen) == ("tool_error", None)
    ask(chat(None, "tool_calls", call), chat("Hello"), tools=[weather])
    assert ending(seen) == HEALTHY
    assert "made_up" not in repr(seen.receipts)


async def apologise_for_request(ctx, *, request_context, error):
    return ModelResponse([TextPart("Sorry")])


async def apologise_around_request(ctx, *, request_context, handler):
    try:
        return await handler(request_context)
    except exceptions.ModelHTTPError:
        return ModelResponse([TextPart("Sorry")], model_name="canned")


async def apologise_for_run(ctx, *, error):
    return AgentRunResult("Sorry")


async def apologise_around_run(ctx, *, handler):
    try:
        return await handler()
    except exceptions.ModelHTTPError:
        return AgentRunResult("Sorry")


@pytest.mark.parametrize(("reply", "expected"), [(BUSY, ("error", None)), (OVERFLOW, OVERFLOWED)])
@pytest.mark.parametrize(
    "hook",
    [
        {"model_request_error": apologise_for_request},
        {"model_request": apologise_around_request},
        {"run_error": apologise_for_run},
        {"run": apologise_around_run},
    ],
    ids=lambda hook: next(iter(hook)),
)
def test_an_error_that_a_capability_turns_into_an_answer(seen, hook, reply, expected):
    assert ask(reply, capabilities=[Hooks(**hook)]) == "Sorry"
    assert ending(seen) == expected
    assert last_stop(seen)["stop.error"].endswith("Error")


@pytest.mark.parametrize("how", ["retry", "model", "agent", "fallback"])
def test_an_error_from_which_the_agent_recovers(seen, how):
    async def retry(ctx, *, request_context, error):
        raise ModelRetry("Again")

    async def other_model(ctx, *, request_context, error):
        return await backup.request(request_context.messages, None, request_context.model_request_parameters)

    async def other_agent(ctx, *, error):
        return await Agent(backup, name="backup").run("prompt")

    hooks = {"retry": {"model_request_error": retry}, "model": {"model_request_error": other_model}}
    hooks["agent"] = {"run_error": other_agent}
    with serve(BUSY, chat("Hello")) as url:
        model, backup = MODELS[chat](url), MODELS[chat](url)
        model = FallbackModel(model, backup) if how == "fallback" else model
        agent = Agent(model, name="writer", capabilities=[Hooks(**hooks.get(how, {}))])
        assert asyncio.run(agent.run("prompt")).output == "Hello"
    assert ending(seen) == HEALTHY


def test_a_reply_that_announces_a_tool_call_and_makes_none(seen):
    assert ask(chat("Let me check.", "tool_calls"), tools=[weather]) == "Let me check."
    assert ending(seen) == ("error", "preamble")
