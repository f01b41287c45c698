"""A stage takes up what a process on its own machine left in the spool for it, and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from otel_deadline._export import lines
from otel_deadline._export.destination import choose
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.spool import Spool
from otel_deadline.delivery import Leftovers
from otel_deadline_processor.local_spool import addresses
from tests.export.helpers import Collector
from tests.servers import Stage, until

OURS = [*addresses("http", "127.0.0.1", 9318), *addresses("grpc", "127.0.0.1", 9317)]
SCRIPT = """
import sys, otel_deadline as od
processor = od.DeadlineSpanProcessor()
with od.run(sys.argv[1], timeout=300, expect="report") as run:
    run.verify(True)
"""


@pytest.fixture
def root():
    return Path(os.environ["OTEL_DEADLINE_SPOOL"])


@pytest.fixture
def leave(monkeypatch):
    """Spools one receipt as the SDK does, and sends nothing."""

    def leave(
        endpoint="http://127.0.0.1:9318", service="nightly job", protocol="http/protobuf", headers="", live=False
    ):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", headers)
        spool = Spool(choose(None), lambda: {"service.name": service}, Report())
        spool.append(lines.line(Record("progress", 1, 1, 1, 0, None, {})))
        if live:
            return spool
        spool.seal(last=True)
        return spool.own()[0].path

    return leave


def taken(token=None):
    return sum(Leftovers(OURS, token).hand_over(lambda body: None))


@pytest.mark.parametrize("service", ["nightly", "a.b/ü" * 20, "unknown_service:python", ""])
@pytest.mark.parametrize(
    ("endpoint", "protocol"),
    [
        ("http://127.0.0.1:9318/", "http/protobuf"),
        ("LOCALHOST:9318", ""),
        ("http://0.0.0.0:9318", ""),
        ("http://localhost:9317", "grpc"),
        ("dns:///127.0.0.1:9317", "grpc"),
    ],
)
def test_any_spelling_of_its_address_is_taken(leave, endpoint, protocol, service):
    path = leave(endpoint, service, protocol)
    assert (taken(), path.exists()) == (1, False)


@pytest.mark.parametrize(
    "other",
    [
        {"endpoint": "http://127.0.0.1:9319"},
        {"endpoint": "http://127.0.0.2:9318"},
        {"endpoint": "http://[::1]:9318"},
        {"endpoint": "https://127.0.0.1:9318"},
        {"endpoint": "http://127.0.0.1:9318/vendor"},
        {"protocol": "grpc"},
        {"headers": "x-tenant=other"},
    ],
)
def test_another_destinations_receipts_stay(leave, other):
    path = leave(**other)
    assert (taken(), path.exists()) == (0, True)


def test_a_folder_that_another_user_owns_or_may_write_stays(leave, monkeypatch):
    folder = leave().parent
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert taken() == 0
    folder.chmod(0o770)
    assert taken() == 0
    folder.chmod(0o700)
    assert taken() == 1


def test_what_a_live_process_holds_or_the_sdk_would_drop_for_its_age_stays(leave):
    spool = leave(live=True)
    os.utime(leave(), (0, 0))
    assert taken() == 0
    spool.seal(last=True)
    assert taken() == 1


@pytest.mark.parametrize("headers", ["", "Authorization=Bearer%20wrong"])
def test_a_service_without_the_write_token_is_not_read(leave, headers):
    leave(headers=headers)
    assert taken("right") == 0


def test_a_segment_stays_until_it_is_stored(leave):
    path = leave()

    def fail(body):
        assert path.exists()
        raise OSError

    with pytest.raises(OSError):
        list(Leftovers(OURS).hand_over(fail))
    assert taken() == 1


def test_damage_costs_only_the_damaged_lines(leave, root):
    path = leave(service="nightly")
    path.write_bytes(b"\xff\x00{\n" + path.read_bytes().partition(b"\n")[2] + b"[1,\n[")
    os.mkfifo(path.with_name(f"pipe{lines.SUFFIX}"))
    path.with_name(f"folder{lines.SUFFIX}").mkdir()
    path.with_name(f"link{lines.SUFFIX}").symlink_to(path)
    (later := path.with_name("later.v2.jsonl")).write_text("{}\n")
    (root / "stray").write_text("x")
    assert (taken(), path.exists(), later.exists()) == (1, False, True)


def script(stage, task, **env):
    env = os.environ | {"OTEL_DEADLINE_ENDPOINT": stage.url} | env
    subprocess.run([sys.executable, "-c", SCRIPT, task], env=env, check=True, capture_output=True)


def verdicts(stage):
    return {unit["task"]: unit["verdict"] for unit in stage.units()}


def test_a_script_that_ended_while_the_stage_was_away_is_complete_at_its_start(root, tmp_path):
    stage = Stage(env={"OTEL_DEADLINE_SPOOL": root})
    script(stage, "before")
    script(stage, "later", OTEL_DEADLINE_SPOOL=str(tmp_path), OTEL_SERVICE_NAME="later")
    with stage:
        assert verdicts(stage) == {"before": "complete"}
        (folder,) = tmp_path.iterdir()
        folder.rename(root / folder.name)
        until(lambda: verdicts(stage) == {"before": "complete", "later": "complete"})
        assert stage.stop() == 0
    assert not list(root.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("known", "token", "live", "copied"),
    [(True, None, False, 2), (False, None, False, 0), (True, "unsent", False, 0), (True, None, True, 0)],
)
def test_another_address_is_copied_once_if_it_leads_here_and_nobody_else_will_send(leave, known, token, live, copied):
    spool = leave("http://127.0.0.1:9999", live=True)
    spool.append(lines.line(Record("stopped", 1, 1, 1, 0, None, {"operation.id": "a", "execution.id": "b"})))
    spool.seal(last=not live)
    leftovers = Leftovers(OURS, token)
    assert not list(leftovers.hand_over(lambda body: None))
    counts = [sum(leftovers.copy_over(lambda body: None, lambda *ids: known and ids == ("a", "b"))) for _ in range(2)]
    assert (counts, spool.own()[0].path.exists()) == ([copied, 0], True)
    spool.seal(last=True)


def test_a_script_that_ended_while_its_collector_was_down_is_complete(root):
    lines_of_script = SCRIPT.replace("run.verify(True)", "print(processor.force_flush()); input(); run.verify(True)")
    collector = Collector()
    with Stage(env={"OTEL_DEADLINE_SPOOL": root}) as stage:
        collector.take = lambda request, *_: forward(stage, request)
        env = os.environ | {"OTEL_DEADLINE_ENDPOINT": collector.url}
        command = [sys.executable, "-u", "-c", lines_of_script, "nightly"]
        with subprocess.Popen(command, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == "True\n"
            collector.take = lambda *_: 503
            process.communicate("\n")
        collector.stop()
        until(lambda: verdicts(stage) == {"nightly": "complete"})


def forward(stage, request):
    headers = {"content-type": "application/x-protobuf"}
    return requests.post(f"{stage.url}/v1/traces", request.SerializeToString(), headers=headers, timeout=60).status_code


def test_signatures_are_checked_as_they_are_over_the_network(root, tmp_path):
    (keys := tmp_path / "keys.toml").write_text('[keys.default]\nsecret_env = "KEY"\n')
    stage = Stage("--keys", keys, env={"OTEL_DEADLINE_SPOOL": root, "KEY": "right"})
    for key in ("right", "wrong"):
        script(stage, key, OTEL_DEADLINE_SIGNING_KEY=key)
    with stage:
        assert [task for task, verdict in verdicts(stage).items() if verdict == "complete"] == ["right"]
        assert not list(root.rglob("*.jsonl"))


def test_a_service_with_the_write_token_is_read(root):
    stage = Stage(env={"OTEL_DEADLINE_SPOOL": root, "OTEL_DEADLINE_WRITE_TOKEN": "right"})
    for token in ("right", "wrong"):
        script(stage, token, OTEL_SERVICE_NAME=token, OTEL_DEADLINE_HEADERS=f"Authorization=Bearer%20{token}")
    with stage:
        assert verdicts(stage) == {"right": "complete"}
    assert [path.parent.name.partition("-")[0] for path in root.rglob("*.jsonl")] == ["wrong"]
