import gzip
import json
import subprocess
import sys
import time

import pytest

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.signing import KEY_ID, SIGNATURE, signature
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor.cli import replaying
from otel_deadline_processor.ingest import encode_json
from otel_deadline_processor.outputs.views import describe
from tests.ingest.wire import AT, EXECUTION, HANDOFF, IDENTITY, OPERATION, TIME, as_json, as_protobuf, request, span
from tests.servers import Collector, fetch, free_port, until

from .conftest import COMMAND

STARTED = span("started", {"outcome.expected": "none"})
STOPPED = span("stopped", {"sequence": 1, "stop.cause": "natural_finish"}, TIME + 10 * SECOND)
FIRST, SECOND_HALF = as_json(request(STARTED)) + b"\n", as_json(request(STOPPED)) + b"\n"
RUNNING, DONE = ["uncertain/no_deadline"], ["unverified/nothing_expected"]


def test_json_has_the_fields_of_the_contract(replay):
    done = replay("--json", a=SECOND_HALF, b=gzip.compress(FIRST + FIRST))
    [unit] = done.units
    assert done.err == ""
    assert unit == unit | {
        "operation_id": OPERATION,
        "handoff_id": None,
        "task": "export",
        "verdict": "unverified",
        "reason": "nothing_expected",
        "findings": [],
        "next_action": None,
    }


@pytest.mark.parametrize(
    ("at", "verdicts"), [("2026-09-21T14:13:29.999Z", RUNNING), ("2026-09-21T16:13:30+02:00", DONE)]
)
def test_receipts_after_the_instant_are_ignored(replay, at, verdicts):
    assert replay("--json", "--at", at, f=FIRST + SECOND_HALF).verdicts == verdicts


def test_the_instant_defaults_to_now(replay):
    now = time.time_ns()
    spans = (STARTED | {"startTimeUnixNano": now}, STOPPED | {"startTimeUnixNano": now + 3600 * SECOND})
    assert replay("--json", f=as_json(request(*spans))).verdicts == RUNNING


def test_an_instant_without_an_offset_is_not_guessed_at(replay):
    done = replay("--at", "2026-09-21T14:13:20", f=FIRST)
    assert done.code == 2
    assert "RFC 3339 instant with an offset" in done.err


@pytest.mark.parametrize(("arguments", "encode"), [(["-"], gzip.compress), ([], bytes)])
def test_standard_input(replay, arguments, encode):
    assert replay("--json", *arguments, stdin=encode(FIRST + SECOND_HALF)).verdicts == DONE


def test_a_fault_is_one_line_and_no_verdict_is_printed(replay):
    assert replay(good=FIRST, bad=FIRST + b"{oops}\n") == (
        1,
        "",
        "otel-deadline: bad:2: not valid JSON: object keys must be strings (column 2)\n",
    )
    assert replay("missing") == (1, "", "otel-deadline: missing: No such file or directory\n")


def test_malformed_receipts_and_a_torn_line_are_warnings(replay):
    malformed = as_json(request(span(attributes={"margin": -1}))) + b"\n"
    done = replay("--json", f=FIRST + malformed * 3 + SECOND_HALF[:-9])
    assert done.verdicts[0] == "stalled/silent"
    assert done.err.splitlines() == [
        "otel-deadline: f:5: the last line is cut short, and was left out",
        "otel-deadline: f:2: a receipt was left out: agent_run.margin must be a number of seconds, not negative"
        " (and 2 more like it)",
    ]


def test_an_empty_result_says_why(replay):
    assert "no receipts found, and 1 other span" in replay(f=as_json(request(ordinary=[span()]))).err
    assert "1 dated later (see --at)" in replay("--at", AT, f=SECOND_HALF).err


def test_no_escape_sequence_reaches_the_terminal(replay, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    content = as_json(request(span(attributes={"task": "é\x1b[2J\x9b"})))
    for done in (replay(f=content), replay("--json", f=content)):
        assert OPERATION in done.out
        assert done.out.replace("\n", "").isprintable()


def test_keys(replay, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "s" * 32)
    (tmp_path / "keys.toml").write_text("[keys.k]\nsecret_env = 'SECRET'")
    signed = {KEY_ID: "k", SIGNATURE: signature(b"s" * 32, "started", TIME, IDENTITY | {"task": "export"})}
    [unit] = replay("--json", "--keys", "keys.toml", f=as_json(request(span("started", signed), STOPPED))).units
    assert (unit["verdict"], unit["findings"]) == ("stalled", ["untrusted_receipts"])


def test_an_export_replays_to_the_verdicts_of_the_stage(replay):
    """Each verdict here rests on something that only the stage knew."""
    early, now = TIME - 100 * SECOND, TIME
    receipts = [
        Receipt(early, EXECUTION, 0, "started", None, {"task": "export"}, "a", bytes(range(24)), early),
        Receipt(early, EXECUTION, 1, "delegated", HANDOFF, {"task": "part"}, "a", b"", early),
        Receipt(now + 3600 * SECOND, "1" * 16, 0, "accepted", HANDOFF, {}, "b", b"", early),
        Receipt(early + 1, "2" * 16, 0, "accepted", "3" * 16, {}, "c", b"", early + 1, trusted=False),
    ]
    pinned = {None: {"stall_after": 5 * SECOND, "policy.version": "v1"}}
    units = judge(receipts, now, lambda handoff, task: pinned.get(handoff, {})).units
    done = replay("--json", "--at", AT, f=encode_json(OPERATION, receipts, pinned))
    assert done.verdicts == ["stalled/silent", "uncertain/clock_skew", "uncertain/untrusted_writer"]
    assert done.units == [describe(OPERATION, units[handoff]) for handoff in (None, HANDOFF, "3" * 16)]


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_file_shows_progress(tmp_path, monkeypatch, capsys, terminal):
    (tmp_path / "f").write_bytes(FIRST + SECOND_HALF)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(replaying, "monotonic", iter(range(0, 10_000, 10)).__next__)
    replaying.replay_files(["f"], TIME, keys=None, as_json=True)
    out, err = capsys.readouterr()
    assert json.loads(out)["operation_id"] == OPERATION
    assert "reading f, line 2 (100%)" in err
    assert "judging operation 1 of 1" in err
    assert err.endswith("\r\x1b[K") if terminal else "\r" not in err


def test_a_closed_pipe_is_no_error_message(tmp_path):
    with subprocess.Popen([*COMMAND, "--json"], stdin=-1, stdout=-1, stderr=-1) as process:
        process.stdout.close()
        process.stdin.write(FIRST)
        process.stdin.close()
        assert b"Pipe" not in process.stderr.read()


@pytest.mark.integration
def test_what_a_real_file_exporter_writes(replay, tmp_path):
    address, path = f"127.0.0.1:{free_port()}", tmp_path / "collector.jsonl"
    pipeline = {"receivers": ["otlp"], "exporters": ["file"]}
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": {"file": {"path": str(path), "flush_interval": "50ms"}},
        "service": {"pipelines": {"traces": pipeline, "logs": pipeline}},
    }
    log = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hello"}}]}]}]}
    traces = request(STARTED, STOPPED, ordinary=[span("chat", {"score": {"doubleValue": "NaN"}})])
    with Collector(config):
        for signal, body, kind in (("logs", as_json(log), "json"), ("traces", as_protobuf(traces), "x-protobuf")):
            reply = fetch(f"http://{address}/v1/{signal}", body, headers={"Content-Type": f"application/{kind}"})
            assert reply.status == 200
        until(lambda: path.read_bytes().count(b"\n") == 2)
    done = replay("--json", str(path))
    assert (done.verdicts, done.err) == (DONE, "")
