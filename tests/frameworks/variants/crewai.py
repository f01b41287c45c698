import asyncio

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from tests.spans.frameworks.common import MODEL, PROMPT

from . import once


def member(script, address, role, stream=False, **options):
    llm = LLM(model=f"openai/{MODEL}", stream=stream, **address)
    options |= {"goal": "Find it.", "backstory": "None.", "max_iter": script.limit, "max_retry_limit": 0}
    return Agent(role=role, llm=llm, tools=[tool("search")(script.search)], **options)


def streamed(script):
    """Async, too."""
    script.delegation = ("delegate_work_to_coworker", {"task": "SECRET-task", "context": "", "coworker": "helper"})
    with script.served() as address:
        researcher = member(script, address, "researcher", stream=True, allow_delegation=script.delegates)
        helpers = [member(script, address, "helper", stream=True)] if script.delegates else []
        task = Task(description=PROMPT, expected_output="An answer.", agent=researcher)
        asyncio.run(Crew(agents=[researcher, *helpers], tasks=[task], tracing=False).akickoff())


@once
def inputs_in_role(script):
    with script.served() as address:
        researcher = member(script, address, "{topic} researcher\n")
        task = Task(description=PROMPT, expected_output="An answer.", agent=researcher)
        Crew(agents=[researcher], tasks=[task], tracing=False).kickoff(inputs={"topic": "SECRET-topic"})


@once
def lone_agent(script):
    with script.served() as address:
        member(script, address, "researcher").kickoff(PROMPT)
