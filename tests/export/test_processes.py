"""The spool's promises, kept by real processes that use the public SDK."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest

from tests.export.helpers import PATIENCE, until

SET_UP = """
import os, signal, sys, time
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
import otel_deadline as od

provider = TracerProvider()
provider.add_span_processor(od.DeadlineSpanProcessor())
trace.set_tracer_provider(provider)

def job(task="export", then=lambda: None):
    with od.run(task, timeout=300, expect=None) as run:
        run.delegate("check", expect=None)
        then()

def die():
    os.kill(os.getpid(), signal.SIGKILL)
"""
JOB = ["started", "delegated", "stopped"]


@pytest.fixture
def start():
    started = []

    def start(script, *, before="", **variables):
        command = [sys.executable, "-c", textwrap.dedent(before) + SET_UP + textwrap.dedent(script)]
        environment = os.environ | {"OTEL_SERVICE_NAME": "shop"} | variables
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, status=0):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    return output, errors


@pytest.fixture
def down(collectors, monkeypatch):
    collector = collectors(listening=False)
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", collector.url)
    return collector


# A loaded machine may take longer over the imports than an exit is allowed.
UNHURRIED = """
from otel_deadline._export import pipeline
pipeline.EXIT_SECONDS = 30
"""


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_short_script_delivers_at_exit_and_imports_nothing_heavy_before(collectors, start, spool, protocol):
    collector = collectors(protocol=protocol)
    script = """
        assert not {"requests", "urllib3", "grpc", "google.protobuf"} & set(sys.modules)
        job()
    """
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    assert finish(start(script, before=UNHURRIED, PYTHONWARNINGS="error::ResourceWarning", **variables)) == ("", "")
    assert (collector.events, list(spool.glob("*/*"))) == (JOB, [])


def test_a_provider_that_is_never_made_global_delivers_at_exit(collector, start):
    finish(
        start("job()", before=UNHURRIED + "from opentelemetry import trace; trace.set_tracer_provider = lambda _: None")
    )
    assert collector.events == JOB


def test_sigkill_straight_after_delegate_loses_nothing_and_a_torn_record_costs_nothing(down, start, spool):
    finish(start("job(then=die)"), -signal.SIGKILL)
    for path in spool.glob("*/*"):
        with path.open("ab") as file:
            file.write(b'["progress",17')
    down.listen()
    later = start("input()")
    until(lambda: len(down.events) == 2 and not list(spool.glob("*/*")))
    assert sorted(down.events) == ["delegated", "started"]
    later.stdin.write("\n")
    assert finish(later) == ("", "")


def test_prefork_children_that_end_by_os_exit_lose_nothing(down, start):
    parent = start("""
        job("parent")
        for number in range(3):
            if not os.fork():
                job(f"child-{number}")
                os._exit(0)
        for number in range(3):
            os.wait()
        print(flush=True)
        input()
    """)
    parent.stdout.readline()
    down.listen()
    until(lambda: len(down.events) >= 12)
    assert sorted(down.events) == sorted(JOB * 4)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_forked_child_sends_by_itself(collectors, start, protocol):
    collector = collectors(protocol=protocol)
    script = """
        job("parent")
        assert provider.force_flush()
        if not os.fork():
            signal.alarm(40)
            job("child")
            os._exit(0 if provider.force_flush() else 1)
        assert os.wait()[1] == 0
    """
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    finish(start(script, OTEL_DEADLINE_SPOOL="off", **variables))
    assert collector.events == JOB * 2


def test_a_fork_in_the_middle_of_the_senders_imports_hangs_no_child(collector, start):
    finish(
        start("""
            job()
            while "urllib3" not in sys.modules:
                time.sleep(0.001)
            if not os.fork():
                signal.alarm(40)
                import requests
                os._exit(0)
            assert os.wait()[1] == 0
        """)
    )


def test_a_surviving_child_does_not_keep_its_dead_parents_lock(down, start):
    script = """
        def fork_and_die():
            if not os.fork():
                sys.stdin.read()
                os._exit(0)
            die()
        job(then=fork_and_die)
    """
    start(script).wait(PATIENCE)
    down.listen()
    until(lambda: sorted(down.events) == ["delegated", "started"])


def test_services_and_destinations_never_deliver_each_others_receipts(collectors, start):
    red, blue = collectors(listening=False), collectors(listening=False)
    places = {"shop-red": ("shop", red), "shop-blue": ("shop", blue), "bank-red": ("bank", red)}

    def run(script, task):
        service, collector = places[task]
        return start(script, OTEL_SERVICE_NAME=service, OTEL_DEADLINE_ENDPOINT=collector.url)

    def tasks(collector):
        return {receipt.get("task") for receipt in collector.receipts} - {"check"}

    for process in [run(f"job({task!r}, die)", task) for task in places]:
        finish(process, -signal.SIGKILL)
    red.listen()
    blue.listen()
    finish(run("provider.force_flush()", "shop-red"))
    assert (tasks(red), tasks(blue)) == ({"shop-red"}, set())
    finish(run("provider.force_flush()", "shop-blue"))
    assert (tasks(red), tasks(blue)) == ({"shop-red"}, {"shop-blue"})


def test_a_disk_that_fills_in_the_middle_of_a_record_costs_nothing(collector, start):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))
        for _ in range(20):
            job()
        assert provider.force_flush()
    """
    _, errors = finish(start(script, PYTHONDONTWRITEBYTECODE="1"))
    assert sorted(collector.events) == sorted(JOB * 20)
    [warning] = errors.splitlines()
    assert "wait in memory" in warning


def test_a_spool_that_cannot_be_made_costs_nothing(collector, start):
    """Not even root can make a folder there, and unlike a read-only mount it needs no privilege."""
    _, errors = finish(start("job(); assert provider.force_flush()", OTEL_DEADLINE_SPOOL="/dev/null/spool"))
    assert collector.events == JOB
    [warning] = errors.splitlines()
    assert "wait in memory" in warning


def test_receipts_that_are_always_refused_block_neither_their_process_nor_the_next(collector, start):
    collector.answer = lambda receipts: 400 if any(r["span"].name == "agent_run.delegated" for r in receipts) else 200
    for processes in (1, 2):
        process = start("job(); provider.force_flush(); job(); input()")
        until(lambda expected=4 * processes: len(collector.events) >= expected)
        process.stdin.write("\n")
        finish(process)
    assert sorted(collector.events) == ["started"] * 4 + ["stopped"] * 4


def test_without_file_locks_receipts_go_by_memory(collector, start, spool):
    _, errors = finish(start("job(); assert provider.force_flush()", before="import sys; sys.modules['fcntl'] = None"))
    assert (collector.events, spool.exists(), errors.count("wait in memory")) == (JOB, False, 1)


def test_a_destination_that_never_answers_holds_up_neither_calls_nor_exit(start, spool):
    """A request waits ten seconds for its answer. Neither the calls nor the exit may wait for that."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        process = start(
            "job(); input(); job(); print(flush=True)",
            OTEL_DEADLINE_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
        )
        with silent.accept()[0]:
            began = time.monotonic()
            process.stdin.write("\n")
            _, errors = finish(process)
            assert time.monotonic() - began < 8
    assert errors.count("Cannot deliver receipts") == 1
    assert sum(path.read_text().count('"stopped"') for path in spool.glob("*/*")) == 2


def test_a_credential_provider_is_used(collectors, start, tmp_path):
    (tmp_path / "vault-1.dist-info").mkdir()
    (tmp_path / "vault-1.dist-info/METADATA").write_text("Name: vault\nVersion: 1\n")
    (tmp_path / "vault-1.dist-info/entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nvault = vault:session\n"
    )
    (tmp_path / "vault.py").write_text(
        "import requests\ndef session():\n    made = requests.Session(); made.auth = ('a', 'b'); return made\n"
    )
    collector = collectors()
    process = start(
        "job(); assert provider.force_flush()",
        before=f"import sys; sys.path.append({str(tmp_path)!r})",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER="vault",
    )
    finish(process)
    assert collector.requests[0][1]["authorization"] == "Basic YTpi"
