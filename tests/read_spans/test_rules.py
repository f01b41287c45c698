"""What a set of spans shows, and what it must not be taken to show."""

import json
import random
import re
import shlex
import subprocess
import sys

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.ingest import decode_json, decode_protobuf
from tests.servers import ROOT

from .made import SAME, Trace, different, named, without_content
from .otlp import MILLISECOND, as_json, as_protobuf, replayed, rulings

FINE, LOOPING, LOOPED = "unverified/nothing_expected", "stalled/looping", "bounded_stop/step_limit looped"
CANNOT_TELL = "uncertain/no_stop_cause"
ASKED, ANSWERED = {"input.value": "SECRET-prompt"}, {"output.value": "SECRET-answer"}


@pytest.fixture
def judged(tmp_path):
    return lambda spans, **options: rulings(replayed(spans, tmp_path, **options))


@pytest.mark.parametrize(
    ("calls", "ending", "expected"),
    [
        (different(9), {}, FINE),
        (SAME * 9, {}, FINE),
        (SAME * 9, {"last": None}, LOOPED),
        (different(2) * 5, {"last": None}, LOOPED),
        (different(9), {"last": None}, "bounded_stop/step_limit"),
        ([*different(2), ("submit", "", "")], {"last": None}, "uncertain/no_stop_cause"),
        (different(2), {"last": "length"}, "bounded_stop/token_limit"),
        (different(2), {"last": "content_filter"}, "failed/error"),
        (different(2), {"error": "KeyError"}, "failed/error"),
        (different(2), {"error": "TimeoutError"}, "bounded_stop/timeout"),
        ([], {"error": "TimeoutError"}, "bounded_stop/timeout"),
        (different(2), {"last": "interrupt"}, "uncertain/no_stop_cause"),
    ],
)
def test_endings(judged, calls, ending, expected):
    assert judged(Trace().agent(calls, **ending)) == [expected]


def test_a_loop_shows_before_its_agents_span_and_clears(judged):
    assert judged(Trace().agent(SAME * 6, last=None)[:-1]) == []
    assert judged(Trace().agent(SAME * 7, last=None)[:-1]) == [LOOPING]
    assert judged(Trace().agent(SAME * 7 + different(1), last=None)[:-1]) == ["uncertain/no_deadline"]
    assert judged(Trace().agent(SAME * 7)[:-1]) == ["uncertain/no_deadline"]


def test_a_loop_of_quick_tools_shows_though_javascript_rounds_each_start_down(judged):
    spans = Trace().agent(SAME * 7, last=None)[:-1]
    for tool in named(spans, "execute_tool")[::2]:  # These end within the millisecond in which the next request starts.
        tool["times"] = tool["times"][1], tool["times"][1] + MILLISECOND // 10
    assert judged(spans) == [LOOPING]


def test_polling_is_no_loop(judged):
    assert judged(Trace().agent(SAME * 9, last=None, pause=10 * SECOND)[:-1]) == []


def test_noise_in_the_results_hides_no_loop(judged):
    calls = [("search", "q", f"nothing found in {number}.5 ms") for number in range(8)]
    assert judged(Trace().agent(calls, last=None)) == [LOOPED]


def test_a_made_up_tool_loops_in_the_requests_alone(tmp_path):
    wants_more = {"gen_ai.response.finish_reasons": ["tool_calls"]}
    spans = Trace().agent([("SECRET_tool", "", "no such tool")] * 9, last=None, also=wants_more)
    units = replayed([span for span in spans if span["name"] != "execute_tool"], tmp_path)
    assert rulings(units) == [LOOPED] and "SECRET" not in json.dumps(units)


def test_without_content_no_loop_is_guessed(judged):
    assert judged(without_content(Trace().agent(SAME * 9, last=None))) == [CANNOT_TELL]


def test_without_content_only_a_finish_reason_tells_a_limit_from_a_tools_answer(judged):
    assert judged(Trace().agent(different(3), last=None, also=ASKED | ANSWERED)) == [FINE]
    assert judged(without_content(Trace().agent(different(3), last=None))) == [CANNOT_TELL]
    wants_more = {"gen_ai.response.finish_reasons": ["tool_calls"]}
    assert judged(without_content(Trace().agent(different(3), last=None, also=wants_more))) == [
        "bounded_stop/step_limit"
    ]


@pytest.mark.parametrize(
    ("shown", "error", "expected"),
    [
        ({}, None, CANNOT_TELL),
        ({"gen_ai.response.finish_reasons": ["stop"]}, None, FINE),
        (ASKED | ANSWERED, None, FINE),
        (ASKED, None, "failed/error"),
        ({}, "APIError", "failed/error"),
    ],
    ids=["no content", "finish reason", "fallback answer", "no answer", "raised"],
)
def test_an_agent_whose_last_model_call_failed(judged, shown, error, expected):
    trace = Trace()
    began = trace.now
    trace.add(10, 9, began, "chat", {}, "APIError")
    trace.add(9, 7, began, "invoke_agent", shown, error)
    assert judged(trace.spans) == [expected]


@pytest.mark.parametrize("lost", [(1,), (0, 1), (1, 2)], ids=["tool", "request and tool", "tool and next request"])
def test_lost_calls_do_not_join_their_neighbours_into_a_streak(judged, lost):
    """Every other call is new, and those are the ones that are lost."""
    spans = Trace().agent([call for new in different(9) for call in (new, *SAME)], last=None)[:-1]
    assert judged([span for index, span in enumerate(spans) if index % 4 not in lost]) == []


def test_no_sample_of_a_healthy_run_is_accused(judged):
    trace, chance = Trace(), random.Random(1)
    helper = ("ask", "", lambda tool: trace.agent(different(2), name="helper", parent=tool) and "done")
    spans = trace.agent([helper, *(call for new in different(9) for call in (new, *SAME))])
    for _ in range(60):
        share = chance.random()
        found = judged([span for span in spans if chance.random() < share])
        assert {ruling.partition("/")[0] for ruling in found} <= {"unverified", "uncertain"}


def test_conversations_side_by_side_are_no_loop(judged):
    spans = []
    for number in range(9):
        requests = named(Trace().agent(SAME), "chat")
        for span in requests:
            sent = span["attributes"]["gen_ai.input.messages"].replace("SECRET-1", f"call-{number}-")
            attributes = span["attributes"] | {"gen_ai.input.messages": sent}
            spans.append(span | {"id": span["id"] + 1000 * number, "attributes": attributes})
    assert judged(spans[:-1]) == []


def test_a_policy_holds_only_a_finished_run_to_its_timeout(tmp_path):
    (tmp_path / "policy.toml").write_text(
        "version = '1'\n[tasks.researcher]\ntimeout = 1\n[tasks.'agent(agents)']\ntimeout = 1\n"
    )
    policy, spans = PolicyFile.load(tmp_path / "policy.toml"), Trace().agent(SAME * 9, last=None)
    assert [unit["verdict"] for unit in replayed(spans[:-1], tmp_path, policy=policy)] == ["stalled"]
    assert [unit["reason"] for unit in replayed(spans, tmp_path, policy=policy)] == ["stopped_late"]


def test_a_nested_agent_is_a_handoff(tmp_path):
    trace = Trace()
    helper = ("ask", "", lambda tool: trace.agent(SAME * 8, name="helper", parent=tool, last=None) and "gave up")
    units = replayed(trace.agent([helper]), tmp_path)
    assert [(unit["task"], bool(unit["handoff_id"])) for unit in units] == [("researcher", False), ("helper", True)]
    assert rulings(units) == [FINE, LOOPED]


def test_agents_under_one_request_are_separate_runs(judged):
    trace = Trace()
    for _ in range(8):
        trace.agent(SAME)
    assert judged(trace.spans) == [FINE] * 8


def test_a_workflow_that_repeats_its_agent_loops(judged):
    trace = Trace()
    began = trace.now
    for _ in range(8):
        trace.agent(SAME, parent=9)
    trace.add(9, 7, began, "invoke_workflow", {}, "GraphRecursionError")
    assert judged(trace.spans) == [LOOPED, *[FINE] * 8]


def test_a_lone_model_call_is_no_run(judged):
    assert judged(Trace().agent([], also={"gen_ai.request.model": "m"})) == []
    assert judged(named(Trace().agent([]), "chat")) == []


def test_a_stamped_span_leaves_its_trace_alone(judged):
    assert judged(Trace().agent(SAME * 9, last=None, also={"agent_run.operation.id": "0" * 32})) == []


def test_spans_that_end_after_the_instant_are_ignored(judged):
    spans = Trace().agent(SAME * 9, last=None)
    assert judged(spans, now=spans[-1]["times"][1] - 1) == [LOOPING]


def test_both_encodings_give_the_same_notes_and_only_when_asked():
    spans, secret = Trace().agent(SAME * 3 + different(2), error="KeyError"), bytes(range(32))
    text, binary = json.dumps(as_json(spans)).encode(), as_protobuf(spans)
    notes = decode_json(text, 1, None, secret).notes
    assert len(notes[(1).to_bytes(16)]) == len(spans) and notes == decode_protobuf(binary, 1, None, secret).notes
    assert notes != decode_protobuf(binary, 1, None, bytes(32)).notes
    assert not decode_json(text, 1).notes and not decode_protobuf(binary, 1).notes


def test_odd_spans_spoil_no_others(tmp_path):
    spans, chance = Trace().agent(SAME * 9, last=None), random.Random(2)
    values = [
        "",
        "[",
        "[[]]",
        '[{"role":"assistant","parts":3}]',
        '"\\ud800"',
        "[" * 5000,
        2**62,
        -1.5,
        True,
        [],
        [[1]],
    ]
    for number in range(2, 200):
        for span in Trace(number).agent(SAME):
            odd = {chance.choice(list(span["attributes"])): chance.choice(values)}
            times = chance.choice([span["times"], span["times"][::-1], (0, 0), (1, 2**64 - 1)])
            parent = chance.choice([span["parent"], span["id"], 0, 101, 102])
            spans.append(span | {"attributes": span["attributes"] | odd, "times": times, "parent": parent})
    assert LOOPED in rulings(replayed(spans, tmp_path))
    assert decode_protobuf(as_protobuf(spans), 1, None, bytes(32)).notes


def test_numbers_with_a_point_are_read_and_a_malformed_span_is_counted():
    request = as_json(Trace().agent(SAME, error="KeyError"))
    first, *_, agent = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    first["spanId"], agent["status"]["code"], agent["endTimeUnixNano"] = "", 2.0, agent["endTimeUnixNano"] + ".0"
    batch = decode_json(json.dumps(request).encode(), 1, None, bytes(32))
    assert [note.failed for notes in batch.notes.values() for note in notes] == [False, False, True]
    assert batch.refused == {"an agent span is malformed, or lacks its IDs or its times": 1}


def command(*arguments):
    program = [sys.executable, "-m", "otel_deadline_processor"]
    return subprocess.run([*program, *arguments], cwd=ROOT, capture_output=True, text=True, check=True)


def test_without_the_flag_replay_says_to_use_it():
    assert "use --read-spans" in command("replay", "docs/sample-spans.jsonl").stderr


def test_the_readmes_example():
    example = re.search(r"\$ otel-deadline (replay --read-spans .*)\n([^`]*)", (ROOT / "README.md").read_text())
    assert command(*shlex.split(example[1])).stdout == example[2]


@pytest.mark.parametrize(("rounds", "expected"), [(39, FINE), (40, "bounded_stop/step_limit"), (41, FINE)])
def test_agent_frameworks_default_limit_is_told_by_the_count(judged, rounds, expected):
    spans = without_content(Trace().agent(different(rounds)))
    assert judged([span | {"scope": "agent_framework"} for span in spans]) == [expected]


@pytest.mark.parametrize("agents", [0, 2])
def test_a_chain_is_a_workflow_if_it_has_agents(tmp_path, agents):
    trace, chain = Trace(), {"gen_ai.operation.name": None, "openinference.span.kind": "CHAIN"}
    began = trace.now
    trace.add(9, 8, began, "chat", {})
    for _ in range(agents):
        trace.agent(different(1), parent=8)
    trace.add(8, 7, began, "stage", chain)
    trace.add(7, None, began, "pipeline", chain)
    tasks = sorted((unit["task"], bool(unit["handoff_id"])) for unit in replayed(trace.spans, tmp_path))
    assert tasks == ([("pipeline", False), *[("researcher", True)] * agents] if agents else [])
