import asyncio

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI

from tests.spans.frameworks.common import MODEL, PROMPT

from . import once


def agent(address, name, search, **options):
    llm = OpenAI(model=MODEL, api_base=address["base_url"], api_key=address["api_key"])
    return FunctionAgent(name=name, description="Finds.", tools=[search], llm=llm, **options)


def unstreamed(script):
    """In an `AgentWorkflow`, which answers at its limit and raises nothing."""
    script.delegation = ("handoff", {"to_agent": "helper", "reason": "SECRET-task"})

    async def run(address):
        agents = [agent(address, name, script.search, streaming=False) for name in ("researcher", "helper")]
        workflow = AgentWorkflow(agents, root_agent="researcher")
        await workflow.run(user_msg=PROMPT, max_iterations=script.limit, early_stopping_method="generate")

    with script.served() as address:
        asyncio.run(run(address))


@once
def asks_a_person(script):
    async def search(ctx: Context, query: str) -> str:
        """Search, once a person allows it."""
        await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(), waiter_id=query)
        return script.search(query)

    async def run(address):
        handler = agent(address, "researcher", search).run(user_msg=PROMPT)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                script.while_blocked()
                handler.ctx.send_event(HumanResponseEvent())
        await handler

    with script.served() as address:
        asyncio.run(run(address))
