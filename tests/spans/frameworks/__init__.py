"""Real frameworks, each playing the scenarios of `script.py` against a scripted model.

`DRIVERS` names each driver with its file in tests/environments, or None for the main environment. A driver has:

- `instrumented(provider, content)`: a context manager that turns on its usual spans, with or without content;
- `play(script)`: runs one agent called `researcher`, with the tool `search` and a limit of `script.limit` steps. In
  the scenario `sub_agent` it delegates to an agent called `helper`. It raises whatever the framework raises.

`record.py` plays them all in one process, and shows how to put another span processor under them.
"""

import os

DRIVERS = {
    "strands": "strands",
    "smolagents": "smolagents",
    "crewai": "crewai",
    "llamaindex": "llamaindex",
    "agent_framework": "agent-framework",
    "adk": "adk",
    "openai_genai": "openai-client",
    "openai_openinference": "openai-client",
    "openllmetry": "openllmetry",
    "pydantic_ai": None,
    "openai_agents": None,
    "langgraph": None,
}

NO_PHONE_HOME = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "TRACELOOP_TELEMETRY": "false",
}


def stay_offline():
    """Call this before importing a driver."""
    os.environ.update(NO_PHONE_HOME)
