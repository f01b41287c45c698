"""Runs the LangGraph adapter's tests in environments whose packages the main one cannot hold."""

import subprocess
import tomllib

import pytest

from tests.servers import ROOT, environment


@pytest.mark.integration
@pytest.mark.timeout(1200)  # It runs several files, whose tests each have the usual limit.
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("langgraph-oldest", ["test_langgraph", "test_langgraph_endings", "test_langgraph_loops", "test_retries"]),
        ("langgraph-providers", ["langgraph_providers", "langgraph_teams"]),
    ],
)
def test_in_another_environment(name, files):
    command = [environment(name), "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:langsmith_plugin"]
    done = subprocess.run(
        [*command, *(f"tests/adapters/{file}.py" for file in files)], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_oldest_environment_has_the_floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = (ROOT / "tests/environments/langgraph-oldest.txt").read_text(encoding="utf-8").splitlines()
    floors = {line for line in project["optional-dependencies"]["langgraph"] if ">=" in line}
    assert floors == {pin.replace("==", ">=").removesuffix(".0") for pin in pins if "==" in pin}
