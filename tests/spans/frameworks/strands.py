"""Strands, with its own spans. Content by default, in span events."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.telemetry import tracer

from .common import MODEL, PROMPT


@contextmanager
def instrumented(provider, content):
    # Strands reads the variable once, when it makes its tracer. An empty list of exceptions redacts everything.
    redact = {} if content else {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_unredacted_attributes="}
    with patch.dict(os.environ, redact), patch.object(tracer, "_tracer_instance", None):
        yield


def play(script):
    script.delegation = ("helper", {"input": "SECRET-task"})
    with script.served() as address:

        def agent(name, *tools):
            model = OpenAIModel(client_args=address, model_id=MODEL)
            return Agent(name=name, model=model, tools=[tool(script.search), *tools], callback_handler=None)

        helpers = [agent("helper").as_tool()] if script.delegates else []
        agent("researcher", *helpers)(PROMPT, limits={"turns": script.limit})
