"""Each framework under `opentelemetry-instrument`, against a real stage."""

import os
import subprocess

import pytest

from tests.servers import Stage, until
from tests.servers.environments import environment
from tests.servers.process import ROOT
from tests.spans.frameworks import DRIVERS, NO_PHONE_HOME

from .expected import VARIANTS

pytestmark = pytest.mark.integration

# Zero-code mode would load these too, and the adapters must work without them.
OPENINFERENCE = "crewai,llama_index,openai,smolagents"


@pytest.fixture(scope="module")
def stage():
    with Stage() as stage:
        yield stage


@pytest.mark.parametrize("name", ["strands", *VARIANTS])
def test_an_unchanged_program_that_loops_to_its_limit(stage, name):
    python = environment(DRIVERS[name])
    settings = {
        "OTEL_DEADLINE_ENDPOINT": stage.url,
        "OTEL_SERVICE_NAME": name,
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": OPENINFERENCE,
    }
    command = [python.with_name("opentelemetry-instrument"), python, "-m", "tests.frameworks.program", name]
    env = os.environ | NO_PHONE_HOME | settings
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr

    def units():
        found = stage.units(service=name)
        return sorted((unit["task"], unit["verdict"], "looped" in unit["findings"]) for unit in found)

    tasks = ["Crew(researcher)", "researcher"] if name == "crewai" else ["researcher"]
    until(lambda: units() == [(task, "bounded_stop", True) for task in tasks])
