"""Each adapter passes on the token counts that a real client reads from its provider's replies."""

import pytest

import otel_deadline as od

from .drivers import SECRET
from .providers import chat, serve


def weather():
    """Look at the weather."""
    return SECRET


def ask_pydantic(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent(OpenAIChatModel("m", provider=OpenAIProvider(url, "none")), tools=[weather]).run_sync(SECRET)


def ask_openai(url):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
    Runner.run_sync(Agent("clerk", model=model, tools=[function_tool(weather)]), SECRET)


def ask_langgraph(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    create_agent(ChatOpenAI(model="m", base_url=url, api_key="none"), [weather]).invoke({"messages": [SECRET]})


ASK = {"pydantic": ask_pydantic, "openai": ask_openai, "create_agent": ask_langgraph}


@pytest.mark.parametrize("framework", ASK)
def test_the_tokens_of_each_model_call_are_added_up(framework, seen, install):
    install(framework)
    with (
        serve(chat(None, "tool_calls", ("weather", "{}")), chat(SECRET)) as url,
        od.run("job", expect=None),
    ):
        ASK[framework](url)
    (stop,) = [receipt for receipt in seen.receipts if receipt["event"] == "stopped"]
    assert (stop["tokens.input"], stop["tokens.output"]) == (14, 10)
