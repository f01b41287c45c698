import os

import pytest

from otel_deadline.adapters.celery import CeleryInstrumentor
from tests.servers import free_port


@pytest.fixture(autouse=True)
def _instrumented(_private_spool, monkeypatch):
    if "OTEL_DEADLINE_ENDPOINT" not in os.environ:  # It adds a processor, which must not use the default port.
        monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    CeleryInstrumentor().instrument()
    yield
    if CeleryInstrumentor().is_instrumented_by_opentelemetry:
        CeleryInstrumentor().uninstrument()
