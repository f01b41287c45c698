"""Python environments for packages whose pins clash with those of the main one.

`tests/environments/NAME.txt` lists an environment's requirements, and `.ci/install NAME` builds it in the cache. The
cache holds only other people's packages. The SDK comes from the checkout that the tests run from:

    python = environment("logfire")
    subprocess.run([python, "-m", "tests.hosts.agent"])
    subprocess.run([python.with_name("opentelemetry-instrument"), python, "agent.py"])
"""

import atexit
import hashlib
import shlex
import shutil
import subprocess
import tempfile
import tomllib
from functools import cache
from pathlib import Path

import pytest

from .process import CACHE, ROOT


@cache
def environment(name):
    """The path of the environment's Python, with its commands beside it. Skips the test if it is not built."""
    digest = hashlib.sha256((ROOT / "tests" / "environments" / f"{name}.txt").read_bytes()).hexdigest()
    built = CACHE / "environments" / f"{name}-{digest[:12]}"
    if not (built / "built").exists():
        pytest.skip(f"the environment {name} is not installed; `.ci/install {name}` provides it")

    # An empty environment of our own joins the built one and the checkout, so no variable has to reach a child.
    folder = Path(tempfile.mkdtemp(prefix=f"otel-deadline-{name}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run([built / "bin" / "python", "-m", "venv", "--without-pip", folder], check=True)
    (packages,), (site,) = (each.glob("lib/python*/site-packages") for each in (built, folder))
    (site / "checkout.pth").write_text(
        f"{ROOT}\n{ROOT / 'processor'}\nimport site; site.addsitedir({str(packages)!r})\n"
    )
    _write_metadata(site)

    python = folder / "bin" / "python"
    for script in (built / "bin").iterdir():
        if (command := python.with_name(script.name)).exists() or not script.is_file():
            continue
        if not script.read_bytes().startswith(b"#!"):
            command.symlink_to(script)
        else:  # The script's first line names the built environment's Python, which cannot import the checkout.
            command.write_text(f'#!/bin/sh\nexec {shlex.join([str(python), str(script)])} "$@"\n')
            command.chmod(0o755)
    return python


def _write_metadata(site):
    """What an installer would record of the project: its version, and the entry points that zero-code mode loads."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    folder = site / f"otel_deadline-{project['version']}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
