"""Receipts received, durably stored and judged by one stage, beside a bare loop that only decodes and stores them."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import Row
from benchmarks._load import (
    Cost,
    best_costs,
    cost,
    ingest_afresh,
    interleaved,
    requests,
    scaled,
    with_heartbeats,
    workers_for,
)
from otel_deadline.contract.vocabulary import HEARTBEAT

RECEIPTS = 300_000


def bare_loop(bodies: list[bytes]) -> Cost:
    """Stock protobuf, a row for each receipt under its identity, and one durable commit for each request.

    It passes over heartbeats.
    """
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/bare.db")) as db:
        db.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE receipts (
                operation, execution, sequence, event, time, facts, PRIMARY KEY (operation, execution, sequence)
            );
        """)

        def store(body: bytes) -> None:
            rows = []
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for scope in resource.scope_spans:
                    for span in scope.spans:
                        if span.name == HEARTBEAT:
                            continue
                        facts = {
                            each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes
                        }
                        identity = [
                            facts.pop(f"agent_run.{name}") for name in ("operation.id", "execution.id", "sequence")
                        ]
                        rows.append((*identity, span.name, span.start_time_unix_nano, json.dumps(facts)))
            with db:
                db.executemany("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?)", rows)

        return cost(lambda: list(map(store, bodies)), os.getpid())


def _costs(receipts: int, at_once: int) -> list[Cost]:
    # The heartbeats are dated for each turn. Old ones would look like those of a process whose clock is slow.
    bodies = partial(with_heartbeats, requests(interleaved(receipts, at_once=at_once)), workers_for(at_once))
    return best_costs(lambda: ingest_afresh(bodies(), receipts), lambda: bare_loop(bodies()))


def measure() -> Iterator[Row]:
    receipts = scaled(RECEIPTS)
    for at_once in (20, 1_000, 20_000):
        ours, theirs = _costs(receipts, at_once)
        path = f"Receipts received, stored and judged, {at_once:,} operations interleaved"
        yield Row(path, receipts / ours.seconds, "a second", "the bare loop", receipts / theirs.seconds)
        yield Row("The same", receipts / ours.cpu_seconds, "a CPU second", "the same", receipts / theirs.cpu_seconds)
