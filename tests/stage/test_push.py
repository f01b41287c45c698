import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.metrics import METRICS
from otel_deadline_processor.outputs.push import ProbeSchedule
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.store.schema import OUTBOX
from tests.ingest.wire import request
from tests.servers import Stage, until
from tests.stage.sending import Writer


class Destination(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        if status == 200 and self.path == "/v1/metrics":
            self.server.metrics = (
                ExportMetricsServiceRequest.FromString(body).resource_metrics[0].scope_metrics[0].metrics
            )
        elif status == 200:
            spans = ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
            self.server.spans += [span for span in spans if span.name != "agent_run.pulse"]
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def destination():
    with ThreadingHTTPServer(("127.0.0.1", 0), Destination) as server:
        server.status, server.metrics, server.spans = 200, [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def stage(destination):
    url = f"http://user:hunter2@127.0.0.1:{destination.server_port}"
    with Stage("--export", url, "--export-interval", "0.2", "--lateness", "0") as running:
        yield running


def attributes(item):
    return {each.key: each.value.string_value or each.value.bool_value for each in item.attributes}


def test_the_push_and_the_scrape_agree(stage, destination):
    write = Writer()
    stage.post(request(write(ago=3, task='a "b"\\\n報告', deadline=3), write("stopped", stop__cause="error")))
    names = {metric.name: metric.prometheus_name for metric in METRICS}

    def agree():
        pushed = {}
        for metric in destination.metrics:
            for point in getattr(metric, kind := metric.WhichOneof("data")).data_points:
                name = names[metric.name] + ("_sum" if kind == "histogram" else "")
                value = point.sum if kind == "histogram" else point.as_int or point.as_double
                if "task" in attributes(point):
                    pushed[name, frozenset(attributes(point).items())] = value
        scraped = {
            (sample.name, frozenset(sample.labels.items())): sample.value
            for sample in stage.metrics()
            if "task" in sample.labels and not sample.name.endswith(("_bucket", "_count"))
        }
        assert pushed == scraped
        return any(
            name == "agent_run_duration_seconds_sum" and ("task", 'a "b"\\\n報告') in labels for name, labels in pushed
        )

    until(agree)


def test_a_transition_becomes_a_span_in_the_units_trace_linked_to_its_sender(stage, destination):
    write, handoff = Writer(), {"handoff__id": "0c" * 8}
    sender = {"traceId": "aa" * 16, "parentSpanId": "a1" * 8}
    worker = {"traceId": "bb" * 16, "parentSpanId": "b1" * 8}
    stage.post(
        request(
            write("delegated", task="check", **handoff) | sender,
            write("accepted", **handoff) | worker,
            write("effect", effect__key="k", effect__state="started", **handoff) | worker,
            write("stopped", stop__cause="tool_error", **handoff) | worker,
        )
    )
    (span,) = until(lambda: destination.spans)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == tuple(worker.values())
    assert [(link.trace_id.hex(), link.span_id.hex()) for link in span.links] == [tuple(sender.values())]
    assert span.status.code == Status.STATUS_CODE_ERROR
    assert attributes(span).items() >= {
        ("agent_run.operation.id", write.operation),
        ("agent_run.verdict", "failed"),
        ("agent_run.reason", "tool_error"),
        ("agent_run.finding.unreconciled_effect", True),
    }


def test_spans_outlive_a_refusing_destination_and_a_killed_stage(stage, destination):
    destination.status = 400
    stage.post(request(Writer()()))
    until(lambda: "cannot export verdict spans" in stage.log())
    stage.kill()
    destination.status = 200
    stage.start()
    (span,) = until(lambda: destination.spans)
    assert span.status.code == Status.STATUS_CODE_UNSET
    until(lambda: stage.metric("agent_run_stage_span_backlog") == 0)
    assert "hunter2" not in stage.log()


def test_a_damaged_span_blocks_no_other(stage, destination):
    with closing(connect(str(stage.db))) as db:
        db.insert(OUTBOX, [("0" * 32, 0, b"\xc1")])
    stage.post(request(Writer()()))
    until(lambda: destination.spans and stage.metric("agent_run_stage_span_backlog") == 0)
    until(lambda: stage.metric("agent_run_stage_spans_total", result="dropped") == 1)


def test_a_destination_that_returns_no_probe_gets_few_until_one_comes_back():
    schedule, sent = ProbeSchedule(), []
    for second in range(1, 2 * 86_400 + 11):
        if schedule.is_due(second * SECOND, returning=second > 2 * 86_400):
            schedule.note_taken(second * SECOND)
            sent.append(second)
    assert sent[:30] == list(range(1, 31))
    assert sum(86_400 < second <= 2 * 86_400 for second in sent) == 144
    assert sent[-10:] == list(range(2 * 86_400 + 1, 2 * 86_400 + 11))
