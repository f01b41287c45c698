import json
import subprocess
import sys
from functools import cache

import pytest

from tests.servers.environments import environment
from tests.servers.process import ROOT
from tests.spans.frameworks import DRIVERS

from .expected import FRAMEWORKS, VARIANTS


@pytest.fixture(scope="session")
def seen(tmp_path_factory):
    """`seen(framework)[way][scenario]` is what `observe.py` saw. One process plays all of a framework."""

    @cache
    def play(name):
        if name in VARIANTS:
            ways = ["adapter", *VARIANTS[name], "line", "beside", "beside_later"]
        else:
            ways = ["line", "beside"] if FRAMEWORKS[name].adapter else ["line"]
        python = environment(DRIVERS[name]) if DRIVERS[name] else sys.executable
        file = tmp_path_factory.mktemp(name) / "seen.json"
        command = [python, "-m", "tests.frameworks.observe", name, file, *ways]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads(file.read_text())

    return play
