"""An agent hands over to one that says "done" and has written nothing. The models are scripts, so it needs no key.

Start `otel-deadline serve`. `python openai_agent.py` ends `false_complete` / `check_failed`.
"""

import tempfile
from pathlib import Path

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import otel_deadline as od
from otel_deadline import checks
from otel_deadline.adapters.openai_agents import OpenAIAgentsInstrumentor

set_tracing_disabled(True)  # The SDK would send its own traces to OpenAI.
OpenAIAgentsInstrumentor().instrument()

writer = Agent("writer", model=ScriptedModel([[assistant_message("Done! The report is saved.")]]))
triage = Agent(
    "triage", handoffs=[writer], model=ScriptedModel([[function_call("transfer_to_writer", {}, call_id="1")]])
)

with tempfile.TemporaryDirectory() as folder, od.run("report", timeout=120, estimate=30, expect="report-file") as run:
    print(Runner.run_sync(triage, "Write the quarterly report").final_output)
    print("Delivered:", run.verify(checks.file(Path(folder, "report.md")), source="destination"))
