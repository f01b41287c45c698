import asyncio

from agent_framework import Agent, Message, tool
from agent_framework.openai import OpenAIChatCompletionClient

from tests.spans.frameworks.common import MODEL, PROMPT
from tests.spans.frameworks.script import ANSWER

from . import forget_pauses, once


def streamed(script):
    script.delegation = ("helper", {"task": "SECRET-task"})

    async def run(client):
        helpers = [Agent(client=client, name="helper", tools=[script.search]).as_tool()] if script.delegates else []
        stream = Agent(client=client, name="researcher", tools=[script.search, *helpers]).run(PROMPT, stream=True)
        text = "".join([update.text async for update in stream])
        assert text == (await stream.get_final_response()).text == ANSWER

    with script.served() as address:
        limit = {"max_iterations": script.limit}
        asyncio.run(run(OpenAIChatCompletionClient(model=MODEL, function_invocation_configuration=limit, **address)))


@once
def approval(script):
    async def run(client):
        agent = Agent(client=client, name="researcher", tools=[tool(script.search, approval_mode="always_require")])
        session = agent.create_session()
        response = await agent.run(PROMPT, session=session)
        while asked := response.user_input_requests:
            script.while_blocked()
            forget_pauses()
            answer = Message("user", [one.to_function_approval_response(True) for one in asked])
            response = await agent.run(answer, session=session)

    with script.served() as address:
        asyncio.run(run(OpenAIChatCompletionClient(model=MODEL, **address)))
