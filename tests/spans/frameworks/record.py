"""`python -m tests.spans.frameworks.record DRIVER FILE` plays every scenario, with content and without.

FILE gets `{"content" | "bare": {scenario: {"raised": class, "spans": [...]}}}`. The spans are in the order of their
start. Each has what a processor saw at its `start`, at its `end`, and `blocked` if it was open while the tool blocked.
"""

import importlib
import json
import sys
import traceback
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from . import stay_offline
from .script import SCENARIOS, Script


def snapshot(span):
    return {
        "name": span.name,
        "scope": span.instrumentation_scope.name,
        "attributes": dict(span.attributes),
        "events": [[event.name, dict(event.attributes)] for event in span.events],
        "failed": span.status.status_code is trace.StatusCode.ERROR,
        "status": span.status.description or "",
    }


class Recorder(SpanProcessor):
    def __init__(self):
        self.spans, self.open = {}, {}

    def on_start(self, span, parent_context=None):
        key = span.context.span_id
        self.open[key] = span
        self.spans[key] = {"id": key, "parent": span.parent and span.parent.span_id, "start": snapshot(span)}

    def on_end(self, span):
        if self.open.pop(span.context.span_id, None):
            self.spans[span.context.span_id]["end"] = snapshot(span)
            self.spans[span.context.span_id]["times"] = span.start_time, span.end_time

    def note_open_spans(self):
        for key, span in list(self.open.items()):
            self.spans[key]["blocked"] = snapshot(span)

    def play(self, driver, scenario):
        self.spans, self.open, raised = {}, {}, None
        try:
            driver.play(Script(scenario, while_blocked=self.note_open_spans))
        except Exception as error:
            traceback.print_exc(limit=-3)
            raised = type(error).__name__
        return {"raised": raised, "spans": list(self.spans.values())}


def main(name, file):
    stay_offline()
    provider, recorder, plays = TracerProvider(), Recorder(), {}
    provider.add_span_processor(recorder)
    trace.set_tracer_provider(provider)
    driver = importlib.import_module(f"{__package__}.{name}")
    for mode in ("content", "bare"):
        with driver.instrumented(provider, mode == "content"):
            plays[mode] = {scenario: recorder.play(driver, scenario) for scenario in SCENARIOS}
    Path(file).write_text(json.dumps(plays))


if __name__ == "__main__":
    main(*sys.argv[1:])
