"""A whole run of six empty steps, beside a six-step DBOS workflow on SQLite.

DBOS does more. It commits each step's result before the next begins, so that it can resume the workflow after a crash.
We only report: the run's receipts go to the spool without an fsync, its quick progress is coalesced, and another thread
sends them. That thread is running here, so the elapsed time includes waiting for it.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from unittest import mock

from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from benchmarks import Row
from benchmarks._cpu import cpu_and_elapsed
from benchmarks._load import Cost
from benchmarks._peers import in_turns, python_with
from benchmarks._sink import sink
from tests.servers import ROOT

VERSION = "3.4.0"

_DBOS = """
from dbos import DBOS
from benchmarks._cpu import cpu_and_elapsed

DBOS(config={
    "name": "benchmark",
    "system_database_url": "sqlite:///dbos.sqlite",
    "run_admin_server": False,
    "enable_otlp": False,
    "log_level": "ERROR",
})

@DBOS.step()
def step(number):
    return {"step": number}

@DBOS.workflow()
def six_steps():
    for number in range(6):
        step(number)

DBOS.launch()
print(cpu_and_elapsed(six_steps, times=30))
assert {workflow.status for workflow in DBOS.list_workflows()} == {"SUCCESS"}
DBOS.destroy()
"""


def _six_steps() -> None:
    with od.run("export", timeout=300, estimate=90, expect="report") as run:
        for number in range(6):
            with run.step("step", timeout=30):
                run.progress({"step": number})
        run.verify(True, source="destination")


def _cost(cpu: float, elapsed: float) -> Cost:
    return Cost(elapsed / 1e6, cpu / 1e6)


def _ours() -> Cost:
    provider = TracerProvider()
    with sink() as url, mock.patch.dict(os.environ, OTEL_DEADLINE_ENDPOINT=url):
        provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
        times = cpu_and_elapsed(_six_steps, times=1000)
        if not provider.force_flush():
            raise RuntimeError("the receipts were not delivered")
        provider.shutdown()
    return _cost(*times)


def _dbos() -> Cost:
    command = [python_with("dbos", VERSION), "-c", _DBOS]
    with tempfile.TemporaryDirectory() as folder:
        # No other variable, so that it finds no account of the user's to report to.
        return _cost(*json.loads(subprocess.check_output(command, cwd=folder, env={"PYTHONPATH": str(ROOT)})))


def measure() -> Iterator[Row]:
    costs, peer = in_turns(_ours, _dbos, f"a DBOS {VERSION} workflow on SQLite", rounds=3)
    for what, field in (("CPU on the caller's thread", "cpu_seconds"), ("elapsed", "seconds")):
        ours, *theirs = (getattr(took, field) * 1e6 for took in costs)
        yield Row(f"A whole run of six steps: {what}", ours, "µs", peer, *theirs)
