"""`python -m tests.spans.frameworks.watch DRIVER FILE` plays every scenario with nothing but the span processor.

FILE gets `{"content" | "bare" | "in_run": {scenario: {"units": [...], "receipts": [...], ...}}}`. `blocked` has the
units after a long silence in the blocked tool, and `reasons` the run's reason before each reply. In the
mode `in_run` the spans have content, and the agent runs inside the application's own run.
"""

import importlib
import json
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline.testing import capture

from . import stay_offline
from .script import SCENARIOS, Script


def summary(seen, after=0):
    fields = ("task", "handoff_id", "verdict", "reason")
    return [
        {"findings": list(unit.findings), "why": unit.explain(), **{name: getattr(unit, name) for name in fields}}
        for unit in seen.units(after=after)
    ]


def play(driver, scenario, in_run, exported):
    blocked, reasons = [], []
    exported.clear()
    with capture() as seen:
        script = Script(
            scenario,
            while_blocked=lambda: blocked.extend(summary(seen, after=700)),
            each_turn=lambda: reasons.extend(unit.reason for unit in seen.units()[:1]),
        )
        with suppress(Exception), od.run("job", expect=None) if in_run else nullcontext():
            driver.play(script)
        with_room = [span for span in exported.get_finished_spans() if not span.dropped_attributes]
        stamps = [span.attributes.get("agent_run.operation.id") for span in with_room]
        seen_meanwhile = {"blocked": blocked, "reasons": reasons}
        return {"units": summary(seen), **seen_meanwhile, "receipts": seen.receipts, "stamps": stamps}


def main(name, file):
    stay_offline()
    provider, exported, plays = TracerProvider(), InMemorySpanExporter(), {}
    provider.add_span_processor(SimpleSpanProcessor(exported))
    provider.add_span_processor(od.DeadlineSpanProcessor(InMemorySpanExporter()))
    trace.set_tracer_provider(provider)
    driver = importlib.import_module(f"{__package__}.{name}")
    for mode in ("content", "bare", "in_run"):
        with driver.instrumented(provider, mode != "bare"):
            plays[mode] = {scenario: play(driver, scenario, mode == "in_run", exported) for scenario in SCENARIOS}
    Path(file).write_text(json.dumps(plays))


if __name__ == "__main__":
    main(*sys.argv[1:])
