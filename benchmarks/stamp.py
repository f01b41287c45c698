"""What the processor adds to a span, inside a run and outside any.

`BaggageSpanProcessor` copies five ready strings, one call each. We also work out the budget that is left.
"""

from collections.abc import Callable, Iterator

from opentelemetry import baggage, context
from opentelemetry.processor.baggage import ALLOW_ALL_BAGGAGE_KEYS, BaggageSpanProcessor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from benchmarks import Row
from benchmarks._cpu import microseconds


def _spans(provider: TracerProvider) -> Callable[[int], None]:
    start = provider.get_tracer("benchmark").start_span

    def work(times: int) -> None:
        for _ in range(times):
            start("chat").end()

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
    ours.shutdown()
