"""Spans that reach a stage late, twice and in pieces, across restarts and replicas."""

import json
import random
from pathlib import Path
from time import time_ns

import grpc
import pytest

from otel_deadline_processor import limits, metrics
from otel_deadline_processor.engine import decisions
from otel_deadline_processor.from_spans.notes import WATCHED, Note
from otel_deadline_processor.ingest import Batch, decode_json, decode_protobuf, encode_json
from otel_deadline_processor.outputs.notify import text
from tests.judge.cases import at, receipts_of
from tests.servers import until
from tests.servers.stage import Stage

from .made import SAME, Trace, different
from .otlp import as_json, as_protobuf, replayed
from .test_rules import command

LOOPED = ("researcher", False, "bounded_stop", "step_limit", "looped")


@pytest.fixture
def rig(start):
    return start(read_spans=True)


def take(rig, spans):
    rig.stage.take([decode_protobuf(as_protobuf(spans), rig.stage.clock.arrival(), None, rig.stage.span_secret)])


def send(rig, spans):
    take(rig, spans)
    rig.sweep()


def units(rig):
    return sorted((row.task, bool(row.handoff), row.verdict, row.reason, row.findings) for row in rig.rows())


def nested(number=1):
    trace = Trace(number, at(-20))
    helper = ("ask", "", lambda tool: trace.agent(SAME * 8, name="helper", parent=tool, last=None) and "gave up")
    return trace.agent([helper, *SAME * 8], last=None)


def test_order_duplicates_and_replicas_change_nothing(start, rig):
    replica, chance = start(read_spans=True), random.Random(3)
    for number in range(1, 7):
        spans = nested(number) * 2
        if number > 1:
            chance.shuffle(spans)
        while spans:
            size = chance.randint(1, 6)
            send(chance.choice([rig, replica]), spans[:size])
            del spans[:size]
    assert units(rig) == [("helper", True, *LOOPED[2:])] * 6 + [LOOPED] * 6
    assert rig.metric(metrics.UNITS) == 12 and rig.count("operations") == 6


def test_what_was_acknowledged_is_judged_after_a_restart(start, rig):
    spans = Trace(1, at(-20)).agent(SAME * 7, last=None)
    take(rig, spans[:8])
    rig.close()
    again = start(read_spans=True)
    send(again, spans[8:])
    assert units(again) == [LOOPED]


def test_a_loop_keeps_its_operation_when_the_spans_above_it_come(rig):
    trace = Trace(1, at(-20))
    trace.agent(SAME * 8, parent=9, last=None)
    trace.add(9, 7, at(-20), "invoke_workflow", {"gen_ai.workflow.name": "report"})
    send(rig, trace.spans[:-2])
    (early,) = rig.rows()
    assert (early.verdict, early.reason) == ("stalled", "looping")
    for span in trace.spans[-2:]:
        send(rig, [span])
        assert {row.operation for row in rig.rows()} == {early.operation}
    assert units(rig) == [("report", False, *LOOPED[2:]), ("researcher", True, *LOOPED[2:])]


def test_what_was_said_of_sub_agents_is_taken_back_when_their_caller_has_recovered(notifying):
    stage, trace = notifying(read_spans=True), Trace(1, at(-20))
    for name in ("first", "second"):
        trace.agent(SAME, name=name, parent=9, error="KeyError")
    send(stage.rig, trace.spans)
    stage.deliver()
    assert sorted(stage.inbox.heard) == [("firing", "failed", "first"), ("firing", "failed", "second")]

    trace.agent(SAME, name="third", parent=9)
    trace.add(9, 7, at(-20), "invoke_workflow", {"gen_ai.workflow.name": "report"})
    send(stage.rig, trace.spans)
    stage.run_to(2)
    cleared = [text.single(news, "https://stage.test") for (news,) in stage.inbox.deliveries[2:]]
    first, second = sorted(cleared)
    assert (first.title, second.title) == ("Cleared: failed in first", "Cleared: failed in second")
    assert first.lines[-1].endswith(stage.rig.rows()[0].operation)
    assert "part of another run" in second.lines[-2] and second.lines[-1] == "https://stage.test/"


def test_nothing_is_taken_back_from_a_destination_that_never_heard_it(notifying):
    stage, trace = notifying(read_spans=True), Trace(1, at(-20))
    stage.inbox.down = True
    send(stage.rig, trace.agent(SAME, parent=9, error="KeyError"))
    stage.deliver()
    stage.rig.stage.take([Batch(notes={(1).to_bytes(16): [Note(WATCHED)]})])
    stage.inbox.down = False
    stage.run_to(60)
    assert not stage.inbox.heard and stage.rig.count("notices") == 0


@pytest.mark.parametrize("error", [None, "KeyError"])
def test_sub_agents_that_were_first_read_as_runs_are_counted_once(rig, error):
    trace = Trace(1, at(-20))
    for ending in (error, error, None):
        send(rig, trace.agent(SAME, parent=9, error=ending))
    trace.add(9, 8, at(-20), "invoke_workflow", {"gen_ai.workflow.name": "inner"})
    send(rig, trace.spans)
    trace.agent(SAME, parent=8)
    trace.add(8, 7, at(-20), "invoke_workflow", {"gen_ai.workflow.name": "outer"})
    send(rig, trace.spans)
    assert rig.count("operations") == 1 and len(rig.rows()) == rig.metric(metrics.STOPS) == 6
    assert rig.metric(metrics.TOKENS) == 4 * 2 * 100


def test_a_failure_that_ends_its_caller_too_is_told_once_and_never_cleared(notifying):
    stage, trace = notifying(read_spans=True, retention=600), Trace(1, at(-20))
    send(stage.rig, trace.agent(SAME, parent=9, error="KeyError"))
    stage.deliver()
    trace.add(9, 7, at(-20), "invoke_workflow", {"gen_ai.workflow.name": "report"}, "KeyError")
    send(stage.rig, trace.spans)
    for second in (2, 5000):
        stage.run_to(second)
    assert stage.inbox.heard == [("firing", "failed", "researcher")]
    assert stage.rig.count("operations") == stage.rig.count("notices") == 0


@pytest.mark.parametrize(("more", "verdict"), [([], "stalled"), (different(1), "uncertain")])
def test_a_run_whose_span_never_comes_settles_and_expires(start, more, verdict):
    rig = start(read_spans=True, retention=86_400)
    send(rig, Trace(1, at(-20)).agent(SAME * 8 + more, last=None)[:-1])
    rig.run_to(3000)
    assert rig.metric(metrics.UNITS, verdict=verdict) == 1
    rig.run_to(5000)
    assert rig.metric(metrics.UNITS) == 0 and [row.verdict for row in rig.rows()] == [verdict]
    rig.run_to(100_000)
    assert rig.count("operations") == rig.count("traces") == 0


@pytest.mark.parametrize("first", [True, False], ids=["receipts first", "spans first"])
def test_a_trace_with_receipts_is_left_alone(rig, first):
    started = receipts_of([{"at": 0, "event": "started", "task": "watched"}])[0]
    request = encode_json("a" * 32, [started._replace(context=(1).to_bytes(16) + bytes(range(8)))])
    exported = decode_json(request, at(0), None, rig.stage.span_secret)
    steps = [lambda: rig.stage.take([exported]), lambda: take(rig, nested())]
    for step in steps if first else steps[::-1]:
        step()
        rig.sweep()
    assert [row.task for row in rig.rows()] == ["watched"] and rig.metric(metrics.UNITS) == 1


def test_a_persons_resolution_outlives_the_next_span(rig):
    spans = Trace(1, at(-20)).agent(SAME * 9, last=None)
    send(rig, spans[:-3])
    operation = rig.rows()[0].operation
    rig.stage.take([Batch({operation: decisions.resolve(rig.reader.operation(operation).judgement, at(0), None)})])
    rig.sweep()
    send(rig, spans[-3:-1])
    run = rig.reader.operation(operation).judgement.units[None]
    assert (run.reason, run.resolved_at) == ("looping", at(0))


def test_a_long_trace_is_bounded_and_keeps_its_verdicts(rig, monkeypatch):
    monkeypatch.setattr(limits, "SPANS_IN_A_TRACE", 60)
    trace, sizes = Trace(1, at(-100)), []
    for _ in range(20):
        send(rig, trace.agent(SAME * 8, last=None)[-17:])
        sizes += rig.stage.db.query("SELECT length(body) FROM traces")[0]
    send(rig, trace.spans[3:17])
    assert units(rig) == [LOOPED] * 20 and max(sizes) < 5 * sizes[0]


@pytest.mark.parametrize(("variable", "runs"), [("OTEL_DEADLINE_STAGE_READ_SPANS", 1), ("OTEL_DEADLINE_READ_SPANS", 0)])
def test_the_sdks_variable_is_not_the_stages(variable, runs):
    with Stage(env={variable: "true"}) as stage:
        assert stage.post(as_protobuf(Trace(1, time_ns() - 10**10).agent(SAME))).status == 200
        assert len(stage.units()) == runs


def test_a_real_stage_over_each_transport(tmp_path):
    traces = [Trace(number, time_ns() - 10**10).agent(SAME * 8, last=None) for number in (1, 2, 3)]
    with Stage("--read-spans") as stage, grpc.insecure_channel(stage.grpc) as channel:
        assert stage.post(as_json(traces[0])).status == stage.post(as_protobuf(traces[1])).status == 200
        channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(as_protobuf(traces[2]))
        until(lambda: len(stage.units()) == 3)
        found = stage.units()
        assert [unit["findings"] for unit in found] == [["looped"]] * 3
        until(lambda: stage.metric("agent_run_tokens_total") == 3 * 8 * 100)
        exports = [stage.get(f"/api/operations/{unit['operation_id']}/receipts").text for unit in found]
        page = stage.get(f"/operations/{found[0]['operation_id']}")
        assert page.status == 200 and "search" in page.text
        stored = b"".join(path.read_bytes() for path in Path(stage.folder).glob("stage.db*"))
        assert (
            b"researcher" in stored and b"SECRET" not in stored + (stage.log() + page.text + "".join(exports)).encode()
        )

    def fingerprints(export):
        spans = [s for r in json.loads(export)["resourceSpans"] for s in r["scopeSpans"][0]["spans"]]
        return {a["value"]["stringValue"] for s in spans for a in s["attributes"] if a["key"].endswith("fingerprint")}

    assert fingerprints(exports[0]) and fingerprints(exports[0]).isdisjoint(fingerprints(exports[1]))
    (tmp_path / "export.jsonl").write_text(exports[0])
    assert "findings: looped" in command("replay", tmp_path / "export.jsonl").stdout
    saved = replayed([span for trace in traces for span in trace], tmp_path)
    assert {unit["operation_id"] for unit in saved} == {unit["operation_id"] for unit in found}
