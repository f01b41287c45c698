"""Pydantic AI and the OpenAI Agents SDK in releases other than those of the main environment."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.servers import ROOT, environment

from .drivers import driver

TESTS = [
    "approvals",
    "openai_agents_traces",
    "calls",
    "openai_agents",
    "openai_agents_endings",
    "pydantic_ai",
    "pydantic_ai_endings",
    "stuck_agents",
]
CLOUDS = "gemini_and_bedrock.py"
LEFT_OUT = [
    "graph",  # These two need LangGraph.
    "create_agent",
    "another_process",  # It needs a stage.
    "agents_own_timeout",  # The oldest Pydantic AI has no `timeout=`.
    "generator_that_is_left_early",  # There it raises `GeneratorExit`, with or without the adapter.
]


@pytest.mark.integration
@pytest.mark.timeout(1200)  # It runs several files, whose tests each have the usual limit.
@pytest.mark.parametrize(
    ("name", "files"),
    [("oldest-agents", [CLOUDS, *(f"test_{name}.py" for name in TESTS)]), ("gemini-and-bedrock", [CLOUDS])],
)
def test_the_adapters_tests_pass_in_another_environment(name, files):
    without = " and ".join(f"not {word}" for word in LEFT_OUT)
    command = [environment(name), "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", without, *files]
    done = subprocess.run(command, cwd=ROOT / "tests" / "adapters", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("framework", "extra"), [("pydantic", "pydantic-ai"), ("openai", "openai-agents")])
def test_the_instrumentor_the_extra_and_the_tested_release_agree(framework, extra):
    (needed,) = driver(framework).instrumentor().instrumentation_dependencies()
    package, floor = needed.split(" >= ")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    assert f"{package}>={floor}" in extras[extra]
    pins = (ROOT / "tests" / "environments" / "oldest-agents.txt").read_text("utf-8")
    assert re.search(rf"^{package}(\[.*\])?=={floor}\.0$", pins, re.MULTILINE)


def test_a_release_below_the_floor_is_logged_once_and_left_alone(tmp_path):
    (metadata := tmp_path / "openai_agents-0.1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: openai-agents\nVersion: 0.1.0\n")
    program = f"""if True:
        import logging, sys
        logging.basicConfig()
        sys.path.insert(0, {str(tmp_path)!r})
        from otel_deadline.instrumentation import DeadlineInstrumentor
        DeadlineInstrumentor().instrument()
        from agents.run import AgentRunner
        DeadlineInstrumentor().instrument(timeout=60)
        print(type(vars(AgentRunner)["run"]).__name__)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    (line,) = done.stderr.splitlines()
    assert "openai-agents >= " in line and "0.1.0" in line
    assert done.stdout == "function\n"
