import signal
import subprocess
import sys

import pytest

from otel_deadline._export.local_workers import local_workers
from tests.export.helpers import record
from tests.servers import until

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}

HOLDS_THE_GIL = """
import ctypes, otel_deadline as od
from opentelemetry.sdk.trace import TracerProvider

TracerProvider().add_span_processor(od.DeadlineSpanProcessor())
with od.run("job", expect=None):
    input()
    print("holding", flush=True)
    ctypes.PyDLL(None).sleep(600)
"""


def test_a_process_that_holds_the_gil_is_running_until_it_is_suspended_or_killed(collector):
    with subprocess.Popen([sys.executable, "-c", HOLDS_THE_GIL], **PIPES) as process:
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


def test_a_process_does_not_count_as_running_while_it_is_cut_off(collector, pipelines):
    pipeline = pipelines()
    worker = pipeline.promise_heartbeats()
    pipeline.send(record(0)._replace(event="started"))
    until(lambda: local_workers() == {worker: True})
    for number, (status, running) in enumerate([(503, False), (200, True)], 1):
        collector.answer = lambda _, status=status: status
        pipeline.send(record(number))
        assert pipeline.flush(60) == running
        assert local_workers() == {worker: running}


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
def test_a_killed_process_is_not_running_although_its_child_keeps_its_lock(collector):
    with subprocess.Popen([sys.executable, "-c", FORKS_WITHOUT_HOOKS], **PIPES) as process:
        try:
            until(lambda: any(local_workers().values()))
            process.stdin.write(b"\n")
            assert process.stdout.readline() == b"forked\n"
        finally:
            process.kill()
        process.wait()
        assert list(local_workers().values()) == [False]
