"""Workers that end without exit handlers deliver their last run, with no spool and no processor in their parent."""

import os
import subprocess
import sys
import threading

import pytest

from tests.export.helpers import PATIENCE
from tests.servers import Process, free_port, listening, program

JOBS = """
import functools

@functools.cache
def set_up():
    from opentelemetry.sdk.trace import TracerProvider
    import otel_deadline as od
    from otel_deadline._export import pipeline

    pipeline.EXIT_SECONDS = {limit}  # A loaded machine may take longer over the imports than an exit is allowed.
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
    return od

def job(number):
    with set_up().run("job", timeout=300, expect="report") as run:
        run.verify(True)
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_DEADLINE_SPOOL", "off")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))

    def python(script, limit=30):
        (tmp_path / "jobs.py").write_text(JOBS.format(limit=limit))
        subprocess.run([sys.executable, "-c", "import jobs\n" + script], check=True, timeout=2 * PATIENCE)

    return python


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("pool", ["context.Pool(2)", "ProcessPoolExecutor(2, context)"])
def test_pool_workers(collector, python, method, pool):
    python(f"""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
context = multiprocessing.get_context({method!r})
with {pool} as pool:
    list(pool.map(jobs.job, range(4)))
""")
    assert sorted(collector.events) == sorted(["started", "outcome_checked", "stopped"] * 4)


def test_a_pool_worker_waits_only_once_for_a_destination_that_hangs(collector, python):
    release = threading.Event()
    collector.answer = lambda _: (release.wait(PATIENCE), 200)[1]
    script = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(jobs.job, range(500)).get(60)
"""
    try:
        python(script, limit=0.5)
    finally:
        release.set()


def test_a_child_of_celerys_pool(collector, python):
    python("""
import billiard
pool = billiard.Pool(1)
pool.apply(jobs.job, [0])
pool.close()
pool.join()
""")
    assert collector.events == ["started", "outcome_checked", "stopped"]


def test_os_exit_keeps_its_status_and_can_be_pickled(collector, python):
    python("""
import os, pickle
jobs.set_up()
assert pickle.loads(pickle.dumps(os._exit)) is os._exit
if not os.fork():
    jobs.job(0)
    os._exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
""")
    assert collector.events == ["started", "outcome_checked", "stopped"]


@pytest.mark.integration
@pytest.mark.parametrize("parent", ["", "jobs.set_up()"], ids=["set up in the job", "set up in the worker"])
def test_each_job_of_a_forking_rq_worker(collector, python, parent):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with Process(command, ready=lambda: listening(port)):
        python(f"""
import redis, rq
{parent}
queue = rq.Queue(connection=redis.Redis("127.0.0.1", {port}))
for number in range(2):
    queue.enqueue(jobs.job, number)
worker = rq.Worker([queue], connection=queue.connection)
worker.subscribe = lambda: None  # RQ's thread for commands can take a minute to stop.
worker.work(burst=True)
""")
    assert collector.events == ["started", "outcome_checked", "stopped"] * 2
