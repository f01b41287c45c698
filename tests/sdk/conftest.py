import asyncio
import functools
import inspect
import logging
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline._guard import warn_once
from otel_deadline.processor import Stamper
from otel_deadline.testing import capture


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """An `async def` test gets an event loop of its own."""
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))
    return (yield)


@pytest.fixture(autouse=True)
def _leaves_nothing_behind(caplog):
    warn_once.cache_clear()
    yield
    assert od.current() is None
    errors = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert [record.getMessage() for record in errors if record.name.startswith(("opentelemetry.c", "asyncio"))] == []


class Traces:
    def __init__(self, **options):
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self._exporter = InMemorySpanExporter()
        self.provider.add_span_processor(Stamper())
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self.provider.get_tracer("application")

    def __getitem__(self, name):
        (span,) = [span for span in self._exporter.get_finished_spans() if span.name == name]
        return span

    def stamp(self, context=None):
        """What a span that starts here is stamped with."""
        span = self.tracer.start_span("probe", context)
        return {name.removeprefix("agent_run."): value for name, value in span.attributes.items()}


@pytest.fixture
def traces():
    return Traces()


@pytest.fixture
def seen(traces):
    with capture(tracer_provider=traces.provider) as captured:
        yield captured


class _Site(BaseHTTPRequestHandler):
    def do_GET(self):
        page, _, rest = self.path[1:].partition("/")
        if page == "hang":
            self.server.closing.wait()
            return
        allowed = 200 if "Authorization" in self.headers else 401
        statuses = {"absent": 404, "to": 302, "private": allowed}
        self.send_response_only(int(rest) if page == "status" else statuses.get(page, 200))
        self.send_header("Location", f"/{rest}")
        self.send_header("Content-Length", "1000000" if page in ("torn", "drip") else "6")
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(b"report")
            while page == "drip" and not self.server.closing.wait(0.005):
                self.wfile.write(b".")


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Site) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.closing.set()
        server.shutdown()
