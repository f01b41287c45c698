"""What is seen of each framework. `test_table.py` asserts each cell, and docs/frameworks.md shows them."""

from typing import NamedTuple

COLUMNS = ("Shown live", "Healthy is quiet", "Loop", "Hung tool named", "Step limit", "Loop, then limit", "Error")
YES = "✓"
ALL = (YES,) * len(COLUMNS)
FINISH = "`unverified`"
"""The run looks as if it had finished."""


class Framework(NamedTuple):
    title: str
    spans: str
    """Where its spans come from."""
    line: tuple[str, ...] = ALL
    """The cells with `DeadlineSpanProcessor()` alone."""
    adapter: tuple[str, ...] | None = ALL
    """The cells with the adapter, or None if there is none."""
    has_content: bool = True
    """Whether its spans hold tool arguments and results by default."""
    needs_run: bool = False
    """Whether it has no agent span, and so is played inside `od.run`."""


FRAMEWORKS = {
    "pydantic_ai": Framework("Pydantic AI", "Its own"),
    "openai_agents": Framework("OpenAI Agents", "OpenInference"),
    "langgraph": Framework("LangGraph", "OpenInference"),
    "strands": Framework("Strands", "Its own", adapter=None),
    "smolagents": Framework("smolagents", "OpenInference"),
    "crewai": Framework("CrewAI", "OpenInference", (YES, YES, YES, YES, YES, YES, YES)),
    "llamaindex": Framework("LlamaIndex", "OpenInference", (YES, YES, YES, "Unnamed", YES, YES, YES)),
    "agent_framework": Framework(
        "Agent Framework", "Its own", (YES, YES, "No", YES, FINISH, FINISH, YES), has_content=False
    ),
    "adk": Framework("Google ADK", "Its own", (YES, YES, "No", YES, YES, "No `looped`", YES), has_content=False),
    "openai_openinference": Framework(
        "OpenAI client", "OpenInference", (YES, YES, YES, "Unnamed", YES, YES, YES), adapter=None, needs_run=True
    ),
    "openai_genai": Framework(
        "OpenAI client",
        "OpenTelemetry",
        (YES, YES, "No", "Unnamed", FINISH, FINISH, YES),
        adapter=None,
        has_content=False,
        needs_run=True,
    ),
}

# For each adapter that is tested here, the functions of `variants/` that are played.
VARIANTS = {
    "smolagents": ("streamed", "code"),
    "crewai": ("streamed", "inputs_in_role", "lone_agent"),
    "llamaindex": ("unstreamed", "asks_a_person"),
    "agent_framework": ("streamed", "approval"),
    "adk": ("streamed", "approval"),
}
