"""Verdict spans through a real Collector, whose tail sampler keeps nothing of these runs, into a real Jaeger."""

import re
from types import SimpleNamespace

import pytest

from tests.servers import Jaeger, until

from .parts import SHIPPED, MergedCollector, load, users_processors
from .path import EXPECTED, run_agents, stage_behind

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", params=[True, False], ids=["all sampled out", "none sampled out"])
def world(request):
    with Jaeger() as jaeger:
        collector = MergedCollector(*([] if request.param else [users_processors()]), backend_url=jaeger.otlp)
        with stage_behind(collector) as stage:
            messages, worked = run_agents(collector, sampled=1)
            yield SimpleNamespace(
                sampled_out=request.param,
                jaeger=jaeger,
                stage=stage,
                operations={job: message["operation"] for job, message in messages.items()},
                senders={job: trace_id(message) for job, message in messages.items()},
                workers={message["job"]: trace_id(message) for message in worked},
            )


def trace_id(message):
    return message["headers"]["traceparent"].split("-")[1]


def tags(span):
    return {tag["key"]: tag["value"] for tag in span["tags"]}


def verdict_span(world, task, verdict):
    wanted = {"agent_run.verdict": verdict, "agent_run.task": task}
    [trace] = until(lambda: world.jaeger.search(wanted))
    return trace, next(span for span in trace["spans"] if wanted.items() <= tags(span).items())


def test_a_search_by_verdict_finds_the_run(world):
    def found():
        return {trace["traceID"] for trace in world.jaeger.search({"agent_run.verdict": "orphaned"})}

    until(lambda: world.senders["unclaimed"] in found())
    _, span = verdict_span(world, "unclaimed", "orphaned")
    assert span["traceID"] == world.senders["unclaimed"]
    assert tags(span)["agent_run.operation.id"] == world.operations["unclaimed"]
    assert tags(span)["agent_run.reason"] == "never_accepted"


def test_a_search_by_finding_finds_the_run(world):
    [trace] = until(lambda: world.jaeger.search({"agent_run.finding.unreconciled_effect": "true"}))
    assert trace["traceID"] == world.workers["killed"]


def test_a_search_by_operation_finds_both_sides_of_the_handoff(world):
    def found(job):
        return {trace["traceID"] for trace in world.jaeger.search({"agent_run.operation.id": world.operations[job]})}

    until(lambda: all(found(job) == {world.senders[job], world.workers[job]} for job in world.workers))


def test_a_killed_run_is_visible_though_its_span_never_ended(world):
    trace, span = verdict_span(world, "killed", "stalled")
    assert trace["traceID"] == world.workers["killed"]
    assert world.senders["killed"] in {reference["traceID"] for reference in span["references"]}
    assert not any("agent_run.stop.cause" in tags(one) for one in trace["spans"])
    assert ({tags(one)["otel.scope.name"] for one in trace["spans"]} == {"otel_deadline.stage"}) == world.sampled_out


def test_only_bad_verdicts_are_errors(world):
    errors = {job for job, verdict in EXPECTED.items() if tags(verdict_span(world, job, verdict)[1]).get("error")}
    assert errors == EXPECTED.keys() - {"delivered"}


def test_the_pulse_stays_out_of_jaeger(world):
    verdict_span(world, "unclaimed", "orphaned")  # seconds after the first pulse
    assert "agent_run.pulse" not in {
        span["operationName"] for trace in world.jaeger.search() for span in trace["spans"]
    }


def test_the_link_pattern_leads_to_the_operations_page(world):
    [pattern] = load(SHIPPED / "jaeger/ui.json")["linkPatterns"]
    attributes = tags(verdict_span(world, "killed", "stalled")[1])
    assert pattern["key"] in attributes
    url = re.sub(r"#\{(.+?)\}", lambda match: attributes[match[1]], pattern["url"])
    page = world.stage.get(url.removeprefix("http://localhost:4418"))
    assert page.status == 200
    assert "request-killed" in page.text
