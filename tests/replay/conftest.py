import json
import subprocess
import sys
from typing import NamedTuple

import pytest

COMMAND = [sys.executable, "-m", "otel_deadline_processor", "replay"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def units(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def verdicts(self):
        return [f"{unit['verdict']}/{unit['reason']}" for unit in self.units]


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Run the command in a scratch folder, having written `files` there."""
    monkeypatch.setenv("COLUMNS", "80")

    def replay(*arguments, stdin=b"", **files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        done = subprocess.run([*COMMAND, *files, *arguments], input=stdin, capture_output=True, cwd=tmp_path)
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

    return replay
