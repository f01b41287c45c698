"""Signed receipts from the real SDK, with the key file in the manual; and where secrets must never turn up."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time

import grpc
import pytest

from otel_deadline.contract.signing import KEY_ID, SIGNATURE, signature
from tests.ingest.wire import IDENTITY, request, span
from tests.servers import ROOT, Stage, free_port, until
from tests.stage.sending import Writer, over_grpc

from .drill import COMMAND, history, verdict

MARK = "hunter2"
WRITE, READ, WORKER, VERIFIER = (
    f"{MARK}-{use}-{os.urandom(16).hex()}" for use in ("write", "read", "worker", "verifier")
)
PRELUDE = """
import json, sys
from opentelemetry.sdk.trace import TracerProvider
import otel_deadline as od
provider = TracerProvider()
provider.add_span_processor(processor := od.DeadlineSpanProcessor(tracer_provider=provider))
given = json.loads(sys.argv[1])
"""
WORK = """
with od.run("export", timeout=3600, estimate=1, verify_within=3600, expect="report") as run:
    run.verify(lambda: True)
print(json.dumps([run.operation_id, run.ticket]))
"""


@pytest.fixture(scope="module")
def stage():
    page = (ROOT / "docs/security.md").read_text(encoding="utf-8")
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        env = {
            "OTEL_DEADLINE_WRITE_TOKEN": WRITE,
            "OTEL_DEADLINE_READ_TOKEN": READ,
            "OTEL_DEADLINE_EXPORT": f"http://user:{MARK}@127.0.0.1:{nowhere.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization: Bearer {MARK},key={MARK}%0A",
            "WORKER_SECRET": WORKER,
        }
        stage = Stage("--keys", "keys.toml", "--export-interval", "1", env=env)
        (stage.folder / "keys.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
        (stage.folder / "verifier.secret").write_bytes(f"\ufeff{VERIFIER}\r\n".encode())
        with stage:
            yield stage


def sdk(stage, code, given=None, **settings):
    settings = {"ENDPOINT": stage.url, "HEADERS": f"Authorization=Bearer%20{WRITE}", **settings}
    done = subprocess.run(
        [sys.executable, "-c", f"{PRELUDE}{code}\nassert processor.force_flush(60_000)", json.dumps(given)],
        env=os.environ | {f"OTEL_DEADLINE_{name}": str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, MARK in done.stderr) == (0, False), done.stderr
    return done.stdout


def test_only_the_verifiers_key_verifies_and_forgeries_change_no_verdict(stage):
    def untrusted():
        return stage.metric("agent_run_stage_receipts_total", result="untrusted")

    operation, ticket = json.loads(sdk(stage, WORK, SIGNING_KEY=WORKER, SIGNING_KEY_ID="worker-1"))
    until(lambda: verdict(stage, operation) == "pending/verification")
    assert untrusted() == 1  # The worker's check of its own work.

    # A thief has the ticket and the write token, and guesses at the key.
    forgeries = "od.verify(given, lambda: False); od.cancel(given)\nwith od.resume(given) as run: run.stop('error')"
    sdk(stage, forgeries, ticket, SIGNING_KEY="a guess", SIGNING_KEY_ID="verifier-1")
    assert untrusted() == 5
    # A reader sends the worker's own receipts again, with another cause.
    seen = stage.get(f"/api/operations/{operation}/receipts").text
    assert "natural_finish" in seen
    assert stage.post(json.loads(seen.replace("natural_finish", "error"))).status == 200

    verifier = {"SIGNING_KEY_FILE": stage.folder / "verifier.secret", "SIGNING_KEY_ID": "verifier-1"}
    sdk(stage, "od.verify(given, lambda: True)", ticket, **verifier)
    until(lambda: verdict(stage, operation) == "complete/verified")
    assert stage.operation(operation)[0]["findings"] == ["missing_receipts", "untrusted_receipts"]
    assert {change["verdict"] for change in history(stage, operation)} <= {"working", "pending", "complete"}


def test_a_forgery_that_arrives_first_does_not_make_the_real_receipt_a_duplicate(stage):
    write = Writer()
    forged = write(task="forged", deadline=-60)
    stage.post(request(forged))
    until(lambda: verdict(stage, write.operation) == "uncertain/untrusted_writer")
    stage.post(request(signed({"operation.id": write.operation, "task": "real"})))
    until(lambda: verdict(stage, write.operation) == "uncertain/no_deadline")
    assert stage.operation(write.operation)[0]["task"] == "real"


def signed(attributes):
    now = time.time_ns()
    proof = signature(WORKER.encode(), "started", now, IDENTITY | attributes)
    return span("started", attributes | {KEY_ID: "worker-1", SIGNATURE: proof}, now)


def test_no_secret_reaches_the_log_an_answer_or_the_store(stage):
    answers = [stage.post(request(), {"Authorization": f"Bearer {READ}"}), stage.post(b"\xff" + WRITE.encode())]
    answers += [
        stage.get(path, {"Authorization": f"Bearer {token}"}) for path in ("/", "/metrics") for token in (READ, WRITE)
    ]
    assert [answer.status for answer in answers] == [401, 400, 200, 401, 200, 401]
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(stage.grpc, request(), token=READ)
    for damage in ("\x01", "x" * 10_000):
        with contextlib.closing(socket.create_connection(stage.http.split(":"))) as connection:
            connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {READ}{damage}\r\n\r\n".encode())
            assert b" 400 " in connection.recv(100)
    until(lambda: "cannot export probes" in stage.log() and "cannot export metrics" in stage.log())
    stored = b"".join(path.read_bytes() for path in stage.folder.glob("stage.db*"))
    assert MARK not in f"{stage.log()}{answers}{raised.value}{stored}"


@pytest.mark.parametrize(
    "setting",
    [
        lambda: {"DB": f"postgresql://user:{MARK}@127.0.0.1:{free_port()}/stage"},
        lambda: {"EXPORT": f"http://user:{MARK}@127.0.0.1:port"},
        lambda: {"WRITE_TOKEN": f"{MARK}\n{MARK}"},
        lambda: {"READ_TOKEN_FILE": MARK},
    ],
    ids=["database", "export", "token", "token in place of its file"],
)
def test_a_stage_that_cannot_start_quotes_no_secret(setting, tmp_path):
    env = os.environ | {f"OTEL_DEADLINE_{name}": value for name, value in setting().items()}
    command = [*COMMAND, "serve", "--http", "127.0.0.1:0", "--grpc", "off"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, len(done.stderr.splitlines()), MARK in done.stderr) == (1, 1, False)
