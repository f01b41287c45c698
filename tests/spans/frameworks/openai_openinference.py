"""A hand-written loop under OpenInference's instrumentation of the OpenAI client."""

from openinference.instrumentation.openai import OpenAIInstrumentor

from .common import openinference
from .common import play_on_the_client as play  # noqa: F401


def instrumented(provider, content):
    return openinference(OpenAIInstrumentor(), provider, content)
