"""Receipts received, durably stored and judged, beside Phoenix storing the same spans in its default SQLite.

Phoenix is a trace viewer: it makes each span searchable and keeps its trace and project up to date, and it replies
before it has stored anything. It is timed until the last span is in its database, on only the first requests of the
workload, since all of them would take it many minutes.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

import psutil

from benchmarks import Row
from benchmarks._load import cost, ingest_afresh, interleaved, post_all, requests, scaled
from benchmarks._peers import beside, python_with
from tests.servers import Process, free_port, listening, until

VERSION = "20.26.1"

BATCH = 500
_REQUESTS, _ITS_REQUESTS = 200, 3

# Its gRPC server would listen on every interface, whatever PHOENIX_HOST says, and has no setting to turn it off.
_WITHOUT_GRPC = """
from phoenix.server import app, main

app.GrpcServer = lambda *arguments, real=app.GrpcServer, **options: real(*arguments, **options | {"disabled": True})
main.main()
"""


def phoenix_speed(bodies: list[bytes]) -> list[float]:
    port = free_port()
    settings = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "DISABLE_AGENT_ASSISTANT": "true",
    }
    python = python_with("arize-phoenix", VERSION, "opentelemetry-sdk<1.46")
    # An empty environment, so that no setting of the user's leads it to a real database.
    server = Process(["env", "-i"], ready=lambda: listening(port), name="phoenix")
    server.command += [f"PHOENIX_{name}={value}" for name, value in (settings | {"WORKING_DIR": server.folder}).items()]
    server.command += [f"HOME={server.folder}", python, "-c", _WITHOUT_GRPC, "serve"]

    with server, closing(sqlite3.connect(server.folder / "phoenix.db", timeout=60)) as db:
        if (hosts := {each.laddr.ip for each in psutil.Process(server.pid).net_connections()}) != {"127.0.0.1"}:
            raise RuntimeError(f"Phoenix has sockets on {hosts}")

        def store(some: list[bytes], total: int) -> None:
            post_all([f"127.0.0.1:{port}"], some)
            until(lambda: db.execute("SELECT count(*) FROM spans").fetchone()[0] == total, 600, pause=0.1)

        spans = len(bodies) * BATCH
        store(requests(interleaved(10, at_once=1, seed=1)), 10)  # Its first request loads more code.
        took = cost(lambda: store(bodies, 10 + spans), server.pid)
    return [spans / seconds for seconds in took]


def measure() -> Iterator[Row]:
    receipts = scaled(_REQUESTS) * BATCH
    bodies = requests(interleaved(receipts, at_once=20), BATCH)
    took = ingest_afresh(bodies, receipts)
    rows = [
        Row("Receipts received, stored and judged", receipts / seconds, unit, f"Phoenix {VERSION}")
        for seconds, unit in zip(took, ("a second", "a CPU second"), strict=True)
    ]
    yield from beside(rows, lambda: phoenix_speed(bodies[: max(scaled(_ITS_REQUESTS), 1)]))
