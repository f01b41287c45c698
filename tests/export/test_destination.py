import base64
import logging
import ssl

import grpc
import pytest
import trustme
from opentelemetry import baggage, context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline._export import Record
from otel_deadline._export.destination import choose
from tests.export.helpers import PATIENCE, record, until, warnings


def deliver(pipeline, *records):
    for one in records or [record()]:
        pipeline.send(one)
    return pipeline.flush(PATIENCE)


def test_a_receipt_is_a_sampled_span_of_no_duration(collector, pipelines):
    values = {"task": "導出", "estimate": 1.5, "sequence": 3, "handoff.inline": True}
    assert deliver(pipelines(), Record("accepted", 12345, 2**128 - 1, 2, 3, (4, 5), values))
    [receipt] = collector.receipts
    span = receipt["span"]
    assert (receipt["scope"], span.name) == ("otel_deadline", "agent_run.accepted")
    assert span.start_time_unix_nano == span.end_time_unix_nano == 12345
    ids = span.trace_id, span.span_id, span.parent_span_id, span.links[0].trace_id, span.links[0].span_id
    assert list(map(int.from_bytes, ids)) == [2**128 - 1, 2, 3, 4, 5]
    assert [pair.key for pair in span.attributes] == [f"agent_run.{name}" for name in values]
    assert [(type(receipt[name]), receipt[name]) for name in values] == [(type(v), v) for v in values.values()]


def test_receipts_leave_with_no_flush(collector, pipelines):
    pipeline = pipelines()
    for sequence in range(3):
        pipeline.send(record(sequence))
        until(lambda sequence=sequence: sequence in collector.sequences)


def test_only_the_services_name_leaves_of_the_resource(collector, spool):
    collector.answer = lambda _: 503
    resource = {"service.name": "shop", "service.version": "2", "process.command_args": ["/home/ann/agent.py"]}
    processor = od.DeadlineSpanProcessor(tracer_provider=TracerProvider(resource=Resource(resource)))
    with od.run("export", expect=None):
        assert not processor.force_flush()
    assert not any(b"ann" in path.read_bytes() for path in spool.glob("*/*"))
    collector.answer = lambda _: 200
    assert processor.force_flush()
    processor.shutdown()
    assert collector.receipts[0]["resource"] == {"service.name": "shop", "service.version": "2"}


@pytest.mark.parametrize("base", ["", "/otlp"])
@pytest.mark.parametrize("end", ["", "/", "/v1/traces", "/v1/traces/"])
def test_own_endpoint_with_or_without_the_path(collector, pipelines, monkeypatch, base, end):
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", collector.url + base + end)
    assert deliver(pipelines())
    assert [path for path, _ in collector.requests] == [f"{base}/v1/traces"]


def test_own_endpoint_gets_only_its_own_headers(collector, collectors, pipelines, monkeypatch, tmp_path):
    vendor = collectors()
    (tmp_path / "netrc").write_text("default login vendor password key")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", vendor.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor=key")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-vendor=key")
    monkeypatch.setenv("OTEL_DEADLINE_HEADERS", "Authorization=Bearer%20ours==, x-two = a b,")
    assert deliver(pipelines())
    [(_, headers)] = collector.requests
    assert (headers["authorization"], headers["x-two"]) == ("Bearer ours==", "a b")
    assert "x-vendor" not in headers
    assert vendor.requests == []


def test_the_client_certificate_is_for_the_standard_endpoint_alone(collectors, pipelines, monkeypatch, tmp_path):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    collector = collectors(tls=tls)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(tmp_path / "client.pem"))
    tls.verify_mode = ssl.CERT_REQUIRED
    assert deliver(pipelines(service="standard"))

    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_DEADLINE_CERTIFICATE", str(tmp_path / "ca.pem"))
    pipeline = pipelines()
    assert not deliver(pipeline)
    tls.verify_mode = ssl.CERT_NONE
    until(lambda: pipeline.flush(PATIENCE))


@pytest.mark.parametrize(("signal", "path"), [("", "/x/v1/traces"), ("TRACES_", "/x")])
def test_standard_variables_over_http(collectors, pipelines, monkeypatch, signal, path):
    collector = collectors()
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT", collector.url + "/x")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}HEADERS", "x-vendor=key")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_DEADLINE_HEADERS", "authorization=ours")
    assert deliver(pipelines())
    [(got, headers)] = collector.requests
    assert (got, headers["x-vendor"], headers["content-encoding"]) == (path, "key", "gzip")
    assert "authorization" not in headers


@pytest.mark.parametrize("signal", ["", "TRACES_"])
def test_standard_variables_over_grpc(collectors, pipelines, monkeypatch, signal):
    collector = collectors(protocol="grpc")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}PROTOCOL", "grpc")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT", collector.url)
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}HEADERS", "x-vendor=key")
    assert deliver(pipelines())
    assert (collector.sequences, collector.requests[0][1]["x-vendor"]) == ([0], "key")


def test_grpc_with_no_scheme_is_secure_unless_told_otherwise(collectors, pipelines, monkeypatch, tmp_path):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
    pair = server.private_key_pem.bytes(), server.cert_chain_pems[0].bytes()
    secure = collectors(protocol="grpc", tls=grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True))
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(tmp_path / name)
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(tmp_path / name))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"127.0.0.1:{secure.port}")
    assert deliver(pipelines())
    plain = collectors(protocol="grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"127.0.0.1:{plain.port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_INSECURE", "true")
    assert deliver(pipelines())
    assert secure.sequences == plain.sequences == [0]


def test_grpc_reconnects_at_the_first_attempt_after_an_outage(collectors, pipelines, monkeypatch):
    absent = collectors(listening=False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", absent.url)
    pipeline = pipelines()
    assert not deliver(pipeline)
    absent.stop()
    collector = collectors(protocol="grpc", port=absent.port)
    assert pipeline.flush(PATIENCE)
    assert collector.sequences == [0]


@pytest.mark.parametrize(
    ("variables", "label"),
    [
        ({}, "http://localhost:4318"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "grpc://localhost:4317"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4317"}, "grpc://localhost:4317"),
        ({"OTEL_DEADLINE_ENDPOINT": "localhost:9"}, "http://localhost:9"),
        ({"OTEL_DEADLINE_ENDPOINT": "http://ann:pass/word@localhost:9"}, "the configured endpoint"),
        ({"OTEL_DEADLINE_ENDPOINT": "http://[::1"}, "invalid://"),
    ],
)
def test_which_destination_is_chosen(monkeypatch, variables, label):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert choose(None).label == label


@pytest.mark.parametrize("given", [False, True])
def test_credentials_reach_neither_log_nor_spool(collector, pipelines, monkeypatch, caplog, spool, given):
    caplog.set_level(logging.DEBUG)
    url = f"http://ann:hush1@127.0.0.1:{collector.port}/hush2?token=hush3"
    monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", url)
    monkeypatch.setenv("OTEL_DEADLINE_HEADERS", "Bearer hush4,x=hush5%0A6")
    collector.answer = lambda _: 401
    assert not deliver(pipelines(HttpExporter(url) if given else None))
    assert collector.requests[0][1]["authorization"] == "Basic " + base64.b64encode(b"ann:hush1").decode()
    assert caplog.text.count(f"Receipts go to {collector.url}.") == 1
    assert "HTTP 401" in caplog.text
    assert "hush" not in caplog.text + "".join(f"{path}{path.read_text()}" for path in spool.glob("*/*"))


def test_a_new_token_keeps_the_spool_and_a_new_tenant_does_not(monkeypatch):
    def identity(url, headers):
        monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", url)
        monkeypatch.setenv("OTEL_DEADLINE_HEADERS", headers)
        return choose(None).identity

    first = identity("http://a:1@localhost:9?key=1", "authorization=1,x-scope-orgid=red")
    assert first == identity("http://a:2@localhost:9/v1/traces?key=2", "authorization=2,x-scope-orgid=red")
    assert first != identity("http://localhost:9", "authorization=1,x-scope-orgid=blue")
    assert first == choose(HttpExporter("http://localhost:9/v1/traces", headers={"X-Scope-OrgID": "red"})).identity


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_given_otlp_exporter_has_a_spool_for_its_address(collectors, pipelines, protocol):
    ours, theirs = collectors(protocol=protocol), collectors(protocol=protocol)
    exporter = HttpExporter if protocol == "http" else GrpcExporter
    ours.answer = lambda _: 401
    first = pipelines(exporter(ours.url))
    assert not deliver(first, record(0))
    first.close(0)
    assert deliver(pipelines(exporter(theirs.url)), record(1))
    ours.answer = lambda _: 200
    pipelines(exporter(ours.url))
    until(lambda: ours.receipts)
    assert (set(ours.sequences), theirs.sequences) == ({0}, [1])


def test_any_other_exporter_shares_nothing(collector, pipelines, spool):
    collector.answer = lambda _: 503
    first = pipelines()
    assert not deliver(first, record(0))
    first.close(0)
    left = list(spool.rglob("*"))
    exporters = InMemorySpanExporter(), InMemorySpanExporter()
    for sequence, exporter in enumerate(exporters, 1):
        assert deliver(pipelines(exporter), record(sequence))
    got = [[span.attributes["agent_run.sequence"] for span in one.get_finished_spans()] for one in exporters]
    assert got == [[1], [2]]
    assert exporters[0].get_finished_spans()[0].context.trace_flags.sampled
    assert list(spool.rglob("*")) == left


def test_exports_are_not_traced_and_carry_no_baggage(pipelines):
    seen = []

    class Exporter(InMemorySpanExporter):
        def export(self, spans):
            seen.append((context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY), dict(baggage.get_all())))
            return SpanExportResult.SUCCESS

    token = context.attach(baggage.set_baggage("user", "ann"))
    try:
        assert deliver(pipelines(Exporter()))
    finally:
        context.detach(token)
    assert seen == [(True, {})]


def test_receipts_rejected_in_a_partial_success_are_logged_and_not_retried(collector, pipelines, caplog):
    partial = {"rejected_spans": 1, "error_message": "no task"}
    collector.body = ExportTraceServiceResponse(partial_success=partial).SerializeToString()
    pipeline = pipelines()
    assert deliver(pipeline, record(0)) and deliver(pipeline, record(1))
    assert warnings(caplog) == ["The destination rejected 1 receipts: 'no task'"]


@pytest.mark.parametrize("bypassed", [False, True])
def test_proxy_variables_are_honoured(collector, collectors, pipelines, monkeypatch, bypassed):
    proxy = collectors()
    monkeypatch.setenv("http_proxy", f"http://ann:hush@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1" if bypassed else "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert deliver(pipelines())
    [(target, headers)] = collector.requests + proxy.requests
    assert bool(collector.requests) == bypassed
    assert target == ("" if bypassed else collector.url) + "/v1/traces"
    assert ("proxy-authorization" in headers) != bypassed
