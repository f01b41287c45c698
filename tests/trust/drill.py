"""What the drills share. `make test` runs them small, and `make drills` at full size."""

import contextlib
import gzip
import http.client
import os
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.ingest.wire import as_json, request
from tests.servers import ROOT, Process, fetch, until
from tests.stage.sending import Writer

FULL = bool(os.environ.get("FULL_DRILLS"))
MIB = 2**20
ALARMS = {"stalled", "orphaned", "deadline_exceeded", "false_complete"}
COMMAND = [sys.executable, "-m", "otel_deadline_processor"]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it limits and measures another process through /proc")


def size(small, full):
    return full if FULL else small


def send(url, body, kind="application/json"):
    """Post a gzipped body, and return the reply, or None if the connection failed."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        return fetch(f"{url}/v1/traces", body, headers={"Content-Type": kind, "Content-Encoding": "gzip"})


def packed(*spans, **options):
    return gzip.compress(as_json(request(*spans, **options)), 1)


def deliver(url, body, kind="application/json"):
    """Send as an OTLP client does: again until it is acknowledged, and never after."""

    def answered():
        reply = send(url, body, kind)
        return reply and reply.status != 503 and reply

    reply = until(answered, 600)
    assert reply.status == 200, reply
    return reply


def finished(write=None, **terms):
    """The receipts of a run that ends `complete`."""
    write = write or Writer()
    return [write(**terms), *ending(write)]


def ending(write):
    stop = write("stopped", stop__cause="natural_finish")
    return [stop, write("outcome_checked", outcome__verified=True, outcome__source="destination")]


def all_units(stage, **filters):
    units, after = [], ""
    while after is not None:
        page = stage.get("/api/units", limit=1000, after=after, **filters).json()
        units, after = units + page["units"], page["next"]
    return units


def history(stage, operation):
    return stage.get(f"/api/operations/{operation}").json()["history"]


def alarms(stage, operations):
    """Every alarm ever raised about these operations, even if it was taken back."""
    return Counter(
        change["verdict"] for one in operations for change in history(stage, one) if change["verdict"] in ALARMS
    )


def verdict(stage, operation):
    return next((f"{unit['verdict']}/{unit['reason']}" for unit in stage.operation(operation)), None)


def timers_pass(stage, instant=None):
    """Wait until every timer set for `instant`, by default now, has fired."""
    instant = instant or time.time()

    def passed():
        asked, gauges = time.time(), {sample.name: sample.value for sample in stage.metrics()}
        watermark = asked - gauges["agent_run_stage_horizon_lag_seconds"]
        return watermark - gauges.get("agent_run_stage_sweep_lag_seconds", watermark) > instant

    until(passed, 600, pause=0.25)


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


@contextlib.contextmanager
def locked(stage):
    with contextlib.closing(sqlite3.connect(stage.db, timeout=60)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        yield


def preload(process, code):
    """Have a Python process run `code` before its own."""
    (process.folder / "sitecustomize.py").write_text(code)
    process.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(process.folder), os.environ.get("PYTHONPATH")]))
    return process


class Agent(Process):
    """Runs agent.py. `operations` are its runs; `finish` lets them end well, and waits until all is delivered."""

    def __init__(self, url, runs, window, **env):
        command = [sys.executable, ROOT / "tests/trust/agent.py", runs, window]
        super().__init__(command, env={"OTEL_DEADLINE_ENDPOINT": url, **env}, ready=self.ready, name="agent")

    def ready(self):
        return "delivered" in self.log().splitlines()

    @property
    def operations(self):
        return [line.removeprefix("run ") for line in self.log().splitlines() if line.startswith("run ")]

    def finish(self):
        assert self.stop(600) == 0
