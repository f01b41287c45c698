"""An agent that knows nothing of otel-deadline, and never stops searching. Its model is a script, so it needs no key.

Start `otel-deadline serve`. `opentelemetry-instrument python pydantic_agent.py` ends `bounded_stop` / `step_limit`.
"""

from pydantic_ai import Agent, UsageLimitExceeded, UsageLimits
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

model = FunctionModel(lambda messages, info: ModelResponse([ToolCallPart("search", {"query": "refund policy"})]))
researcher = Agent(model)


@researcher.tool_plain
def search(query: str) -> list[str]:
    return []


try:
    researcher.run_sync("What is our refund policy?", usage_limits=UsageLimits(request_limit=5))
except UsageLimitExceeded:
    print("Sorry, I found nothing.")
