import os
import signal
import subprocess
import sys

import pytest

from otel_deadline._export.local_workers import local_workers
from tests.servers import free_port, until

HOLDS_THE_GIL = """
import ctypes, otel_deadline as od
from opentelemetry.sdk.trace import TracerProvider

TracerProvider().add_span_processor(od.DeadlineSpanProcessor())
with od.run("job", expect=None):
    input()
    print("holding", flush=True)
    ctypes.PyDLL(None).sleep(600)
"""


def test_a_process_that_holds_the_gil_is_running_until_it_is_suspended_or_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL", str(tmp_path))
    env = os.environ | {"OTEL_DEADLINE_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS_THE_GIL], env=env, bufsize=0, **pipes) as process:
        try:
            until(lambda: any(local_workers().values()))
            process.stdin.write(b"\n")
            assert process.stdout.readline() == b"holding\n"
            [(worker, running)] = local_workers().items()
            assert running
            if sys.platform == "linux":
                process.send_signal(signal.SIGSTOP)
                until(lambda: local_workers() == {worker: False})
        finally:
            process.kill()
    assert local_workers() == {worker: False}


FORKS_WITHOUT_HOOKS = """
import ctypes, os, otel_deadline as od
from opentelemetry.sdk.trace import TracerProvider

TracerProvider().add_span_processor(od.DeadlineSpanProcessor())
with od.run("job", expect=None):
    input()
    if ctypes.PyDLL(None).fork():
        print("forked", flush=True)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
    os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who took a lock")
def test_a_killed_process_is_not_running_although_its_child_keeps_its_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL", str(tmp_path))
    env = os.environ | {"OTEL_DEADLINE_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKS_WITHOUT_HOOKS], env=env, bufsize=0, **pipes) as process:
        try:
            until(lambda: any(local_workers().values()))
            process.stdin.write(b"\n")
            assert process.stdout.readline() == b"forked\n"
        finally:
            process.kill()
        process.wait()
        assert list(local_workers().values()) == [False]
