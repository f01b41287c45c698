"""`python -m tests.frameworks.observe DRIVER FILE WAY...` plays every scenario in each way, on the fake clock.

It runs in the framework's own environment, which has no pytest. FILE gets what was seen, as `{way: {scenario: play}}`.

| Way | What watches |
|---|---|
| `line` | `DeadlineSpanProcessor()`, on the framework's usual spans |
| `adapter` | The adapter, with no other instrumentation |
| `beside`, `beside_later` | The adapter, installed before or after the usual instrumentation |
| Any other | The adapter, on the function of that name in `variants/DRIVER.py` |
"""

import importlib
import json
import sys
import traceback
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otel_deadline as od
from otel_deadline._runtime.base_run import open_runs
from otel_deadline.instrumentation import DeadlineInstrumentor
from otel_deadline.integration import StepCall
from otel_deadline.testing import capture
from tests.spans.frameworks import stay_offline
from tests.spans.frameworks.common import installed
from tests.spans.frameworks.script import ANSWER, SCENARIOS, Script

from .expected import FRAMEWORKS

# Two calls in turn, which no framework's own guard against repeats notices.
SCENARIOS["cycle"] = [*SCENARIOS["healthy"][:2] * 6, ANSWER]
SCENARIOS["made_up_tools"] = [*((f"SECRET_{word}", {}) for word in "abcdefghi"), ANSWER]


def describe(units):
    """The runs come first, and then the handoffs."""
    return [
        {
            "task": unit.task,
            "handoff": unit.handoff_id is not None,
            "verdict": f"{unit.verdict}/{unit.reason}",
            "findings": unit.findings,
            "stop": unit.ending and dict(unit.ending.facts),
            "calls": [call.name for call in unit.calls],
        }
        for unit in sorted(units, key=lambda unit: unit.handoff_id is not None)
    ]


def observe(play, scenario, *, limit=None, around=nullcontext):
    seen, runs = {"turns": [], "blocked": [], "raised": None}, set()
    counting = patch.object(StepCall, "streamed", autospec=True, side_effect=StepCall.streamed)
    with capture() as captured, counting as streamed:

        def each_turn():
            captured.advance(1)
            runs.update(run for run in open_runs.values() if not run._closed)
            seen["turns"].append(describe(captured.units()))

        def while_blocked():
            captured.advance(1000)
            seen["blocked"] = describe(captured.units())

        script = Script(scenario, each_turn=each_turn, while_blocked=while_blocked)
        script.limit = limit or script.limit
        try:
            with around():
                play(script)
        except Exception as error:
            traceback.print_exc(limit=-4)
            seen["raised"] = type(error).__name__
        seen["tokens"] = [sum(run._input_tokens for run in runs), sum(run._output_tokens for run in runs)]
        seen["streamed"] = streamed.call_count
        return seen | {"end": describe(captured.units()), "receipts": captured.receipts}


def own_run():
    return od.run("job", expect=None)


def observe_all(play, around):
    plays = {scenario: observe(play, scenario, around=around) for scenario in SCENARIOS}
    plays["long_limit"] = observe(play, "cycle", limit=10, around=around)
    return plays | {"joined": observe(play, "healthy", around=own_run)}


def main(name, file, *ways):
    stay_offline()
    provider, seen = TracerProvider(), {}
    provider.add_span_processor(od.DeadlineSpanProcessor())
    trace.set_tracer_provider(provider)
    driver = importlib.import_module(f"tests.spans.frameworks.{name}")
    around = own_run if FRAMEWORKS[name].needs_run else nullcontext
    for way in ways:
        adapter = installed(DeadlineInstrumentor(), provider)
        usual = driver.instrumented(provider, FRAMEWORKS[name].has_content)
        layers = {"line": [usual], "adapter": [adapter], "beside": [adapter, usual], "beside_later": [usual, adapter]}
        with ExitStack() as stack:
            for layer in layers.get(way, [adapter]):
                stack.enter_context(layer)
            play = driver.play
            if way not in layers:
                play = getattr(importlib.import_module(f"{__package__}.variants.{name}"), way)
            seen[way] = {"healthy": observe(play, "healthy")} if hasattr(play, "once") else observe_all(play, around)
            if way == "adapter":
                DeadlineInstrumentor().instrument(stop_loops=True)
                seen[way]["stop_loops"] = observe(play, "cycle")
                DeadlineInstrumentor().instrument(enforce=True, timeout=100)
                seen[way]["enforced"] = observe(play, "blocked")
    Path(file).write_text(json.dumps(seen, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
