"""A hand-written loop under OpenLLMetry's decorators and its OpenAI instrumentation. Content by default."""

import os
from functools import cache
from unittest.mock import patch

from openai import OpenAI
from opentelemetry.sdk.trace import SpanProcessor
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import agent, tool, workflow
from traceloop.sdk.instruments import Instruments

from .common import PROMPT, hand_written_loop


@cache
def _start():
    # Given a processor, Traceloop makes no exporter. It joins the global provider.
    Traceloop.init("app", processor=SpanProcessor(), instruments={Instruments.OPENAI}, telemetry_enabled=False)


def instrumented(provider, content):
    _start()
    return patch.dict(os.environ, {} if content else {"TRACELOOP_TRACE_CONTENT": "false"})


def play(script):
    with script.served() as address, OpenAI(**address) as client:
        search = tool(name="search")(script.search)

        @agent(name="helper")
        def helper(query):
            return hand_written_loop(client, {"search": search}, script.limit)

        @agent(name="researcher")
        def researcher(query):
            return hand_written_loop(client, {"search": search, "helper": helper}, script.limit)

        workflow(name="report")(researcher)(PROMPT)
