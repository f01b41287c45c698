"""What a worker imports: the app, set up as the docs say, with the usual instrumentation beside ours."""

from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor as Usual
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline.adapters.celery import CeleryInstrumentor
from tests.celery_tasks.tasks import app

__all__ = ["app"]

provider = TracerProvider()
provider.add_span_processor(od.DeadlineSpanProcessor())
trace.set_tracer_provider(provider)
CeleryInstrumentor().instrument()
Usual().instrument()
