"""A command starts quickly because of what it leaves unimported."""

import pytest

from tests.servers import ROOT, free_port
from tests.terminal.conftest import command

SERVERS = {"aiohttp", "grpc", "jinja2", "prometheus_client", "psycopg", "sqlite3"}


def imported(*arguments):
    log = command(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    names = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in names
    return names


@pytest.mark.parametrize("arguments", [["--help"], ["serve", "--help"], ["--version"]])
def test_help_imports_neither_the_sdk_nor_the_stage(arguments):
    assert not imported(*arguments) & {*SERVERS, "otel_deadline", "opentelemetry", "msgspec", "rich.console"}


def test_status_and_replay_import_no_server():
    assert not imported("status", "--url", f"127.0.0.1:{free_port()}") & {*SERVERS, "google.protobuf", "rich.console"}
    assert not imported("replay", ROOT / "docs" / "sample.jsonl") & SERVERS
