"""`python -m docs.sample_spans` writes sample-spans.jsonl: Pydantic AI's own spans, with a scripted model."""

import json
from contextlib import suppress
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings, UsageLimits
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.read_spans.otlp import as_json, from_recording
from tests.spans.frameworks.record import Recorder


def search(query: str) -> str:
    return "No flights found." if "Atlantis" in query else f"Three pages on {query}."


def ask(query):
    return ModelResponse([ToolCallPart("search", {"query": query})], finish_reason="tool_call")


def answer(reason):
    return ModelResponse([TextPart("In short, the policy allows")], finish_reason=reason)


SCRIPTS = {
    "answer-ticket": lambda turn: ask("refunds") if turn == 0 else answer("stop"),
    "find-flight": lambda turn: ask("flights to Atlantis"),
    "write-summary": lambda turn: ask("the travel policy") if turn == 0 else answer("length"),
    "sum-invoices": lambda turn: ask("invoices") if turn == 0 else {}["total"],
}


def main():
    provider, recorder, lines = TracerProvider(), Recorder(), []
    provider.add_span_processor(recorder)
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    for number, (name, script) in enumerate(SCRIPTS.items(), 1):
        recorder.spans = {}
        model = FunctionModel(lambda messages, _, script=script: script(len(messages) // 2), model_name="scripted")
        with suppress(Exception):
            Agent(model, name=name, tools=[search]).run_sync("Go ahead.", usage_limits=UsageLimits(request_limit=8))
        spans = json.loads(json.dumps({"spans": list(recorder.spans.values())}))
        for span in spans["spans"]:
            for _, attributes in span["end"]["events"]:
                attributes.pop("exception.stacktrace", None)  # It holds this machine's paths.
        lines.append(json.dumps(as_json(from_recording(spans, number)), separators=(",", ":")) + "\n")
    Path(__file__).with_name("sample-spans.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
