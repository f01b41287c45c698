"""Endings that the OpenAI Agents SDK returns from as usual, and their healthy look-alikes, through the real client."""

import asyncio
from contextlib import suppress

import agents
import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI, BadRequestError
from pydantic import BaseModel

import otel_deadline as od

from .drivers import SECRET, Spec
from .providers import (
    CUT_OFF,
    FILTERED,
    HEALTHY,
    MALFORMED_OUTPUT,
    OVERFLOW,
    OVERFLOWED,
    REFUSED,
    chat,
    chunks,
    ending,
    last_stop,
    responses,
    serve,
)

STREAMS = pytest.mark.parametrize("stream", [False, True])
CHECK = chat(None, "tool_calls", ("weather", "{}"))


class Report(BaseModel):
    title: str


@pytest.fixture(autouse=True)
def kind(seen, install):
    return install("openai")


def ask(*replies, stream=False, handlers=None, **settings):
    is_chat = isinstance(replies[0], tuple) or "choices" in replies[0]

    def events(reply):
        if isinstance(reply, tuple):
            return reply
        return chunks(reply) if is_chat else [{"type": f"response.{reply['status']}", "response": reply}]

    async def main(url):
        async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            model = (OpenAIChatCompletionsModel if is_chat else OpenAIResponsesModel)("m", client)
            agent = Agent("writer", model=model, **settings)
            if not stream:
                return (await Runner.run(agent, SECRET, error_handlers=handlers)).final_output
            result = Runner.run_streamed(agent, SECRET, error_handlers=handlers)
            async for _ in result.stream_events():
                pass
            return result.final_output

    with serve(*(map(events, replies) if stream else replies)) as url:
        return asyncio.run(main(url))


def weather():
    return "Sunny"


@STREAMS
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (chat("Hello"), HEALTHY),
        (chat("Sorry", "content_filter"), FILTERED),
        (chat("", "content_filter"), FILTERED),
        (chat("Hel", "length"), CUT_OFF),
        (chat("", "length"), CUT_OFF),
        (chat(None, refusal="No"), REFUSED),
        (responses("Hello"), HEALTHY),
        (responses("Sorry", "content_filter"), FILTERED),
        (responses("Hel", "max_output_tokens"), CUT_OFF),
        (responses("No", kind="refusal"), REFUSED),
    ],
)
def test_a_finish_reason(seen, stream, reply, expected):
    with suppress(agents.ModelBehaviorError, agents.ModelRefusalError):
        ask(reply, stream=stream)
    assert ending(seen) == expected


@STREAMS
def test_an_overflow_is_a_token_limit_and_names_its_class(seen, stream):
    with pytest.raises(BadRequestError):
        ask(OVERFLOW, stream=stream)
    assert (ending(seen), last_stop(seen)["stop.error"]) == (OVERFLOWED, "BadRequestError")


def test_an_overflow_that_a_stream_reports(seen):
    failed = responses("") | {"status": "failed", "error": {"code": "context_length_exceeded", "message": "Too long"}}
    with pytest.raises(agents.ModelBehaviorError):
        ask(failed, stream=True)
    assert ending(seen) == OVERFLOWED


@STREAMS
@pytest.mark.parametrize(
    ("handler", "reply", "expected", "error"),
    [
        ("model_refusal", chat(None, refusal="No"), REFUSED, "ModelRefusalError"),
        ("invalid_final_output", chat("Prose"), MALFORMED_OUTPUT, "ModelBehaviorError"),
        ("invalid_final_output", chat(""), MALFORMED_OUTPUT, "ModelBehaviorError"),
        ("invalid_final_output", chat('{"tit', "length"), CUT_OFF, "ModelBehaviorError"),
    ],
)
def test_an_error_that_a_handler_turns_into_an_answer(seen, stream, handler, reply, expected, error):
    handlers = {handler: lambda details: Report(title="Sorry")}
    assert ask(reply, stream=stream, handlers=handlers, output_type=Report).title == "Sorry"
    assert (ending(seen), last_stop(seen)["stop.error"]) == (expected, error)


def test_a_structured_answer_that_is_invalid_and_one_that_comes_late(seen):
    with pytest.raises(agents.ModelBehaviorError):
        ask(chat("Prose"), output_type=Report)
    assert ending(seen) == MALFORMED_OUTPUT
    ask(chat(""), chat('{"title": "A"}'), output_type=Report, handlers={"invalid_final_output": lambda details: None})
    assert ending(seen) == HEALTHY


@STREAMS
def test_only_the_last_reply_counts_and_it_may_be_empty(seen, stream):
    cut_off = chat(None, "length", ("weather", "{}"))
    assert ask(cut_off, chat(""), stream=stream, tools=[function_tool(weather)]) == ""
    assert ending(seen) == HEALTHY


def test_a_call_of_a_tool_that_does_not_exist(seen):
    with pytest.raises(agents.ModelBehaviorError):
        ask(chat(None, "tool_calls", ("made_up", "{}")))
    assert (seen.verdict(), last_stop(seen)["stop.error"]) == ("failed", "ModelBehaviorError")
    assert "made_up" not in repr(seen.receipts)


def test_a_done_tools_failure_or_rejection_is_no_answer(seen):
    def fails():
        raise KeyError(SECRET)

    async def hangs():
        await asyncio.sleep(600)

    def reject(data):
        return agents.ToolGuardrailFunctionOutput.reject_content("Not allowed")

    for function, settings, expected, error in [
        (weather, {}, ("done_tool", "weather"), None),
        (fails, {"failure_error_function": lambda *_: "Sorry"}, ("tool_error", "weather"), "KeyError"),
        (hangs, {"timeout": 0.01}, ("tool_error", "weather"), "ToolTimeoutError"),
        (weather, {"tool_output_guardrails": [agents.tool_output_guardrail(reject)]}, ("cancelled", "guardrail"), None),
        (weather, {"tool_input_guardrails": [agents.tool_input_guardrail(reject)]}, ("cancelled", "guardrail"), None),
    ]:
        tool = function_tool(function, name_override="weather", **settings)
        ask(CHECK, tools=[tool], tool_use_behavior="stop_on_first_tool")
        assert (ending(seen), last_stop(seen).get("stop.error")) == (expected, error)


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_refusal_inside_a_tool_is_not_given_to_the_model_to_try_again(kind, seen, mode, nested):
    tries = []

    def render(item):
        tries.append(item)
        with od.current().step("render", needs=500):
            pass

    spec = Spec([[("render", 1)], [("render", 1)], SECRET], {"render": render}, recovers=True, name="artist")
    spec = Spec([[("ask", 1)], [("ask", 1)], SECRET], helper=spec) if nested else spec
    with pytest.raises(agents.UserError) as raised, od.run("job", timeout=100, expect=None):
        kind(spec).call(mode)
    assert isinstance(raised.value.__cause__, od.BudgetExhausted)
    assert (len(tries), ending(seen)) == (1, ("budget_refused", "render"))


def test_a_reply_that_announces_a_tool_call_and_makes_none(seen):
    assert ask(chat("Let me check.", "tool_calls"), tools=[function_tool(weather)]) == "Let me check."
    assert ending(seen) == ("error", "preamble")
