from smolagents import ChatMessage, CodeAgent, Model, OpenAIModel, TokenUsage, ToolCallingAgent, tool

from tests.spans.frameworks.common import MODEL, PROMPT
from tests.spans.frameworks.script import FAIL, FILTER


def search_tool(script):
    @tool
    def search(query: str) -> str:
        """Search the archive.

        Args:
            query: What to look for.
        """
        return script.search(query)

    return search


def team(kind, script, **options):
    options |= {"tools": [search_tool(script)], "max_steps": script.limit, "verbosity_level": -1}
    script.delegation, script.answer_tool = ("helper", {"task": "SECRET-task"}), "final_answer"
    helpers = [kind(name="helper", description="Helps.", **options)] if script.delegates else []
    return kind(name="researcher", managed_agents=helpers, **options)


def streamed(script):
    with script.served() as address:
        model = OpenAIModel(MODEL, api_base=address["base_url"], api_key=address["api_key"])
        list(team(ToolCallingAgent, script, model=model, stream_outputs=True).run(PROMPT, stream=True))


def code(script):
    class Coder(Model):
        def generate(self, messages, **options):
            turn, reply = script.next_reply()
            if reply in (FAIL, FILTER):
                raise ConnectionError("SECRET-failure")
            name, arguments = reply
            call = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
            text = f"<code>\n# Attempt {turn}\n{call}\n</code>"
            return ChatMessage("assistant", text, token_usage=TokenUsage(60, 40))

    team(CodeAgent, script, model=Coder(model_id="coder")).run(PROMPT)
