"""How the transports read a destination's answer."""

import threading
import time
from email.utils import formatdate

import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_deadline._export import destination
from otel_deadline._export.transport import Failure
from tests.export.helpers import PATIENCE, record, warnings


@pytest.fixture
def export(monkeypatch):
    def export(collector, protocol="http/protobuf"):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        transport = destination.choose(None).connect()
        try:
            return transport.export({"service.name": "shop"}, [record()])
        finally:
            transport.close()

    return export


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("a date", 600), ("soon", 0), ("-1", 0)])
def test_retry_after(collectors, export, header, seconds):
    collector = collectors()
    collector.answer = lambda _: 429
    collector.headers["retry-after"] = formatdate(time.time() + 600, usegmt=True) if header == "a date" else header
    assert export(collector) == Failure("HTTP 429", False, pytest.approx(seconds, rel=0.1))


@pytest.mark.parametrize("trailer", ["grpc-status-details-bin", "google.rpc.retryinfo-bin", None])
def test_retry_info_makes_resource_exhausted_a_pause_and_not_a_refusal(collectors, export, trailer):
    collector = collectors(protocol="grpc")
    collector.answer = lambda _: 429
    info, status = RetryInfo(retry_delay={"seconds": 7, "nanos": 500_000_000}), Status(code=8)
    status.details.add().Pack(info)
    if trailer:
        collector.headers[trailer] = (status if "status" in trailer else info).SerializeToString()
    assert export(collector, "grpc") == Failure("RESOURCE_EXHAUSTED", not trailer, 7.5 if trailer else 0)


LOOKS_LIKE_MARKUP = ExportTraceServiceResponse(partial_success={"error_message": "x" * 58}).SerializeToString()


@pytest.mark.parametrize(
    ("kind", "body", "delivered"),
    [
        ("text/html; charset=utf-8", b"Please sign in", False),
        ("text/plain", b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Sign in</title>", False),
        ("application/json", b'{"partialSuccess":{}}', True),
        ("text/plain", b"OK", True),
        ("application/x-protobuf", LOOKS_LIKE_MARKUP, True),
    ],
)
def test_a_web_page_is_no_delivery(collectors, export, kind, body, delivered):
    collector = collectors()
    collector.headers["content-type"], collector.body = kind, body
    assert (export(collector) is None) == delivered


@pytest.mark.parametrize(("protocol", "signal"), [("http/protobuf", ""), ("grpc", "TRACES_")])
def test_the_standard_timeout_ends_a_request(collectors, export, monkeypatch, protocol, signal):
    collector, release = collectors(protocol=protocol), threading.Event()
    collector.answer = lambda _: (release.wait(min(5, PATIENCE)), 200)[1]
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal}TIMEOUT", "0.2")
    failure = export(collector, protocol)
    release.set()
    assert failure.cause in ("ReadTimeout", "DEADLINE_EXCEEDED")


@pytest.mark.parametrize(("text", "seconds"), [("30", 30), ("2500", 2.5), ("5s", 10), ("0", 10), ("nan", 10)])
def test_the_timeouts_unit_and_bad_values(monkeypatch, caplog, text, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", text)
    assert (destination._timeout(), len(warnings(caplog))) == (seconds, seconds == 10)
