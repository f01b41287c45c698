"""OTLP receivers on loopback whose answers a test chooses, and receipts to send to them."""

import gzip
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

from otel_deadline._export import Record
from otel_deadline.contract.vocabulary import HEARTBEAT

PATIENCE = 60
_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def record(sequence=0, **attributes):
    identity = {"operation.id": "a" * 32, "execution.id": "b" * 16, "sequence": sequence}
    return Record("progress", 1_800_000_000_000_000_000 + sequence, 7, sequence + 1, 0, None, identity | attributes)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def warnings(caplog):
    """The SDK logs on threads of its own, and waits for them only briefly."""
    until(lambda: all(thread.name != "otel-deadline-report" for thread in threading.enumerate()))
    return [entry.getMessage() for entry in caplog.records if entry.levelno >= logging.WARNING]


def _values(attributes):
    return {
        pair.key.removeprefix("agent_run."): getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes
    }


def receipts_in(request):
    return [
        _values(span.attributes) | {"span": span, "scope": scope.scope.name, "resource": resource}
        for group in request.resource_spans
        for resource in [_values(group.resource.attributes)]
        for scope in group.scope_spans
        for span in scope.spans
    ]


class Collector:
    """`answer` maps a batch's receipts to an HTTP status. With `listening=False` it holds its port and refuses."""

    def __init__(self, *, protocol="http", listening=True, tls=None, port=0):
        self.receipts = []
        self.heartbeats = []
        self.requests = []
        self.answer = lambda receipts: 200
        self.body = b""
        self.headers = {}
        """Of every answer. Over gRPC they are its trailers."""
        self._grpc = self._serving = None
        if protocol == "grpc":
            self._grpc = grpc.server(ThreadPoolExecutor(2))
            add_TraceServiceServicer_to_server(self, self._grpc)
            address = f"127.0.0.1:{port}"
            self.port = self._grpc.add_secure_port(address, tls) if tls else self._grpc.add_insecure_port(address)
            self._grpc.start()
        else:
            self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
            self._http.collector = self
            self._http.handle_error = lambda *_: None
            self._http.server_bind()
            self.port = self._http.server_port
            if tls:
                self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
            if listening:
                self.listen()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def sequences(self):
        return sorted(receipt["sequence"] for receipt in self.receipts)

    @property
    def events(self):
        return [receipt["span"].name.removeprefix("agent_run.") for receipt in self.receipts]

    def listen(self):
        self._http.server_activate()
        self._serving = threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True)
        self._serving.start()

    def stop(self):
        if self._grpc:
            self._grpc.stop(0)
            return
        if self._serving:
            self._http.shutdown()
        self._http.server_close()

    def take(self, request, path, headers):
        spans = receipts_in(request)
        receipts = [each for each in spans if each["span"].name != HEARTBEAT]
        self.requests.append((path, {name.lower(): value for name, value in headers}))
        status = self.answer(receipts)
        if status == 200:
            self.heartbeats += [each for each in spans if each["span"].name == HEARTBEAT]
            self.receipts += receipts
        return status

    def Export(self, request, context):
        status = self.take(request, "grpc", context.invocation_metadata())
        if status != 200:
            context.set_trailing_metadata(tuple(self.headers.items()))
            context.abort(_GRPC_CODES[status], "")
        return otlp.ExportTraceServiceResponse()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        collector = self.server.collector
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        request = otlp.ExportTraceServiceRequest.FromString(body)
        self.send_response(collector.take(request, self.path, self.headers.items()))
        self.send_header("content-length", str(len(collector.body)))
        self.send_header("location", "/login")
        for header in collector.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(collector.body)

    def log_message(self, *_):
        pass
