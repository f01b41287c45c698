import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from otel_deadline_processor.demo.show import SCENES
from tests.servers import Process, fetch, free_port, until
from tests.terminal.conftest import COMMAND, command
from tests.terminal.terminal import Terminal
from tests.test_docs import README

ENDINGS = {
    "check-sources": "complete/verified",
    "translate": "orphaned/never_accepted",
    "embed-pages": "stalled/worker_lost",
    "sum-invoices": "stalled/silent",
    "find-flight": "stalled/looping",
    "migrate-rows": "timeout_risk/budget_short",
    "delete-branch": "waiting_unrouted/no_route",
    "export-csv": "false_complete/check_failed",
    "publish-post": "complete/verified",
    "fix-tests": "bounded_stop/step_limit",
    "refund-order": "failed/error",
}


def assert_nothing_is_left(group, folder):
    with pytest.raises(ProcessLookupError):
        os.killpg(group, 0)
    assert list(folder.iterdir()) == []


def test_in_a_pipe_whatever_the_users_settings(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "TMPDIR": tmp_path,
        "HOME": tmp_path,
        "XDG_STATE_HOME": tmp_path,
        "OTEL_SDK_DISABLED": "true",
        "OTEL_DEADLINE_READ_TOKEN": "secret",
        "OTEL_DEADLINE_DB": tmp_path / "users.db",
        "OTEL_DEADLINE_SPOOL": tmp_path / "users-spool",
        "OTEL_DEADLINE_TRACE_URL": "http://traces.invalid/{trace_id}",
        "http_proxy": f"http://127.0.0.1:{free_port()}",
    }
    with Process([*COMMAND, "demo", "--stay", "--http", address], env=settings) as demo:
        until(lambda: "Still running" in demo.log() or not demo.running, 200)
        changes, _, final = demo.log().partition("OPERATION")
        assert f"http://{address}/" in changes and "\x1b" not in demo.log()
        units = {unit["task"]: unit for unit in fetch(f"http://{address}/api/units").json()["units"]}
        for task, ending in ENDINGS.items():
            assert re.search(rf"\d s  {task} +{ending}", changes)
            assert re.search(rf"{units[task]['handoff_id'] or units[task]['operation_id']} +{task} +{ending}", final)
        for line in re.search(r"```text\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)[1].splitlines():
            assert line in changes
        assert "stall_after is 8 s, and by default 10 min" in changes
        assert re.search(r"find-flight +called search_flights \d+ times with the same result", final)
        assert re.search(r"sum-invoices +in tool query_warehouse for .*, at \S*fetch_rows", final)
        for task, term in (("find-flight", "calls of search_flights"), ("embed-pages", "lost; last heard from")):
            text = command("explain", units[task]["operation_id"], "--url", address).stdout
            assert term in text and "stall_after 10 min" in text
        [hung] = fetch(f"http://{address}/api/operations/{units['sum-invoices']['operation_id']}").json()["details"]
        assert hung["worker"]["last_heard"] and not hung["worker"]["lost"]
        with pytest.raises(ProcessLookupError):
            os.kill(int(re.search(r"killed the worker on embed-pages \(process (\d+)", changes)[1]), 0)
        page = fetch(f"http://{address}/operations/{units['embed-pages']['operation_id']}").text
        assert "http://traces.invalid/" in page
        assert demo.stop() == 0
        assert_nothing_is_left(demo.pid, tmp_path)
        assert [file.name for file in demo.folder.iterdir()] == ["output.log"]


def test_on_a_terminal_the_table_is_live_and_ctrl_c_cleans_up(tmp_path):
    with Terminal([*COMMAND, "demo"], env={"TMPDIR": str(tmp_path)}) as terminal:
        until(lambda: terminal.output().count("OPERATION") > 2 and "working/on_track" in terminal.output(), 200)
        os.killpg(terminal.popen.pid, signal.SIGINT)
        assert terminal.wait() == 130
        assert "\x1b[2K" in terminal.output() and "Traceback" not in terminal.output()
        assert_nothing_is_left(terminal.popen.pid, tmp_path)


def test_it_fails_if_a_verdict_does_not_come():
    impatient = """if True:
        from otel_deadline_processor.__main__ import main
        from otel_deadline_processor.demo import processes, show
        def start_agents(self, url):
            show._PATIENCE = 0
        processes.Processes.start_agents = start_agents
        main()
    """
    result = subprocess.run([sys.executable, "-c", impatient, "demo"], capture_output=True, text=True, timeout=200)
    assert result.returncode == 1
    assert [task for task in SCENES if task not in result.stderr] == []


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("demo", "--http", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (result.returncode, result.stderr.count("\n"), "is in use" in result.stderr) == (1, 1, True)
