import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.servers import Stage


@pytest.fixture(scope="package")
def stage():
    with Stage("--lateness", "0") as stage:
        yield stage


class _Vendor(BaseHTTPRequestHandler):
    def do_GET(self):
        """Logfire asks whose token it has."""
        self._reply(json.dumps({"project_name": "support", "project_url": self.server.url}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/v1/traces"):
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for scope in resource.scope_spans:
                    for span in scope.spans:
                        self.server.spans[span.name] = {one.key: one.value.string_value for one in span.attributes}
        self._reply(b"")

    def _reply(self, body):
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def vendor():
    """A stand-in for a vendor's service. `spans` has the text attributes of each span that it got, by name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Vendor) as server:
        server.url, server.spans = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
