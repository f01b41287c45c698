"""A hand-written loop under OpenTelemetry's own instrumentation of the OpenAI client. No content by default."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

from .common import installed
from .common import play_on_the_client as play  # noqa: F401

CAPTURE = {
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}


@contextmanager
def instrumented(provider, content):
    with patch.dict(os.environ, CAPTURE if content else {}), installed(OpenAIInstrumentor(), provider):
        yield
