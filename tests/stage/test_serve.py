import gzip
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import grpc
import pytest
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_deadline_processor.ingest.compression import zstd
from otel_deadline_processor.limits import REQUEST_BYTES
from tests.ingest.wire import as_json, as_protobuf, pair, request
from tests.servers import Stage, fetch, free_port, until
from tests.stage.sending import Writer, over_grpc, verdicts

JSON, PROTOBUF = "application/json", "application/x-protobuf"


@pytest.fixture(scope="module")
def stage():
    with Stage("--lateness", "0", "--retry-pause", "0") as running:
        yield running


def post(stage, body, kind, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return fetch(f"{stage.url}/v1/traces", body, headers={"Content-Type": kind, **headers})


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(("kind", "encode", "empty"), [(JSON, as_json, b"{}"), (PROTOBUF, as_protobuf, b"")])
def test_receipts_arrive_over_http(stage, kind, encode, empty, compress):
    write = Writer()
    body = encode(request(write(deadline=300, estimate=5)))
    reply = post(stage, gzip.compress(body), kind, Content_Encoding="gzip") if compress else post(stage, body, kind)
    assert (reply.status, reply.headers["Content-Type"], reply.body) == (200, kind, empty)
    until(lambda: verdicts(stage, write) == ["working"])


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_receipts_arrive_over_grpc_in_requests_above_its_default_limit(stage, compression):
    write = Writer()
    ordinary = [{"name": "chat", "attributes": [pair("prompt", "x" * 6_000_000)]}]
    reply = over_grpc(stage.grpc, request(write(deadline=300, estimate=5), ordinary=ordinary), compression=compression)
    assert not reply.HasField("partial_success")
    until(lambda: verdicts(stage, write) == ["working"])


def test_a_timer_fires_with_no_traffic(stage):
    stage.post(request(Writer()(task="quiet", deadline=1)))
    until(lambda: stage.metric("agent_run_units", task="quiet", verdict="deadline_exceeded") == 1)


def test_a_malformed_receipt_is_refused_and_the_rest_kept(stage):
    good = Writer()
    body = request(good(), Writer()(estimate="soon"))
    partial = stage.post(body).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1"
    assert "estimate" in partial["errorMessage"]
    for reply in (
        ExportTraceServiceResponse.FromString(stage.post(as_protobuf(body)).body),
        over_grpc(stage.grpc, body),
    ):
        assert reply.partial_success.error_message == partial["errorMessage"]
    until(lambda: verdicts(stage, good))


def test_a_body_that_cannot_be_read_gets_a_status_that_is_not_retried(stage):
    assert post(stage, b"{", JSON).status == 400
    assert "JSON" in post(stage, b"{", JSON).json()["message"]
    assert Status.FromString(post(stage, b"\xff\xff", PROTOBUF).body).message
    assert post(stage, b"not gzip", PROTOBUF, Content_Encoding="gzip").status == 400
    assert post(stage, b"{}", "text/plain").status == post(stage, b"{}", JSON, Content_Encoding="br").status == 415
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(stage.grpc, b"\xff\xff")
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_every_error_under_v1_is_a_status_in_the_requests_encoding(stage):
    other_signal = fetch(f"{stage.url}/v1/metrics", b"", headers={"Content-Type": PROTOBUF})
    assert (other_signal.status, other_signal.headers["Content-Type"]) == (404, PROTOBUF)
    assert "traces only" in Status.FromString(other_signal.body).message
    get = fetch(f"{stage.url}/v1/traces")
    assert (get.status, get.headers["Allow"], list(get.json())) == (405, "POST", ["message"])
    [detail] = post(stage, b"{", JSON).json()["details"]
    assert detail["@type"].endswith("/google.rpc.BadRequest")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_only_a_whole_compressed_stream_is_acknowledged(stage, encoding, compress):
    write = Writer()
    body = as_protobuf(request(write(), ordinary=[{"name": "x" * 3_000_000}]))
    whole = compress(body)
    for broken in (whole[:12], whole[:-1], whole + b"junk", whole + whole[:3], compress(b"") * 1001):
        assert post(stage, broken, PROTOBUF, Content_Encoding=encoding).status == 400
    assert not verdicts(stage, write)
    for cut in (2**20, 2**21, -50):
        assert (
            post(stage, compress(body[:cut]) + compress(body[cut:]), PROTOBUF, Content_Encoding=encoding).status == 200
        )
    until(lambda: verdicts(stage, write))


def health(stage, service="", method="Check"):
    codecs = StringValue.SerializeToString, Int32Value.FromString
    with grpc.insecure_channel(stage.grpc) as channel:
        replies = channel.unary_stream(f"/grpc.health.v1.Health/{method}", *codecs)(StringValue(value=service), 30)
        return {1: "SERVING", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}[next(replies).value]


def test_grpc_has_a_health_check(stage):
    traces = "opentelemetry.proto.collector.trace.v1.TraceService"
    assert health(stage) == health(stage, traces) == health(stage, method="Watch") == "SERVING"
    assert health(stage, "another", "Watch") == "SERVICE_UNKNOWN"
    with pytest.raises(grpc.RpcError) as raised:
        health(stage, "another")
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND


def test_an_empty_request_is_a_success_every_time(stage):
    assert [post(stage, b"", PROTOBUF).status for _ in range(3)] == [200] * 3
    assert post(stage, b"", PROTOBUF).status == post(stage, b"{}", f"{JSON}; charset=utf-8").status == 200
    assert over_grpc(stage.grpc, b"") == ExportTraceServiceResponse()


def test_size_is_limited_after_decompression(stage):
    body = bytes(REQUEST_BYTES + 1)
    assert post(stage, gzip.compress(body, 1), PROTOBUF, Content_Encoding="gzip").status == 413
    assert post(stage, zstd.compress(body), PROTOBUF, Content_Encoding="zstd").status == 413
    assert stage.metric("agent_run_stage_requests_refused_total", cause="too_large") == 2
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(stage.grpc, body, compression=grpc.Compression.Gzip)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_locked_database_gets_a_retryable_answer_and_then_recovers(stage):
    write = Writer()
    body = request(write())
    with closing(sqlite3.connect(stage.db, timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        reply = stage.post(body)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "locked" in reply.json()["message"]
        with pytest.raises(grpc.RpcError) as raised:
            over_grpc(stage.grpc, body)
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        assert health(stage) == "NOT_SERVING"
        assert (stage.ready(), stage.get("/healthz").status, stage.metric("agent_run_stage_store_up")) == (
            False,
            200,
            0,
        )
    until(stage.ready)
    assert stage.post(body).status == 200
    until(lambda: verdicts(stage, write))


@pytest.mark.parametrize("end", [Stage.kill, Stage.stop])
def test_what_was_acknowledged_survives_and_nothing_of_ordinary_spans_is_stored(end):
    write = Writer()
    ordinary = [{"name": "MARKED name", "attributes": [pair("prompt", "MARKED prompt")]}]
    with Stage() as stage:
        assert stage.post(request(write(task="kept task", note="MARKED unknown"), ordinary=ordinary)).status == 200
        assert end(stage) in (None, 0)
        stored = b"".join(path.read_bytes() for path in stage.folder.glob("stage.db*"))
        assert (b"kept task" in stored, b"MARKED" in stored) == (True, False)
        stage.start()
        until(lambda: verdicts(stage, write) == ["uncertain"])
        assert "Traceback" not in stage.log()


def refusal(folder, *arguments):
    command = [sys.executable, "-m", "otel_deadline_processor", "serve", "--http", "127.0.0.1:0", "--grpc", "off"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, cwd=folder, timeout=60)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("option", ["--http", "--grpc"])
def test_a_port_in_use_gives_one_line(tmp_path, option):
    with socket.create_server(("127.0.0.1", port := free_port())):
        line = refusal(tmp_path, option, f"127.0.0.1:{port}")
    assert f"127.0.0.1:{port} is in use" in line
    assert option in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--http", "4318"], "HOST:PORT"),
        (["--http", "0.0.0.0:0"], "set OTEL_DEADLINE_WRITE_TOKEN and OTEL_DEADLINE_READ_TOKEN"),
        (["--grpc", "[::]:0"], "set OTEL_DEADLINE_WRITE_TOKEN"),
        (["--db", "no/such/folder.db"], "unable to open"),
        (["--db", "mysql://here"], "postgresql://"),
        (["--export", "collector:4318"], "must be a URL"),
        (["--export", "http://collector:port"], "must be a URL"),
        (["--tls-cert", "cert.pem"], "both"),
        (["--tls-cert", "cert.pem", "--tls-key", "key.pem"], "No such file"),
        (["--policy", "policy.toml"], "policy.toml: No such file"),
    ],
)
def test_a_wrong_setting_gives_one_line(tmp_path, arguments, says):
    assert says in refusal(tmp_path, *arguments)
