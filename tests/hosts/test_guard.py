"""What the guard logs of a contained fault, and that such a fault fails its test."""

import json
import logging
import os
import subprocess
import sys

from otel_deadline._guard import contain
from otel_deadline.processor import Stamper
from tests.servers import ROOT

SECRET = "-".join(["a", "private", "prompt"])


class BrokenContext(dict):
    def get(self, key):
        try:
            json.loads(SECRET)
        except ValueError as error:
            error.add_note(SECRET)
            raise KeyError(SECRET) from error


def test_a_fault_is_logged_once_with_its_traceback_and_nothing_of_the_applications(faults, caplog):
    faults.expect("stamp a span")
    for _ in range(3):
        Stamper().on_start(None, BrokenContext())
    (record,) = caplog.records
    lines = record.getMessage().splitlines()
    assert lines[0] == "otel-deadline could not stamp a span: KeyError"
    assert lines[1].startswith("  otel_deadline.processor, line ")
    assert lines[2:5] == ["  (other code)", "It followed JSONDecodeError", "  (other code)"]
    assert lines[5].startswith("  json, line ")
    assert (record.exc_info, record.stack_info, record.args) == (None, None, ())
    assert [text for text in (SECRET, "BrokenContext", "test_guard", "/") if text in record.getMessage()] == []


def test_a_module_with_a_standard_name_is_still_the_applications(faults):
    faults.expect("try")
    try:
        exec(compile("def private_name(): 1 / 0\nprivate_name()", "/app/queue.py", "exec"), {"__name__": "queue"})
    except ZeroDivisionError as error:
        error.__cause__ = error  # A chain with no end must not hold it up either.
        contain("try", error)
    (report,) = faults.reports()
    assert "queue" not in report
    assert "private_name" not in report


def test_a_log_handler_that_meets_the_fault_again_and_fails_does_no_harm(faults, monkeypatch):
    calls = []

    class Handler(logging.Handler):
        def emit(self, record):
            calls.append(record)
            Stamper().on_start(None, BrokenContext())
            raise OSError

    faults.expect("stamp a span")
    monkeypatch.setattr(logging.getLogger("otel_deadline"), "handlers", [Handler()])
    Stamper().on_start(None, BrokenContext())
    assert len(calls) == 1


SUITE = """
import subprocess, sys, threading, pytest
FAULT = "from otel_deadline._guard import contain; contain('try', KeyError())"

@pytest.fixture
def late():
    yield
    exec(FAULT)

def test_here(): exec(FAULT)
def test_again(): exec(FAULT)
def test_thread(): thread = threading.Thread(target=exec, args=[FAULT, {}]); thread.start(); thread.join()
def test_child(): subprocess.run([sys.executable, "-c", FAULT], check=True)
def test_teardown(late): pass
def test_expected(faults): faults.expect("try"); exec(FAULT)
def test_another(faults): faults.allow("sing"); exec(FAULT)
def test_absent(faults): faults.expect("try")
def test_clean(): pass
"""


def test_a_contained_fault_fails_the_test_in_which_it_happens(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.faults", "-rfE", "--tb=no"]
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    failed = [line.split()[1].partition("::test_")[2] for line in output.splitlines() if "::test_" in line]
    assert failed == ["here", "again", "thread", "child", "another", "absent", "teardown"]
