"""A flush harms neither the tracer provider nor its other processors."""

import logging
import threading

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline import processor as processor_module
from tests.export.helpers import PATIENCE, until


class LockingProvider(TracerProvider):
    """Holds one lock for everything, as Logfire's does. Where that would deadlock, this notes it and goes on."""

    lock = threading.Lock()
    deadlocked = False

    @property
    def resource(self):
        if self.lock.acquire(timeout=5):
            self.lock.release()
        else:
            self.deadlocked = True
        return super().resource

    def force_flush(self, timeout_millis=30_000):
        with self.lock:
            return super().force_flush(timeout_millis)

    def shutdown(self):
        with self.lock:
            super().shutdown()


@pytest.mark.parametrize("status", [200, 503])
def test_a_provider_may_hold_its_lock_while_it_flushes(collector, monkeypatch, status):
    collector.answer = lambda _: status
    provider = LockingProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
    handler, logged = logging.Handler(), []
    handler.emit = lambda _: logged.append(provider.resource)
    monkeypatch.setattr(logging.getLogger("otel_deadline"), "handlers", [handler])
    provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))
    with od.run("export", expect=None):
        pass
    provider.force_flush()
    provider.shutdown()
    until(lambda: logged or status == 200)
    assert not provider.deadlocked
    assert [receipt["resource"] for receipt in collector.receipts] == [{"service.name": "shop"}] * 2 * (status == 200)


class Later(SpanProcessor):
    flushed = False

    def force_flush(self, timeout_millis=30_000):
        self.flushed = True
        return True


@pytest.mark.parametrize("hangs", [False, True])
def test_an_outage_does_not_keep_later_processors_from_being_flushed(hangs):
    release = threading.Event()

    class Broken(InMemorySpanExporter):
        def export(self, spans):
            release.wait(PATIENCE if hangs else 0)
            raise ConnectionError

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(ours := od.DeadlineSpanProcessor(Broken(), tracer_provider=provider))
    provider.add_span_processor(later := Later())
    with od.run("export", expect=None):
        pass
    assert provider.force_flush(8000) is processor_module._PROVIDER_STOPS_AT_FALSE
    assert later.flushed
    release.set()
    assert ours.force_flush() is False
    provider.shutdown()
