"""The shipped Collector config merged into a user's, and a stand-in for whatever it exports to."""

import gzip
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.servers import ROOT, Collector, free_port
from tests.servers.http import post_traces

SHIPPED = ROOT / "collector-config"
USERS = Path(__file__).with_name("users-collector.yaml")


def load(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def users_processors(*names):
    """A config that swaps the processors of the user's trace pipeline."""
    return {"service": {"pipelines": {"traces": {"processors": names}}}}


class MergedCollector(Collector):
    """Agents send to `url` or `grpc`, the stage exports to `return_url`, and Prometheus scrapes `metrics_address`."""

    def __init__(self, *overrides, backend_url, stage_url=None, users=USERS, env=None, arguments=()):
        http, self.grpc, returned, self.metrics_address = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.url, self.return_url = f"http://{http}", f"http://{returned}"
        variables = {
            "HTTP_ADDRESS": http,
            "GRPC_ADDRESS": self.grpc,
            "BACKEND_URL": backend_url,
            "OTEL_DEADLINE_QUEUE_DIRECTORY": "queue",
            "OTEL_DEADLINE_RETURN_ADDRESS": returned,
            "OTEL_DEADLINE_METRICS_ADDRESS": self.metrics_address,
            "OTEL_DEADLINE_TRACE_BACKEND_URL": backend_url,
        }
        super().__init__(
            SHIPPED / "otel-deadline.yaml", users, *overrides, env=variables | (env or {}), arguments=arguments
        )
        self.feed(stage_url or f"http://127.0.0.1:{free_port()}")

    def feed(self, stage_url):
        self.env["OTEL_DEADLINE_STAGE_URL"] = stage_url

    def send(self, *spans, to=None):
        """Send spans in one request, and return the HTTP status."""
        return post_traces(to or self.url, {"resourceSpans": [{"scopeSpans": spans}]}).status


def span(name, scope="app", *, trace=None, parent="", attributes=None):
    kinds = {bool: "boolValue", str: "stringValue"}
    one = {
        "traceId": trace or os.urandom(16).hex(),
        "spanId": os.urandom(8).hex(),
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": time.time_ns(),
        "endTimeUnixNano": time.time_ns(),
        "attributes": [{"key": key, "value": {kinds[type(value)]: value}} for key, value in (attributes or {}).items()],
    }
    return {"scope": {"name": scope}, "spans": [one]}


class Sink(ThreadingHTTPServer):
    """An OTLP/HTTP endpoint that answers with `status`, and keeps all headers and the spans that it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _SinkHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status = 200
        self.spans = []
        self.headers = []

    def names(self):
        return sorted(span.name for span in self.spans)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _SinkHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        sink, status = self.server, self.server.status
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        sink.headers.append(self.headers)
        if status == 200 and not self.path.endswith("/v1/metrics"):
            resources = ExportTraceServiceRequest.FromString(body).resource_spans
            sink.spans.extend(
                [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
            )
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
