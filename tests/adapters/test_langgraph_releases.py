"""Runs the LangGraph adapter's tests in environments whose packages the main one cannot hold."""

import subprocess

import pytest

from tests.servers import ROOT, environment


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("langgraph-oldest", ["test_langgraph", "test_langgraph_endings", "test_retries"]),
        ("langgraph-providers", ["langgraph_providers"]),
    ],
)
def test_in_another_environment(name, files):
    command = [environment(name), "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:langsmith_plugin"]
    done = subprocess.run(
        [*command, *(f"tests/adapters/{file}.py" for file in files)], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
