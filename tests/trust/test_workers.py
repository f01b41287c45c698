"""Heartbeats between real processes: no accident loses a living worker, and a dead one is found in time.

A worker is given up after 35 s of real time, so the accidents run only at full size. tests/stage/test_workers.py has
the same rules on a fake clock.
"""

import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.pipeline.parts import MergedCollector, Sink
from tests.servers import ROOT, Collector, Process, Stage, free_port, until

from .drill import COMMAND, FULL, locked, timers_pass

RUNS = 1000
ACCIDENT = 50
"""Seconds: longer than it takes to give a worker up."""
TOKEN = "a" * 32


class Worker(Process):
    def __init__(self, url, runs, **env):
        command = [sys.executable, ROOT / "tests/trust/worker.py", runs]
        super().__init__(command, ready=lambda: "delivered" in self.log(), name="worker", stdin=subprocess.PIPE)
        # With a spool of its own, no other process can report its death.
        self.env = {"OTEL_DEADLINE_ENDPOINT": url, "OTEL_DEADLINE_SPOOL": self.folder / "spool", **env}

    def tell(self, command):
        self.popen.stdin.write(f"{command}\n".encode())
        self.popen.stdin.flush()

    def __exit__(self, *error):
        self.popen.stdin.close()
        super().__exit__(*error)


def ever_lost(stage):
    with contextlib.closing(sqlite3.connect(stage.db, timeout=60)) as db:
        return db.execute("SELECT count(*) FROM transitions WHERE reason = 'worker_lost'").fetchone()[0]


def test_a_signed_exit_reaches_the_api_the_export_and_replay(tmp_path):
    (tmp_path / "keys.toml").write_text('[keys.default]\nsecret_env = "KEY"\n')
    stage = Stage("--lateness", 0, "--keys", tmp_path / "keys.toml", env={"KEY": "secret"})
    with stage, Worker(stage.url, 1, OTEL_DEADLINE_SIGNING_KEY="secret") as worker:
        worker.tell("exit")
        until(lambda: ever_lost(stage))
        [unit] = stage.units()
        assert stage.operation(unit["operation_id"]) == [unit]
        export = stage.get(f"/api/operations/{unit['operation_id']}/receipts").text
        replayed = subprocess.run([*COMMAND, "replay", "--json"], input=export, text=True, capture_output=True)
        assert json.loads(replayed.stdout) == unit
        [span] = json.loads(export)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        [named] = (each["value"]["stringValue"] for each in span["attributes"] if each["key"] == "agent_run.worker.id")
        known = stage.get(f"/api/workers/{named}").json()
        assert (known["trusted"], known["lost"], known["exited"]) == (True, True, True)
        assert stage.get(f"/api/workers/{'0' * 16}").status == 404


def stage_down(stage, collector, worker):
    stage.kill()
    time.sleep(ACCIDENT)
    stage.start()


def collector_down(stage, collector, worker):
    collector.kill()
    time.sleep(ACCIDENT)
    collector.start()


def wrong_token(stage, collector, worker):
    stage.env["OTEL_DEADLINE_WRITE_TOKEN"] = "b" * 32
    stage.restart()
    time.sleep(2 * ACCIDENT)  # Well past --max-hold.
    stage.env["OTEL_DEADLINE_WRITE_TOKEN"] = TOKEN
    stage.restart()


def told_to_retry_later(stage, collector, worker):
    with locked(stage):
        time.sleep(ACCIDENT)


def forks(stage, collector, worker):
    for _ in range(5):
        worker.tell("fork")
        time.sleep(ACCIDENT / 5)


def busy_event_loop(stage, collector, worker):
    worker.tell(f"spin {ACCIDENT}")
    time.sleep(ACCIDENT)


def native_call_holds_the_gil(stage, collector, worker):
    worker.tell(f"hold {ACCIDENT}")
    time.sleep(ACCIDENT)


def collector_frozen(stage, collector, worker):
    collector.popen.send_signal(signal.SIGSTOP)
    time.sleep(ACCIDENT)
    collector.popen.send_signal(signal.SIGCONT)


def suspended_together(stage, collector, worker):
    for number, pause in ((signal.SIGSTOP, ACCIDENT), (signal.SIGCONT, 0)):
        stage.popen.send_signal(number)
        worker.popen.send_signal(number)
        time.sleep(pause)


def survive_and_then_die(accident, route):
    """Return how many runs were lost in the accident, and the seconds from a SIGKILL after it until all were."""
    with contextlib.ExitStack() as stack:
        collector, env = None, {}
        if route == "grpc":
            stage, address = Stage(), f"127.0.0.1:{free_port()}"
            config = {
                "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
                "exporters": {"otlp_grpc": {"endpoint": stage.grpc, "tls": {"insecure": True}}},
                "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}}},
            }
            collector = stack.enter_context(Collector(config))
            collector.url = f"http://{address}"
        elif route == "direct":
            options = ("--max-hold", 10) if accident is wrong_token else ()
            stage = Stage(*options, env={"OTEL_DEADLINE_WRITE_TOKEN": TOKEN})
            env = {"OTEL_DEADLINE_HEADERS": f"authorization=Bearer%20{TOKEN}"}
        else:
            collector = MergedCollector(backend_url=stack.enter_context(Sink()).url)
            stage = Stage(*(("--export", collector.return_url) if route == "probed" else ()))
            collector.feed(stage.url)
            stack.enter_context(collector)
        stack.enter_context(stage)
        if accident is native_call_holds_the_gil:
            env["OTEL_DEADLINE_SPOOL"] = stage.env["OTEL_DEADLINE_SPOOL"]  # Only its lock can show that it is alive.
        worker = stack.enter_context(Worker((collector or stage).url, RUNS, **env))
        timers_pass(stage)
        accident(stage, collector, worker)
        timers_pass(stage, time.time() + 12)
        falsely_lost, killed_at = ever_lost(stage), time.monotonic()
        worker.kill()
        until(lambda: len(stage.units(verdict="stalled", limit=RUNS)) == RUNS == ever_lost(stage), 120, pause=0.5)
        return falsely_lost, round(time.monotonic() - killed_at, 1)


if FULL:

    @pytest.mark.integration
    def test_no_accident_loses_a_worker_and_sigkill_does_within_45_seconds():
        direct = stage_down, wrong_token, told_to_retry_later, forks, busy_event_loop, suspended_together
        drills = [(accident, "direct") for accident in direct]
        drills += [(accident, route) for accident in (stage_down, collector_down) for route in ("probed", "unprobed")]
        drills += [(native_call_holds_the_gil, "direct"), (collector_frozen, "unprobed"), (collector_frozen, "grpc")]
        with ThreadPoolExecutor(len(drills)) as pool:
            running = {
                f"{each.__name__}, {route}": pool.submit(survive_and_then_die, each, route) for each, route in drills
            }
        results = {name: future.exception() or future.result() for name, future in running.items()}
        print(results)
        assert all(isinstance(each, tuple) and each[0] == 0 and each[1] <= 45 for each in results.values())

    def test_ten_thousand_open_runs_cost_one_heartbeat_in_ten_seconds():
        with Stage() as stage, Worker(stage.url, 10_000) as worker:
            before = stage.metric("agent_run_stage_heartbeats_total")
            time.sleep(ACCIDENT)
            assert stage.metric("agent_run_stage_heartbeats_total") - before in (4, 5)
            assert not ever_lost(stage)
            worker.kill()
            until(lambda: ever_lost(stage) == 10_000, 45, pause=0.5)
