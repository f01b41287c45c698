"""Runs a driver of `frameworks/` in its environment, and gives the spans that it recorded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.servers import ROOT
from tests.servers.environments import environment
from tests.vercel.node import App

from .frameworks import DRIVERS
from .frameworks.script import SCENARIOS

SOURCES = [*DRIVERS, "vercel", "vercel_legacy"]


def record(source, folder, module="record"):
    """The plays of one of `SOURCES`, as `frameworks/record.py` or another `module` there describes them."""
    if source not in DRIVERS:
        shutil.copy(Path(__file__).parent / "frameworks" / "vercel.mjs", folder)
        return json.loads(App(folder).run("vercel.mjs", json.dumps(SCENARIOS), source.partition("_")[2]).stdout)
    python = environment(DRIVERS[source]) if DRIVERS[source] else sys.executable
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    env["XDG_DATA_HOME"] = str(folder)  # CrewAI keeps a database there.
    command = [python, "-m", f"tests.spans.frameworks.{module}", source, folder / "spans.json"]
    done = subprocess.run(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    (folder / "log.txt").write_text(done.stdout + done.stderr)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "spans.json").read_text())
