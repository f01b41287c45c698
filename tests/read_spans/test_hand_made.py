"""Spans as a small framework of one's own writes them. The span processor and `replay` must agree on them."""

import json
from contextlib import contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_deadline as od
from otel_deadline.testing import capture

from .made import SAME, Trace, different
from .otlp import MILLISECOND, replayed, rulings

FINE, LOOPED, FAILED = "unverified/nothing_expected", "bounded_stop/step_limit looped", "failed/error"
ANSWER = {"output.value": "SECRET-answer"}


def played(spans, marked_late=False):
    """The verdicts of the span processor. With `marked_late`, names are plain and attributes follow the start."""
    provider = TracerProvider()
    provider.add_span_processor(od.DeadlineSpanProcessor(InMemorySpanExporter()))
    tracer = provider.get_tracer("app")

    @contextmanager
    def opened(span):
        attributes = {key: value for key, value in span["attributes"].items() if value is not None}
        name, at_start = ("work", None) if marked_late else (span["name"], attributes)
        with tracer.start_as_current_span(name, attributes=at_start) as live:
            live.set_attributes(attributes)
            for event in span["events"]:
                live.add_event(*event)
            yield
            if span["failed"]:
                live.set_status(trace.StatusCode.ERROR)

    def play(parent):
        for span in spans:
            if span["parent"] == parent:
                with opened(span):
                    play(span["id"])

    with capture() as seen:
        play(7)
    provider.shutdown()
    assert "SECRET" not in json.dumps(seen.receipts)
    return [" ".join([f"{unit.verdict}/{unit.reason}", *unit.findings]) for unit in seen.units()]


@pytest.fixture(params=["processor", "replay"])
def judged(request, tmp_path):
    return played if request.param == "processor" else lambda spans: rulings(replayed(spans, tmp_path))


def by_name_only(spans):
    unmarked = dict.fromkeys(("gen_ai.operation.name", "gen_ai.agent.name", "gen_ai.tool.name"))
    return [span | {"name": f"{span['name']} search", "attributes": span["attributes"] | unmarked} for span in spans]


@pytest.mark.parametrize(
    ("calls", "ending", "expected"),
    [(different(9), {}, FINE), (SAME * 9, {"last": None}, LOOPED), (SAME, {"error": "KeyError"}, FAILED)],
)
def test_spans_that_only_their_names_mark(judged, calls, ending, expected):
    assert judged(by_name_only(Trace().agent(calls, **ending))) == [expected]


def as_events(index, role, part):
    call = {"id": part.get("id"), "function": {"name": part.get("name"), "arguments": part.get("arguments")}}
    found = {
        "user": {"content": part.get("content")},
        "assistant": {"tool_calls": json.dumps([call])},
        "tool": {"id": part.get("id"), "content": part.get("response")},
    }
    return {}, [(f"gen_ai.{role}.message", found[role])]


def as_numbered_prompt(index, role, part):
    found = {"role": role, "content": part.get("content") or part.get("response")}
    if role == "assistant":
        call = {"id": part["id"], "name": part["name"], "arguments": json.dumps(part["arguments"])}
        found |= {f"tool_calls.0.{key}": value for key, value in call.items()}
    elif role == "tool":
        found["tool_call_id"] = part["id"]
    return {f"gen_ai.prompt.{index}.{key}": value for key, value in found.items()}, []


@pytest.mark.parametrize("form", [as_events, as_numbered_prompt])
@pytest.mark.parametrize(("calls", "loops"), [(SAME * 9, True), (different(9), False)])
def test_a_loop_in_the_requests_alone(judged, form, calls, loops):
    spans = [span for span in Trace().agent(calls, last="length") if span["name"] != "execute_tool"]
    for span in spans[:-1]:
        for index, message in enumerate(json.loads(span["attributes"].pop("gen_ai.input.messages"))):
            attributes, events = form(index, message["role"], message["parts"][0])
            span["attributes"] |= attributes
            span["events"] += events
    assert judged(spans) == ["bounded_stop/token_limit" + " looped" * loops]


@pytest.mark.parametrize("operation", ["invoke_agent", "invoke_workflow"])
@pytest.mark.parametrize(("error", "expected"), [(None, FINE), ("KeyError", FAILED)])
def test_the_callers_status_shows_whether_it_got_over_a_failed_agent(judged, operation, error, expected):
    made = Trace()
    began = made.now
    made.agent(SAME, parent=9, error="KeyError")
    made.add(9, 7, began, operation, {}, error)
    assert judged(made.spans) == [expected, FAILED]


@pytest.mark.parametrize(("answer", "expected"), [(ANSWER, FINE), ({}, FAILED)])
def test_an_agent_that_answers_has_got_over_its_models_error(judged, answer, expected):
    spans = Trace().agent(SAME, also=answer)
    spans[-2]["failed"] = True
    assert judged(spans) == [expected]


def test_an_agent_may_answer_with_a_tools_result(judged):
    assert judged(Trace().agent(different(3), last=None, also=ANSWER)) == [FINE]


def delegating():
    made, asked = Trace(), {"input.value": "SECRET-task"}
    helper = ("ask", "", lambda tool: made.agent(SAME * 9, name="helper", parent=tool, last=None, also=asked) and "no")
    return made.agent([helper])


def test_a_sub_agent_that_stops_in_a_loop_has_looped(judged):
    assert judged(delegating()) == [FINE, LOOPED]


def test_a_sub_agent_that_is_marked_after_its_start():
    assert played(delegating(), marked_late=True) == [FINE, LOOPED]


def test_a_workflow_that_is_marked_after_its_start_keeps_its_agents():
    made = Trace()
    began = made.now
    made.agent(SAME, parent=9, last="length")
    made.add(9, 7, began, "invoke_workflow", {})
    assert played(made.spans, marked_late=True) == ["bounded_stop/token_limit"] * 2


def in_plain_turns(spans):
    """Each model call and its tool get a parent that is no agent span, and is left out as the overlay leaves it out."""
    calls = [span | {"parent": span["id"] // 1000 * 1000 + 500 + index // 2} for index, span in enumerate(spans[:-1])]
    return [*calls, spans[-1]]


def test_calls_under_a_plain_span_for_each_turn(tmp_path):
    assert rulings(replayed(in_plain_turns(Trace().agent(SAME * 9, last=None)), tmp_path)) == [LOOPED]


def test_the_turns_of_an_agent_beside_it_are_not_taken_for_its_own(tmp_path):
    own = Trace().agent(different(9))
    other = [span | {"id": span["id"] + 1000} for span in Trace().agent(different(9), last="length")]
    other = [span | {"times": [time + MILLISECOND // 2 for time in span["times"]]} for span in other]
    assert rulings(replayed(in_plain_turns(own) + in_plain_turns(other)[:-1], tmp_path)) == [FINE]
