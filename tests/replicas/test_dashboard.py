"""The shipped dashboard and alerts, from one stage and from three replicas given the same requests."""

from contextlib import ExitStack

import pytest

from tests.ingest.wire import request
from tests.pipeline.parts import MergedCollector, Sink
from tests.pipeline.promql import RULES, RULES_FILE, panel_queries
from tests.servers import Prometheus, until
from tests.servers.balancer import Balancer
from tests.servers.http import post_traces

from .cluster import Cluster
from .jobs import FINISHED, Job

pytestmark = pytest.mark.integration

# These measure the moment or the disk, so no two deployments agree. tests/pipeline gives them made-up series.
OF_THE_MOMENT = ("Lag", "Receipts", "Store size")
ROUNDS = 5


def one_of_each(number):
    """Requests for runs that fill every panel and fire every alert about runs. No verdict here changes with time."""
    done, empty, late, unclaimed, hung, unrouted, short, repeated, looped = (Job() for _ in range(9))
    effect = {"effect__key": "k", "effect__state": "started", "effect__idempotent": False}
    stories = [
        [
            done.start(200 + 50 * number),
            done.delegate(190),
            done.worker("accepted", 189 - 10 * number),
            done.worker("waiting", 130, wait__id="w", wait__kind="dependency"),
            done.worker("resumed", 129 - 10 * number, wait__id="w"),
            *done.verify(70, done.worker),
            done.run("stopped", 60, tokens__input=900, tokens__output=100, **FINISHED),
        ],
        [empty.start(200, outcome__expected="report"), empty.run("stopped", 100, **FINISHED)],
        [late.start(200, deadline=-100)],
        [unclaimed.start(200), unclaimed.delegate(190, accept_within=1)],
        [hung.start(200, stall_after=1)],
        [unrouted.start(800), unrouted.run("waiting", 700, wait__id="w", wait__kind="approval")],
        [short.start(200, estimate=9000)],
        [repeated.start(200), *(repeated.run("effect", ago, **effect) for ago in (90, 80))],
        [repeated.run("stopped", 70, stop__cause="tool_error")],
        [
            looped.start(200),
            looped.run("progress", 190, progress__changed=False, progress__repeats=10),
            looped.run("stopped", 189, stop__cause="step_limit", tokens__input=5000, tokens__output=300),
        ],
    ]
    return [request(*story, service=f"service-{number % 2}") for story in stories]


def deploy(stack, url, size, bodies):
    """A round-robin balancer in front, and Prometheus behind the shipped Collector config."""
    collector = stack.enter_context(MergedCollector(backend_url=stack.enter_context(Sink()).url))
    cluster = stack.enter_context(Cluster(url, "--export", collector.return_url, "--export-interval", 1, size=size))
    balancer = stack.enter_context(Balancer(*cluster.addresses))
    for body in bodies:
        assert post_traces(balancer.url, body).status == 200
    assert post_traces(balancer.url, b"not OTLP").status == 400
    assert all(replica.metric("agent_run_stage_receipts_total", result="taken") for replica in cluster.replicas)
    return stack.enter_context(Prometheus(collector.metrics_address, rules=[RULES_FILE]))


def shown(prometheus):
    def rows(query):
        return {frozenset(labels.items()): round(value, 6) for labels, value in prometheus.query(query)}

    panels = {name: rows(query) for name, query in panel_queries().items() if name[0] not in OF_THE_MOMENT}
    panels["Refused requests", "A"] = set(panels["Refused requests", "A"])  # A rate, too.
    alerts = [alert for alert in prometheus.api("alerts")["alerts"] if "service" in alert["labels"]]
    return panels, {frozenset(alert["labels"].items()): alert["annotations"] for alert in alerts}


def test_three_replicas_show_the_numbers_of_one(postgres):
    bodies = [body for number in range(ROUNDS) for body in one_of_each(number)]
    with ExitStack() as stack:
        one, three = (deploy(stack, postgres.new_database(), size, bodies) for size in (1, 3))

        def agree():
            assert three.query("count(agent_run_stage_store_up)") == [({}, 3)]
            panels, alerts = shown(one)
            assert [name for name, rows in panels.items() if not rows] == []
            assert panels["Verdicts", "A"][frozenset({("verdict", "complete")})] == 2 * ROUNDS
            about_runs = {name for name, rule in RULES.items() if "service" in rule["expr"]}
            about_runs.remove("AgentRunFailuresJumped")  # It needs hours of history, which promtool's tests give it.
            assert {dict(labels)["alertname"] for labels in alerts} == about_runs
            assert shown(three) == (panels, alerts)
            return True

        until(agree, 120, pause=1)
