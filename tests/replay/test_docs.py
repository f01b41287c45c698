"""The examples of docs/receipts.md, replay.md and policy.md, run as they are printed."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from otel_deadline.judge import judge
from otel_deadline_processor.ingest import decode_json
from tests.servers import ROOT, Stage, program, until


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def shell(script, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "COLUMNS": "80", "NO_PROXY": "*", "no_proxy": "*"} | variables
    return subprocess.check_output(["sh", "-ec", script], env=env, cwd=ROOT, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("page", ["replay.md", "policy.md"])
def test_the_table(page):
    command, _, printed = example(page, "console").removeprefix("$ ").partition("\n")
    assert shell(command) == printed


def test_the_first_receipt_decodes_to_the_verdicts_promised():
    random_hex = shlex.join([sys.executable, "-c", "import secrets, sys; print(secrets.token_hex(int(sys.argv[3])))"])
    stand_ins = f'curl() {{ cat; }}; sleep() {{ :; }}; openssl() {{ {random_hex} "$@"; }}\n'
    batch = decode_json(shell(stand_ins + example("receipts.md", "sh")).encode(), time.time_ns())
    [[receipt]] = batch.receipts.values()
    verdicts = [judge([receipt], receipt.time + seconds * 10**9).units[None].verdict for seconds in (1, 300)]
    assert verdicts == ["working", "deadline_exceeded"]


@pytest.mark.integration
def test_the_first_receipt_reaches_a_stage_and_its_export_replays_alike():
    program("curl"), program("openssl")
    with Stage() as stage:
        shell(example("receipts.md", "sh"), stage=stage.url)
        [unit] = until(stage.units)
        export = example("replay.md", "sh").rstrip() + " --json"
        replayed = json.loads(shell(export, stage=stage.url, operation=unit["operation_id"]))
    assert replayed["verdict"] == "working"
    assert replayed.items() <= unit.items()
