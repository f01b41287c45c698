"""Pydantic AI, with its own spans. Content by default."""

from contextlib import contextmanager

from pydantic_ai import Agent, InstrumentationSettings, ModelRetry, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from .common import MODEL, PROMPT


@contextmanager
def instrumented(provider, content):
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider, include_content=content))
    try:
        yield
    finally:
        Agent.instrument_all(False)


def play(script):
    def search(query: str) -> str:
        try:
            return script.search(query)
        except LookupError as error:
            raise ModelRetry(str(error)) from error

    with script.served() as address:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(**address))

        async def helper(query: str) -> str:
            return (await Agent(model, name="helper", tools=[search]).run(query)).output

        agent = Agent(model, name="researcher", tools=[search, helper])
        agent.run_sync(PROMPT, usage_limits=UsageLimits(request_limit=script.limit))
