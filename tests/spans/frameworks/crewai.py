"""CrewAI, under OpenInference's instrumentations of it and of the OpenAI client, as their guide has it."""

from contextlib import contextmanager

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

from .common import MODEL, PROMPT, openinference


@contextmanager
def instrumented(provider, content):
    with openinference(CrewAIInstrumentor(), provider, content), openinference(OpenAIInstrumentor(), provider, content):
        yield


def play(script):
    script.delegation = ("delegate_work_to_coworker", {"task": "SECRET-task", "context": "", "coworker": "helper"})
    with script.served() as address:
        options = {"goal": "Find it.", "backstory": "None.", "max_iter": script.limit, "max_retry_limit": 0}
        options |= {"llm": LLM(model=f"openai/{MODEL}", **address), "tools": [tool("search")(script.search)]}
        researcher = Agent(role="researcher", allow_delegation=script.delegates, **options)
        helpers = [Agent(role="helper", **options)] if script.delegates else []
        task = Task(description=PROMPT, expected_output="An answer.", agent=researcher)
        Crew(agents=[researcher, *helpers], tasks=[task], tracing=False).kickoff()
