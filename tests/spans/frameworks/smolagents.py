"""smolagents, under OpenInference."""

from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import OpenAIModel, Tool, ToolCallingAgent

from .common import MODEL, PROMPT, openinference


def instrumented(provider, content):
    return openinference(SmolagentsInstrumentor(), provider, content)


def play(script):
    script.delegation, script.answer_tool = ("helper", {"task": "SECRET-task"}), "final_answer"

    class Search(Tool):
        name, description, output_type = "search", "Search the archive.", "string"
        inputs = {"query": {"type": "string", "description": "What to look for."}}  # noqa: RUF012

        def forward(self, query):
            return script.search(query)

    with script.served() as address:
        model = OpenAIModel(MODEL, api_base=address["base_url"], api_key=address["api_key"])
        options = {"tools": [Search()], "model": model, "max_steps": script.limit, "verbosity_level": -1}
        helpers = [ToolCallingAgent(name="helper", description="Helps.", **options)] if script.delegates else []
        ToolCallingAgent(name="researcher", managed_agents=helpers, **options).run(PROMPT)
