"""LlamaIndex, under OpenInference."""

import asyncio

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

from .common import MODEL, PROMPT, openinference


def instrumented(provider, content):
    return openinference(LlamaIndexInstrumentor(), provider, content)


def play(script):
    script.delegation = ("handoff", {"to_agent": "helper", "reason": "SECRET-task"})

    async def run(address):
        llm = OpenAI(model=MODEL, api_base=address["base_url"], api_key=address["api_key"])
        agent, helper = (
            FunctionAgent(name=name, description="Finds.", tools=[script.search], llm=llm)
            for name in ("researcher", "helper")
        )
        if script.delegates:
            agent = AgentWorkflow([agent, helper], root_agent="researcher")
        await agent.run(user_msg=PROMPT, max_iterations=script.limit)

    with script.served() as address:
        asyncio.run(run(address))
