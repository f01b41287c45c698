import os
import subprocess
import sys

import pytest

from tests.page.operations import TRACE_URL, populate
from tests.servers import Stage

COMMAND = [sys.executable, "-m", "otel_deadline_processor"]


@pytest.fixture(scope="package")
def stage():
    with Stage("--trace-url", TRACE_URL, "--lateness", "20") as stage:
        stage.ids = populate(stage)
        yield stage


def command(*arguments, stdin=None, **env):
    """Run `otel-deadline`. Each keyword is a variable."""
    options = {"env": os.environ | {"PYTHONIOENCODING": "utf-8"} | env, "input": stdin, "encoding": "utf-8"}
    return subprocess.run([*COMMAND, *arguments], capture_output=True, timeout=120, **options)
