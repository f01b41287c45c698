"""A subprocess gets its ticket, and does not outlive its budget."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

import otel_deadline as od
from otel_deadline.children.subprocess import run as run_process
from otel_deadline.children.subprocess import spawn
from tests.sdk.support import causes, judged
from tests.servers import until

POLITE = "echo ready; exec sleep 600"
STUBBORN = "trap '' TERM; echo ready; sleep 600"


@pytest.fixture
def run(seen):
    with od.run("export", timeout=1000, margin=100, expect=None) as run:
        yield run


def test_the_ticket_travels_in_the_environment_even_through_a_shell(run):
    handoff = run.delegate("convert", timeout=600, expect=None)
    code = "import os, otel_deadline as od; run = od.accept(os.environ).open(); print(run.handoff_id, run.deadline)"
    done = run_process(["sh", "-c", '"$@"', "sh", sys.executable, "-c", code], handoff=handoff, capture_output=True)
    with od.accept(handoff.ticket) as same:
        assert done.stdout.decode().strip() == f"{handoff.id} {same.deadline}"


def test_a_ticket_is_not_inherited(run, monkeypatch):
    monkeypatch.setenv("OTELDEADLINE", "the parent's")
    assert run_process("echo $OTELDEADLINE", shell=True, capture_output=True).stdout == b"\n"


def test_outside_a_run_it_is_subprocess_run():
    assert run_process(["cat"], input="text", text=True, capture_output=True, check=True).stdout == "text"
    with pytest.raises(subprocess.CalledProcessError):
        run_process(["false"], check=True)
    with pytest.raises(subprocess.TimeoutExpired) as expired:
        run_process(["sleep", "600"], timeout=0.05, capture_output=True)
    assert expired.value.stdout == b""


@pytest.mark.parametrize(
    ("script", "grace", "ended_by"), [(POLITE, 60, signal.SIGTERM), (STUBBORN, 0.1, signal.SIGKILL)]
)
def test_it_is_terminated_and_then_killed_when_the_budget_ends(seen, script, grace, ended_by):
    with pytest.raises(subprocess.TimeoutExpired), od.run("export", timeout=1000, margin=100, expect=None):  # noqa: SIM117
        with spawn(script, shell=True, stdout=subprocess.PIPE, grace=grace) as process:
            process.stdout.readline()
            seen.advance(899)
            assert process.poll() is None
            seen.advance(1)
            assert process.stdout.read() == b""  # Its descendants hold the pipe too.
    assert (process.returncode, causes(seen)) == (-ended_by, ["timeout"])


def test_a_descendant_gets_its_grace_though_the_shell_is_gone(run, seen):
    script = """sh -c 'trap "sleep 0.1; echo cleaned; exit" TERM; echo ready; while :; do sleep 0.02; done' & wait"""
    with pytest.raises(subprocess.TimeoutExpired), run.step("convert", timeout=5):  # noqa: SIM117
        with spawn(script, shell=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, grace=20) as process:
            process.stdout.readline()
            seen.advance(5)
            assert process.stdout.read() == b"cleaned\n"


def test_a_cancel_stops_it_and_withdraws_its_handoff(run, seen):
    handoff = run.delegate("convert", expect=None)
    with pytest.raises(od.RunCancelled), spawn(["sleep", "600"], handoff=handoff) as process:
        run.cancel()
    assert process.returncode == -signal.SIGTERM
    assert judged(seen, handoff, after=200) == "bounded_stop/cancelled"
    assert seen.events.count("cancel_requested") == 1


def test_an_exception_in_the_block_stops_it(run):
    with pytest.raises(KeyError), spawn(["sleep", "600"]) as process:
        raise KeyError
    assert process.returncode == -signal.SIGTERM


def test_one_that_cannot_start_leaves_no_orphan(run, seen, tmp_path):
    handoff = run.delegate("convert", expect=None)
    with pytest.raises(FileNotFoundError):
        run_process([tmp_path / "absent"], handoff=handoff)
    assert judged(seen, handoff, after=200) == "bounded_stop/cancelled"
    seen.advance(900)
    with pytest.raises(od.BudgetExhausted):
        run_process(["true"])


def test_a_run_that_only_observes_stops_nothing(seen):
    with od.run("export", timeout=10, expect=None, enforce=False) as run, spawn(["cat"], stdin=subprocess.PIPE) as cat:
        seen.advance(100)
        run.cancel()
    assert cat.returncode == 0


async def test_cancelling_a_task_stops_the_process_in_its_thread(seen, tmp_path):
    note = tmp_path / "pid"

    @od.run("export", expect=None)
    async def work():
        await asyncio.to_thread(run_process, ["sh", "-c", 'echo $$ > "$0"; exec sleep 600', note])

    def gone():
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True

    working = asyncio.create_task(work())
    pid = int(await asyncio.to_thread(until, lambda: note.exists() and note.read_text()))
    working.cancel()
    await asyncio.to_thread(until, gone)
    assert causes(seen) == ["cancelled"]
