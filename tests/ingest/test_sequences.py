"""Seeded sequences of good and bad requests at a running stage. `FUZZ_EXAMPLES=5000` looks further."""

import contextlib
import gzip
import os
import random
import socket
import zlib

import grpc
import pytest

from otel_deadline_processor.ingest.compression import zstd
from tests.servers import Stage, until
from tests.stage.sending import Writer, over_grpc, verdicts

from .wire import as_json, as_protobuf, request

COMPRESSORS = {"identity": bytes, "gzip": gzip.compress, "zstd": zstd.compress, "deflate": zlib.compress}


def http_request(chance, write, *, faulty):
    """The bytes of one request. A faulty one has a cut body in whole HTTP, or is itself cut or damaged."""
    chance = random.Random(chance.random())  # Its length varies from run to run, which must not shift later draws.
    kind, encode = chance.choice([("json", as_json), ("x-protobuf", as_protobuf)])
    encoding = chance.choice(list(COMPRESSORS))
    body = COMPRESSORS[encoding](encode(request(write())) if write else b"")
    if not write and chance.random() < 0.7:
        body = b""
    fault = chance.choice(["body", "cut", "byte", "path"]) if faulty else None
    if fault == "body":
        body = body[: chance.randrange(len(body) + 1)]
    line = "POST /v1/traces"
    if fault == "path":
        line = chance.choice(["GET /v1/traces", "POST /v1/logs", "POST /", "HEAD /healthz", "GET /api/status"])
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/{kind}\r\nContent-Encoding: {encoding}\r\n"
    if chance.random() < 0.5:
        size = chance.randint(1, 300)
        chunks = [body[at : at + size] for at in range(0, len(body), size)] + [b""]
        head, body = head + "Transfer-Encoding: chunked\r\n", b"".join(b"%x\r\n%b\r\n" % (len(c), c) for c in chunks)
    elif body or chance.random() < 0.5:
        head += f"Content-Length: {len(body)}\r\n"
    whole = head.encode() + b"\r\n" + body
    at = chance.randrange(len(whole))
    return {"cut": whole[:at], "byte": whole[:at] + chance.randbytes(1) + whole[at + 1 :]}.get(fault, whole)


def read_status(replies):
    status = int(replies.readline().split()[1])
    headers = dict(line.lower().split(b":", 1) for line in iter(replies.readline, b"\r\n"))
    replies.read(int(headers[b"content-length"]))
    return status


def one_connection(chance, stage):
    """Send some requests, in turn or pipelined, and then some faulty ones. Return the writers that were answered."""
    writers = [chance.choice([None, Writer()]) for _ in range(chance.randrange(5))]
    sent = [http_request(chance, write, faulty=False) for write in writers]
    pipelined = chance.random() < 0.5
    with socket.create_connection(stage.http.split(":"), 30) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"".join(sent) if pipelined else b"")
        for write, data in zip(writers, sent, strict=True):
            connection.sendall(b"" if pipelined else data)
            assert read_status(replies) in ((200,) if write else (200, 400))  # No bytes at all are not JSON.
        with contextlib.suppress(ConnectionError, TimeoutError):
            connection.settimeout(0.01)
            for _ in range(chance.randrange(3)):
                connection.sendall(http_request(chance, chance.choice([None, Writer()]), faulty=True))
                connection.recv(65536)
    return [write for write in writers if write]


def one_call(chance, stage):
    body = as_protobuf(request((write := Writer())()))
    compression = chance.choice(list(grpc.Compression))
    over_grpc(stage.grpc, b"", compression=compression)
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(stage.grpc, body[: chance.randrange(1, len(body))], compression=compression)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    over_grpc(stage.grpc, body, compression=compression)
    return [write]


def test_after_any_sequence_the_stage_answers_stores_and_stops():
    chance, acknowledged = random.Random(0), []
    with Stage() as stage:
        for _ in range(int(os.environ.get("FUZZ_EXAMPLES", "120"))):
            acknowledged += (one_call if chance.random() < 0.1 else one_connection)(chance, stage)
        assert stage.get("/healthz").status == 200
        assert acknowledged
        for write in acknowledged:
            until(lambda write=write: verdicts(stage, write))
        assert stage.stop(30) == 0
        assert "Traceback" not in stage.log()
