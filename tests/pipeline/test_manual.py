"""The examples in docs/deployment.md."""

import re
import subprocess

import pytest
import yaml

from otel_deadline.contract.vocabulary import SCOPE
from tests.servers import ROOT, program, until

from .parts import SHIPPED, MergedCollector, Sink, span, users_processors

PAGE = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")


def test_the_table_has_every_variable_of_the_collector_config_and_its_default():
    config = (SHIPPED / "otel-deadline.yaml").read_text(encoding="utf-8")
    variables = dict(re.findall(r"\$\{env:(\w+)(?::-(.+))?\}", config))
    spelled = {"": "required", "unset": "none"}
    rows = [f"| `{name}` | {spelled.get(default, f'`{default}`')} |" for name, default in variables.items()]
    assert len(rows) == 6
    assert [row for row in rows if row not in PAGE] == []


@pytest.mark.integration
def test_the_overrides_add_a_key_and_keep_receipts_out_of_the_backend():
    examples = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)]
    with Sink() as stage, Sink() as backend:
        options = {"stage_url": stage.url, "backend_url": backend.url, "env": {"BACKEND_KEY": "k"}}
        with MergedCollector(*examples, users_processors("filter/no_receipts"), **options) as collector:
            collector.send(span("receipt", SCOPE), span("ordinary"))
            collector.send(span("verdict", "otel_deadline.stage"), to=collector.return_url)
            until(lambda: stage.names() == ["receipt"] and backend.names() == ["ordinary", "verdict"])
    assert {headers["x-api-key"] for headers in backend.headers} == {None, "k"}


@pytest.mark.integration
def test_the_tokens_command_writes_what_compose_needs(tmp_path):
    [command] = re.findall(r"^printf .*", PAGE, re.MULTILINE)
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    check = [program("docker-compose"), "--env-file", tmp_path / ".env", "config", "--quiet"]
    subprocess.run(check, cwd=SHIPPED, check=True)
    assert len(set(re.findall("=([0-9a-f]{32})", (tmp_path / ".env").read_text()))) == 2
