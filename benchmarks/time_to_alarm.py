"""How long it takes from trouble to its verdict, and to a notification. It takes about a minute.

Four agents run side by side, each a process of its own service. They send through a real Collector with the shipped
configuration to a stage with default settings, which notifies a JSON webhook on loopback. The verdict's time is when
the API first shows it, which is asked ten times a second.

The hang is in a step with a timeout of its own, of 5 s, and is timed from the step's start. With no timeout, a hang is
reported when the default window of 600 s has passed. The death is a SIGKILL with no other process of the service there
to notice it, so it is found by the missing heartbeats.
"""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from benchmarks import Row
from tests.pipeline.parts import MergedCollector, Sink
from tests.servers import Process, Stage, until

_AGENT = """
import os, signal, sys, time
from opentelemetry.sdk.trace import TracerProvider
import otel_deadline as od

def trouble_begins():
    print("trouble at", time.time(), flush=True)

def call(query):
    with run.step("model"):
        time.sleep(1)
    with run.tool("search", query) as tool:
        tool.result = query

provider = TracerProvider()
provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
task = sys.argv[1]
with od.run(task, timeout=3600, expect="report") as run:
    for query in range(5):
        call(query)
    if task == "loop":
        call(0)
    trouble_begins()
    while task == "loop":
        call(0)
    if task == "death":
        os.kill(os.getpid(), signal.SIGKILL)
    if task == "hang":
        with run.step("model", timeout=5):
            time.sleep(3600)
    run.verify(False, source="destination")
time.sleep(3600)
"""


class _Trouble(NamedTuple):
    since: str
    verdict: str
    reason: str


_TROUBLES = {
    "loop": _Trouble("a loop's first repeat, at a call a second,", "stalled", "looping"),
    "death": _Trouble("a SIGKILL", "stalled", "worker_lost"),
    "hang": _Trouble("the start of a step that hangs, with a 5 s timeout,", "stalled", "silent"),
    "check": _Trouble("a failed check", "false_complete", "check_failed"),
}


def _note_alarms(units: list[dict[str, str]], seen: dict[str, float]) -> None:
    for unit in units:
        if unit["task"] in _TROUBLES and (unit["verdict"], unit["reason"]) == _TROUBLES[unit["task"]][1:]:
            seen.setdefault(unit["task"], time.time())


@contextmanager
def _webhook(notified: dict[str, float]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            _note_alarms(json.loads(self.rfile.read(int(self.headers["content-length"])))["units"], notified)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/"
        server.shutdown()


def measure() -> Iterator[Row]:
    judged: dict[str, float] = {}
    notified: dict[str, float] = {}
    with ExitStack() as stack:
        collector = MergedCollector(backend_url=stack.enter_context(Sink()).url)
        stage = Stage("--export", collector.return_url, "--notify", stack.enter_context(_webhook(notified)))
        collector.feed(stage.url)
        stack.enter_context(collector)
        stack.enter_context(stage)
        agents = {}
        for task in _TROUBLES:
            variables = {"OTEL_SERVICE_NAME": task, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
            agents[task] = stack.enter_context(Process([sys.executable, "-c", _AGENT, task], env=variables))

        def all_reported() -> bool:
            _note_alarms(stage.units(), judged)
            return len(judged) == len(notified) == len(_TROUBLES)

        until(all_reported, 180, pause=0.1)
        for task, trouble in _TROUBLES.items():
            began = float(agents[task].log().partition("trouble at")[2].split()[0])
            yield Row(f"From {trouble.since} to `{trouble.reason}`", judged[task] - began, "s")
            yield Row(f"From {trouble.since} to the notification", notified[task] - began, "s")
