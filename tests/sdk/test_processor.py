"""Stamps, baggage, and receipts as the real processor exports them."""

import json
import os
import subprocess
import sys
import textwrap
from collections import defaultdict
from contextlib import ExitStack

import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_deadline as od
from otel_deadline.contract import ticket as _ticket
from otel_deadline.contract.reading import read_receipt
from otel_deadline.judge import judge
from tests.servers import until

OPERATION, HANDOFF = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Installed:
    def __init__(self, provider):
        self.exporter = InMemorySpanExporter()
        self.processor = od.DeadlineSpanProcessor(self.exporter, tracer_provider=provider, secret="the-secret")

    def receipts(self):
        assert self.processor.force_flush()
        return self.exporter.get_finished_spans()

    def one(self, event):
        (span,) = [span for span in self.receipts() if span.name == f"agent_run.{event}"]
        return span


@pytest.fixture
def install():
    with ExitStack() as stack:

        def install(provider):
            installed = Installed(provider)
            stack.callback(installed.processor.shutdown)
            return installed

        yield install


def test_every_span_in_a_run_is_stamped_and_no_other(seen, traces):
    assert traces.stamp() == {}
    with od.run("export", timeout=300, expect=None) as run:
        assert traces.stamp().keys() == {"operation.id", "deadline", "budget.remaining"}
        with od.run("draft", expect=None) as child:
            child.progress("outline")
            seen.advance(100)
            stamp = traces.stamp()
            assert traces.stamp(propagate.extract({"baggage": f"agent_run.operation.id={OPERATION}"})) == stamp
        seen.advance(20)
    assert stamp == {
        "operation.id": run.operation_id,
        "handoff.id": child.handoff_id,
        "deadline": seen.receipts[0]["deadline"],
        "budget.remaining": 200,
        "progress.fingerprint": seen.receipts[3]["progress.fingerprint"],
    }
    assert traces["export"].attributes["agent_run.budget.remaining"] == 180
    assert traces["draft"].parent.span_id == traces["export"].context.span_id
    assert traces["export"].instrumentation_scope.name != "otel_deadline"
    assert traces.stamp() == {}


def test_baggage_holds_the_two_ids_and_a_downstream_service_stamps_only_them(seen, traces):
    inbound = context.attach(baggage.set_baggage("agent_run.handoff.id", HANDOFF))
    with od.run("export", timeout=300, expect=None) as run:
        assert dict(baggage.get_all()) == {"agent_run.operation.id": run.operation_id}
        with od.run("draft", expect=None) as child:
            child.progress("outline")
            propagate.inject(headers := {})
    context.detach(inbound)
    ids = {"operation.id": run.operation_id, "handoff.id": child.handoff_id}
    assert set(headers["baggage"].split(",")) == {f"agent_run.{name}={value}" for name, value in ids.items()}
    written = seen.receipts
    downstream = propagate.extract({"baggage": headers["baggage"] + ",agent_run.deadline=2040"})
    assert traces.stamp(downstream) == ids
    token = context.attach(downstream)
    assert (traces.stamp(), od.current(), seen.receipts) == (ids, None, written)
    context.detach(token)


@pytest.mark.parametrize(
    ("operation", "handoff", "stamped"),
    [(OPERATION, "<b>", {"operation.id": OPERATION}), (OPERATION + "0", HANDOFF, {}), (7, HANDOFF, {})],
)
def test_malformed_baggage_is_not_stamped(traces, operation, handoff, stamped):
    inbound = baggage.set_baggage("agent_run.handoff.id", handoff)
    assert traces.stamp(baggage.set_baggage("agent_run.operation.id", operation, inbound)) == stamped


def test_receipts_hang_under_the_current_span_and_the_recipient_links_to_the_sender(install, traces):
    installed = install(traces.provider)
    with od.run("export", expect=None) as run, traces.tracer.start_as_current_span("enqueue"):
        ticket = run.delegate("check", expect=None).ticket
    with od.accept(ticket):
        pass
    delegated, accepted = installed.one("delegated"), installed.one("accepted")
    assert installed.one("started").parent.span_id == traces["export"].context.span_id
    assert delegated.parent.span_id == traces["enqueue"].context.span_id
    assert accepted.context.trace_id == traces["check"].context.trace_id != delegated.context.trace_id
    for (link,) in accepted.links, traces["check"].links:
        assert (link.context.trace_id, link.context.span_id) == (delegated.context.trace_id, delegated.context.span_id)


class Faulty(SpanProcessor):
    def on_start(self, span, parent_context=None):
        raise RuntimeError


def with_faulty_processor():
    provider = TracerProvider()
    provider.add_span_processor(Faulty())
    return provider


@pytest.mark.parametrize(
    "provider",
    [
        lambda: TracerProvider(sampler=ALWAYS_OFF),
        lambda: TracerProvider(span_limits=SpanLimits(max_attributes=1, max_attribute_length=4)),
        trace.NoOpTracerProvider,
        with_faulty_processor,
    ],
)
def test_receipts_are_whole_and_share_a_trace_whatever_becomes_of_the_span(install, provider, faults):
    if provider is with_faulty_processor:
        faults.allow("start a run's span")  # Before SDK 1.46, another processor's exception reaches us.
    installed = install(provider())
    with od.run("export", expect=None), od.run("draft", expect=None) as child:
        child.progress("outline")
    receipts = installed.receipts()
    assert len(receipts) == 6
    assert all(span.context.is_valid and len(span.attributes["agent_run.operation.id"]) == 32 for span in receipts)
    assert len({span.context.trace_id for span in receipts}) == 1


def test_a_tracer_that_does_nothing_leaves_the_applications_span_current(install, traces):
    installed = install(trace.NoOpTracerProvider())
    with traces.tracer.start_as_current_span("request") as request, od.run("export", expect=None):
        assert trace.get_current_span() is request
    assert installed.one("started").parent.span_id == request.get_span_context().span_id
    assert "agent_run.stop.cause" not in traces["request"].attributes


def test_no_content_key_or_exception_text_leaves(install, traces, caplog):
    installed = install(traces.provider)
    marked = "MARKED"

    def check():
        raise OSError(marked)

    with pytest.raises(ValueError, match=marked), od.run("export", key=marked, expect="report") as run:  # noqa: SIM117
        with run.effect(marked), run.waiting("build", resume_ref=marked):
            run.progress({marked: marked})
            run.verify(check)
            run.verify(od.Outcome(True, evidence=marked))
            propagate.inject(headers := {})
            raise ValueError(marked)
    own = traces["export"]
    assert (own.status.is_ok, own.status.description, own.events) == (False, None, ())
    left = "".join(span.to_json() for span in (*installed.receipts(), own)) + f"{headers} {caplog.text} {run!r}"
    assert run.operation_id in left
    assert [text for text in (marked, "the-secret", _ticket.read(run.ticket).key) if text in left] == []


def test_held_progress_goes_out_though_the_agent_hangs(install):
    installed = install(TracerProvider())

    def fingerprints():
        return {
            span.attributes.get("agent_run.progress.fingerprint") for span in installed.exporter.get_finished_spans()
        }

    with od.run("export", expect=None) as run:
        for state in range(100):
            run.progress(state)
        last = run._span.stamp["agent_run.progress.fingerprint"]
        until(lambda: last in fingerprints())
        run.progress("a"), run.progress("b")
        assert installed.processor.force_flush()
        assert run._span.stamp["agent_run.progress.fingerprint"] in fingerprints()


def test_with_two_processors_a_run_writes_once_to_the_latest_that_is_not_shut_down(install):
    first, second = (install(TracerProvider(resource=Resource({"service.name": name}))) for name in "ab")
    with od.run("to the second", expect=None):
        pass
    assert [span.resource.attributes["service.name"] for span in second.receipts()] == ["b", "b"]
    second.processor.shutdown()
    with od.run("to the first", expect=None):
        pass
    assert first.one("started").attributes["agent_run.task"] == "to the first"


def test_a_processor_that_is_shut_down_stamps_nothing(install):
    provider = TracerProvider()
    processor = install(provider).processor
    provider.add_span_processor(processor)
    with od.run("export", expect=None):
        assert provider.get_tracer("application").start_span("before").attributes
        processor.shutdown()
        assert not provider.get_tracer("application").start_span("after").attributes


def test_a_disabled_sdk_sends_nothing_and_keeps_its_budgets(install, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    installed = install(TracerProvider())
    with od.run("export", timeout=10, expect=None) as run, pytest.raises(od.BudgetExhausted), run.step("a", needs=10):
        pass
    assert installed.receipts() == ()
    assert not os.path.exists(os.environ["OTEL_DEADLINE_SPOOL"])


def test_the_import_is_light():
    code = "import sys, otel_deadline; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"grpc", "google", "requests", "httpx", "aiohttp", "urllib3", "otel_deadline_processor"}
    assert "otel_deadline" in loaded
    assert [name for name in loaded if name.split(".")[0] in heavy or name.startswith("otel_deadline.judge")] == []


PROGRAM = """
import json, multiprocessing, os, sys, threading
import otel_deadline as od
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

class Lines(SpanExporter):
    def export(self, spans):
        for span in spans:
            facts = {name.removeprefix("agent_run."): value for name, value in span.attributes.items()}
            os.write(1, json.dumps([span.name.removeprefix("agent_run."), span.start_time, facts]).encode() + b"\\n")
        return SpanExportResult.SUCCESS

processor = od.DeadlineSpanProcessor(Lines())
"""


def receipts_of(program):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM + textwrap.dedent(program)], timeout=120)
    return sorted(read_receipt(*json.loads(line))[1] for line in output.splitlines() if b"heartbeat" not in line)


def test_held_progress_goes_out_at_exit():
    receipts = receipts_of("""
        run = od.run("export", expect=None).open()
        for state in range(100):
            run.progress(state, estimate=state)
    """)
    assert receipts[-1].facts["estimate"] == 99 * 10**9


def test_a_forked_child_is_a_new_execution_and_the_parents_stop_still_counts():
    receipts = receipts_of("""
        def hold_the_lock():
            with run._writer.lock:
                held.set()
                forked.wait()

        with od.run("export", timeout=600, expect=None) as run:
            run.progress("sent"), run.progress("held at the fork")
            held, forked = threading.Event(), threading.Event()
            threading.Thread(target=hold_the_lock).start()
            held.wait()
            if not (working := os.fork()):
                od.current().progress("child"), od.current().progress("child again")
                processor.force_flush()
                os._exit(0)
            if not (idle := os.fork()):
                sys.exit()
            forked.set()
            os.waitpid(working, 0), os.waitpid(idle, 0)
            run.stop("step_limit")
    """)
    executions = defaultdict(list)
    for receipt in receipts:
        assert receipt.sequence == len(executions[receipt.execution])
        executions[receipt.execution].append(receipt.event)
    child, parent = executions.values()
    assert (child, parent) == (["started", "progress", "progress"], ["started", "progress", "progress", "stopped"])
    unit = judge(receipts, receipts[-1].time + 60 * 10**9).units[None]
    assert (unit.verdict, unit.reason) == ("bounded_stop", "step_limit")


def test_a_runs_span_ends_with_its_own_stamp_whatever_was_written_over_it(seen, traces):
    with od.run("export", expect=None), od.run("draft", expect=None) as run:
        trace.get_current_span().set_attribute("agent_run.handoff.id", "another's")
    assert traces["draft"].attributes["agent_run.handoff.id"] == run.handoff_id
