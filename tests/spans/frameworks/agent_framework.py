"""Microsoft Agent Framework, with its own spans. No content by default."""

import asyncio
from contextlib import contextmanager

from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient

from .common import MODEL, PROMPT


@contextmanager
def instrumented(provider, content):
    enable_instrumentation(enable_sensitive_data=content)
    yield


def play(script):
    script.delegation = ("helper", {"task": "SECRET-task"})
    with script.served() as address:
        limit = {"max_iterations": script.limit}
        client = OpenAIChatCompletionClient(model=MODEL, function_invocation_configuration=limit, **address)
        helpers = [Agent(client=client, name="helper", tools=[script.search]).as_tool()] if script.delegates else []
        agent = Agent(client=client, name="researcher", tools=[script.search, *helpers])

        async def run():
            await agent.run(PROMPT)

        asyncio.run(run())
