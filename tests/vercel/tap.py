"""Stands before the stage, and keeps what passes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._chunks() if self.headers["Transfer-Encoding"] else self._sized()
        self.server.headers.append(self.headers)
        if self.server.refusals:
            status = self.server.refusals.pop(0)
        else:
            self.server.bodies.append(body)
            status = self.server.stage.post(body).status
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _sized(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _chunks(self):
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


class Tap(ThreadingHTTPServer):
    def __init__(self, stage):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.stage, self.url = stage, f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.headers, self.refusals = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def receipts(self, operation, event):
        """Each as its attributes without the prefix, and `span`."""
        found = {}
        for body in self.bodies:
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in (span for scope in resource.scope_spans for span in scope.spans):
                    facts = {
                        pair.key.removeprefix("agent_run."): getattr(pair.value, pair.value.WhichOneof("value"))
                        for pair in span.attributes
                    }
                    if (facts.get("operation.id"), span.name) == (operation, f"agent_run.{event}"):
                        found[span.span_id] = facts | {"span": span}
        return list(found.values())
