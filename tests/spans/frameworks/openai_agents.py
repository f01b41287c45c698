"""The OpenAI Agents SDK, under OpenInference."""

import agents
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from .common import MODEL, PROMPT, openinference


def instrumented(provider, content):
    agents.set_trace_processors([])  # The default one sends traces to OpenAI.
    return openinference(OpenAIAgentsInstrumentor(), provider, content)


def play(script):
    script.delegation = ("transfer_to_helper", {})
    with script.served() as address:
        model = agents.OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(**address))
        options = {"model": model, "tools": [agents.function_tool(script.search)]}
        agent = agents.Agent("researcher", handoffs=[agents.Agent("helper", **options)], **options)
        agents.Runner.run_sync(agent, PROMPT, max_turns=script.limit)
