"""LangGraph, through LangChain's `create_agent`, under OpenInference."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor

from .common import MODEL, PROMPT, openinference


def instrumented(provider, content):
    return openinference(LangChainInstrumentor(), provider, content)


def play(script):
    with script.served() as address:
        model = ChatOpenAI(model=MODEL, **address)

        def helper(query: str) -> str:
            """Ask the helper."""
            return create_agent(model, [script.search], name="helper").invoke({"messages": query})["messages"][-1].text

        # One scenario leaves the graph unnamed, as most programs do.
        agent = create_agent(model, [script.search, helper], name=None if script.scenario == "loop" else "researcher")
        config = {"recursion_limit": 2 * script.limit, "configurable": {"thread_id": "conversation-1"}}
        agent.invoke({"messages": PROMPT}, config)
