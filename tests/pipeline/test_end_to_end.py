"""Agent processes with a 0% sampler, through a real Collector and the stage, to verdicts in a real Prometheus."""

import json
from types import SimpleNamespace

import pytest

from otel_deadline.contract.vocabulary import SCOPE
from tests.servers import Prometheus, fetch, until

from .agents import MARK
from .parts import SHIPPED, MergedCollector, Sink, users_processors
from .path import EXPECTED, run_agents, stage_behind

pytestmark = pytest.mark.integration

# Copies to a file whatever the Collector sends to the stage.
TAP = {
    "exporters": {"file": {"path": "receipts.jsonl", "flush_interval": "100ms"}},
    "service": {
        "pipelines": {
            f"traces/otel_deadline_{kind}": {"exporters": ["otlp_http/otel_deadline", "file"]}
            for kind in ("receipts", "pulse")
        }
    },
}


@pytest.fixture(scope="module", params=[0, 1], ids=["sampling 0%", "sampling 100%"])
def world(request):
    """At 100% the agents' spans, full of secrets, pass through the same Collector."""
    with Sink() as backend:
        collector = MergedCollector(TAP, users_processors("attributes"), backend_url=backend.url)
        rules = [SHIPPED / "prometheus/alerts.yaml"]
        with stage_behind(collector) as stage, Prometheus(collector.metrics_address, rules=rules) as prometheus:
            messages, worked = run_agents(collector, sampled=request.param)
            yield SimpleNamespace(
                sampled=request.param,
                backend=backend,
                collector=collector,
                stage=stage,
                prometheus=prometheus,
                messages=messages,
                worked=worked,
            )


def settled(world):
    rows = world.prometheus.query("agent_run_units > 0")
    found = sorted((labels["unit"], labels["task"], labels["verdict"], value) for labels, value in rows)
    assert found == sorted(
        [("handoff", job, verdict, 1) for job, verdict in EXPECTED.items()]
        + [("run", f"request-{job}", verdict, 1) for job, verdict in EXPECTED.items()]
    )
    return True


def test_prometheus_shows_every_verdict(world):
    until(lambda: settled(world))


def test_the_shipped_alerts_fire(world):
    def firing():
        rows = world.prometheus.query('ALERTS{alertstate="firing", unit="handoff"}')
        return {(labels["task"], labels["alertname"]) for labels, _ in rows}

    expected = {
        ("empty-handed", "AgentRunFalseComplete"),
        ("killed", "AgentRunStalled"),
        ("killed", "AgentRunUnreconciledEffect"),
        ("unclaimed", "AgentRunOrphaned"),
    }
    until(lambda: firing() == expected)


def test_pushed_and_scraped_metrics_have_the_same_names(world):
    until(lambda: settled(world))

    def same():
        pushed = {labels["__name__"] for labels, _ in world.prometheus.query('{__name__=~"agent_run.*|otel_dead.*"}')}
        assert pushed == {sample.name for sample in world.stage.metrics()}
        return True

    until(same)


def test_the_pulse_comes_back_and_the_stage_misses_it_when_the_collector_stops():
    with Sink() as backend:
        collector = MergedCollector(TAP, backend_url=backend.url)
        with stage_behind(collector) as stage:
            until(lambda: (collector.folder / "receipts.jsonl").read_text().count("agent_run.pulse") >= 3)
            until(lambda: stage.metric("agent_run_stage_holding") == 0)
            collector.kill()
            until(lambda: stage.metric("agent_run_stage_holding") == 1)


def test_baggage_holds_the_two_ids_and_nothing_else(world):
    def names(message):
        return {entry.split("=")[0] for entry in message["headers"]["baggage"].split(",")}

    assert all(names(message) == {"agent_run.operation.id"} for message in world.messages.values())
    assert all(names(message) == {"agent_run.operation.id", "agent_run.handoff.id"} for message in world.worked)


def test_no_secret_reaches_receipts_baggage_the_store_or_the_metrics(world):
    until(lambda: settled(world))
    tap = world.collector.folder / "receipts.jsonl"
    until(lambda: tap.read_text().count('"agent_run.stopped"') >= 8)
    *requests, _half_written = tap.read_text().split("\n")
    scopes = {
        scope["scope"]["name"]
        for line in requests
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
    }
    assert scopes == {SCOPE}

    places = {
        "receipts": tap.read_bytes(),
        "baggage and tickets": json.dumps([world.messages, world.worked]).encode(),
        "the store": b"".join(path.read_bytes() for path in world.stage.folder.glob("stage.db*")),
        "the API": world.stage.get("/api/units").body,
        "scraped metrics": world.stage.get("/metrics").body,
        "pushed metrics": fetch(f"http://{world.collector.metrics_address}/metrics").body,
    }
    assert [name for name, data in places.items() if b"empty-handed" not in data] == [], "these were not really read"
    assert [name for name, data in places.items() if MARK.encode() in data] == []

    def secrets_in_the_users_traces():
        return any(MARK.encode() in span.SerializeToString() for span in world.backend.spans)

    until(lambda: secrets_in_the_users_traces() == bool(world.sampled))
