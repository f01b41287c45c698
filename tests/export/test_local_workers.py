import os
import signal
import subprocess
import sys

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
