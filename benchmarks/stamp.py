"""What the processor adds to a span, inside a run and outside any.

`BaggageSpanProcessor` copies five ready strings, one call each. We also work out the budget that is left.
"""

from collections.abc import Callable, Iterator

from opentelemetry import baggage, context
from opentelemetry.processor.baggage import ALLOW_ALL_BAGGAGE_KEYS, BaggageSpanProcessor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

import otel_deadline as od
from benchmarks import Row
from benchmarks._cpu import microseconds

_REQUEST = {
    "http.request.method": "GET",
    "http.route": "/orders/{id}",
    "url.scheme": "https",
    "url.path": "/orders/7",
    "server.address": "shop.example",
    "server.port": 443,
    "client.address": "192.0.2.1",
    "client.port": 50_000,
    "network.protocol.version": "1.1",
    "user_agent.original": "curl/8.5.0",
}
_QUERY = {
    "db.system.name": "postgresql",
    "db.namespace": "shop",
    "db.query.text": "SELECT * FROM orders WHERE id = $1",
    "server.address": "db.example",
    "server.port": 5432,
    "network.transport": "tcp",
}


def _spans(provider: TracerProvider) -> Callable[[int], None]:
    start = provider.get_tracer("benchmark").start_span

    def work(times: int) -> None:
        for _ in range(times):
            start("chat").end()

    return work


def _queries(provider: TracerProvider) -> Callable[[int], None]:
    """The spans of a database's instrumentation, inside the span of a web server's."""
    server = provider.get_tracer("opentelemetry.instrumentation.fastapi")
    client = provider.get_tracer("opentelemetry.instrumentation.asyncpg")

    def work(times: int) -> None:
        with server.start_as_current_span("GET /orders/{id}", kind=SpanKind.SERVER, attributes=_REQUEST):
            for _ in range(times):
                with client.start_as_current_span("SELECT", kind=SpanKind.CLIENT, attributes=_QUERY):
                    pass

    return work


def _with(processor: SpanProcessor) -> TracerProvider:
    provider = TracerProvider()
    provider.add_span_processor(processor)
    return provider


def measure() -> Iterator[Row]:
    ours = _with(od.DeadlineSpanProcessor(InMemorySpanExporter()))
    bare, peer = _spans(TracerProvider()), _spans(_with(BaggageSpanProcessor(ALLOW_ALL_BAGGAGE_KEYS)))

    with od.run("export", timeout=3600, expect=None), od.run("draft", expect=None) as run:
        run.progress("outline")
        stamp = ours.get_tracer("benchmark").start_span("chat").attributes  # type: ignore[attr-defined]
        assert len(stamp) == 5
        same = context.get_current()
        for name, value in stamp.items():
            same = baggage.set_baggage(name, str(value), same)
        token = context.attach(same)
        base, stamped, copied = microseconds(bare, _spans(ours), peer, times=200, rounds=150)
        context.detach(token)
    yield Row("Stamping a span in a run", stamped - base, "µs", "BaggageSpanProcessor, five attributes", copied - base)

    base, outside, idle = microseconds(bare, _spans(ours), _spans(_with(SpanProcessor())), times=200, rounds=150)
    yield Row("A span outside any run", outside, "µs", "the bare SDK", base)
    yield Row("A span outside any run", outside, "µs", "the SDK with a processor that does nothing", idle)

    base, outside = microseconds(_queries(TracerProvider()), _queries(ours), times=200, rounds=150)
    yield Row("A database query's span in a web request, outside any run", outside, "µs", "the bare SDK", base)
    ours.shutdown()
