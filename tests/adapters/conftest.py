import json
import threading
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline import _guard, testing
from otel_deadline._runtime import backend as _backend
from otel_deadline.adapters import Route
from tests.servers import Stage

from .drivers import FRAMEWORKS, driver


def route(approval):
    return Route(owner="finance", until=timedelta(hours=4))


def stops(seen):
    """Each stop's cause, condition, step count and limit."""
    names = "stop.cause", "stop.condition", "steps.count", "steps.limit"
    return [tuple(map(receipt.get, names)) for receipt in seen.receipts if receipt["event"] == "stopped"]


@pytest.fixture(scope="package")
def stage():
    with Stage("--lateness", "0") as stage:
        yield stage


@pytest.fixture
def api():
    """A stand-in for a model's HTTP API. It gives its `reply` to every request or, with none, never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            if server.reply is None:
                over.wait()
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(server.reply).encode())

    over = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests, server.reply = f"http://127.0.0.1:{server.server_port}", [], None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        over.set()
        server.shutdown()


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def spans():
    return InMemorySpanExporter()


@pytest.fixture
def provider(spans):
    # OpenInference adds attributes for each message. Past the default limit they evict the oldest, which is the stamp,
    # and whether a looping agent gets that far depends on how soon the stage sweeps.
    provider = TracerProvider(shutdown_on_exit=False, span_limits=SpanLimits(max_span_attributes=10_000))
    provider.add_span_processor(SimpleSpanProcessor(spans))
    yield provider
    provider.shutdown()


@pytest.fixture
def install(provider):
    """Install a framework's adapter beside its usual instrumentation, and return its driver."""

    def install(framework, **options):
        kind = driver(framework)
        if not kind.instrumentor().is_instrumented_by_opentelemetry:
            stack.callback(kind.usual(provider))
            stack.callback(kind.instrumentor().uninstrument)
        kind.instrumentor().instrument(tracer_provider=provider, **options)
        return kind

    with ExitStack() as stack:
        yield install


@pytest.fixture
def processor(provider):
    """One that sends nothing, so that an instrumentor installs none of its own."""
    provider.add_span_processor(od.DeadlineSpanProcessor(InMemorySpanExporter(), tracer_provider=provider))


@pytest.fixture
def spans_unread(monkeypatch):
    """Ask for it before `seen`, so that an agent with no adapter makes no run."""
    monkeypatch.setenv("OTEL_DEADLINE_READ_SPANS", "false")


@pytest.fixture
def seen(processor):
    """The receipts and the judge's verdicts, under a fake clock."""
    with testing.capture() as seen:
        yield seen


@pytest.fixture(autouse=True)
def _no_processor_from_another_test(monkeypatch):
    monkeypatch.setattr(_backend, "installed", [])


@pytest.fixture(autouse=True)
def warnings(caplog):
    """The adapters contain their own faults, so a test would pass over one. A test adds those that it expects."""
    _guard.warn_once.cache_clear()
    expected = []
    yield expected
    ours = [one for one in caplog.get_records("call") if one.name in ("otel_deadline", "opentelemetry.context")]
    assert [one.getMessage().splitlines()[0] for one in ours if one.levelname in ("WARNING", "ERROR")] == expected
