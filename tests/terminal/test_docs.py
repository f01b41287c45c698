import os
import re
import shlex
import subprocess

from tests.servers import ROOT
from tests.terminal.conftest import COMMAND


def test_the_manuals_commands_run(stage, tmp_path):
    page = (ROOT / "docs" / "operating.md").read_text(encoding="utf-8").partition("## See how a task is doing")[0]
    blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    env = os.environ | {"OTEL_DEADLINE_URL": stage.url, "ID": stage.ids["report"]}
    for line in "".join(blocks).splitlines():
        script = line.replace("otel-deadline", shlex.join(COMMAND))
        result = subprocess.run(script, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (3 if " status" in line else 0, ""), line
        assert "stalled" in result.stdout or ">" in line
