import re
import runpy
import sys
import time
from itertools import product

import pytest

from otel_deadline.judge import URGENT_FINDINGS, VERDICTS
from otel_deadline_processor.metrics import METRICS, UNITS
from tests.ingest.wire import request
from tests.report.runs import run
from tests.servers import Process, Prometheus, free_port, until
from tests.servers.http import answers, post_traces

from .parts import SHIPPED, MergedCollector, Sink
from .promql import DASHBOARD, RULES, expect, panel_queries, promtool

QUERIES = panel_queries()


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # which older Grafanas cannot load
def test_the_committed_dashboard_is_what_the_generator_writes(monkeypatch):
    folder = SHIPPED / "grafana"
    monkeypatch.syspath_prepend(folder)
    rendered = runpy.run_path(str(folder / "dashboard.py"))["render"]()
    assert (folder / "otel-deadline.json").read_text(encoding="utf-8") == rendered, "run grafana/dashboard.py"


def test_every_variable_that_it_uses_is_defined():
    used = set(re.findall(r"\$\{?([a-z]+)", str(DASHBOARD)))
    assert used == {variable["name"] for variable in DASHBOARD["templating"]["list"]}


@pytest.fixture(scope="module")
def demo():
    """A Prometheus that gets the demo's metrics, and one run's tokens, through the shipped Collector config."""
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "otel_deadline_processor", "demo", "--stay", "--http", address]
    with (
        Sink() as backend,
        MergedCollector(stage_url=f"http://{address}", backend_url=backend.url) as collector,
        Prometheus(collector.metrics_address) as prometheus,
    ):
        settings = {"OTEL_DEADLINE_EXPORT": collector.return_url, "OTEL_DEADLINE_EXPORT_INTERVAL": 1}
        with Process(command, env=settings, name="demo") as process:
            until(lambda: answers(f"http://{address}/readyz"), 60)
            assert post_traces(f"http://{address}", request(*run("costly", "error", tokens=(900, 100)))).status == 200
            yield prometheus
            process.stop()


@pytest.mark.integration
def test_no_panel_fails_or_is_empty_on_the_demos_data(demo):
    instant = {(p["title"], t["refId"]): t["instant"] for p in DASHBOARD["panels"] for t in p.get("targets", ())}

    def values(name):
        if instant[name]:
            return [row["value"] for row in demo.api("query", query=QUERIES[name])["result"]]
        end = time.time()
        rows = demo.api("query_range", query=QUERIES[name], start=end - 120, end=end, step=1)["result"]
        return [value for row in rows for value in row["values"]]

    def all_filled():
        assert [name for name in QUERIES if all(value == "NaN" for _, value in values(name))] == []
        return True

    until(all_filled, 120, pause=1)
    [spent] = demo.api("query", query=panel_queries(task="costly")["Tokens", "A"])["result"]
    assert (spent["metric"], spent["value"][1]) == ({"verdict": "failed"}, "1000")

    filtered = [name for name in QUERIES if "_stage_" not in QUERIES[name]]
    for nothing in (panel_queries(service="no-such"), panel_queries(task="no-such")):
        assert [name for name in filtered if demo.query(nothing[name])] == []


@pytest.mark.integration
def test_the_filters_offer_the_demos_services_and_tasks(demo):
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            match = {"match[]": selector.replace("$service", ".*")}
            until(lambda label=label, match=match: demo.api(f"label/{label}/values", **match))


def deployment(prefix, shares):
    """Every metric from replicas that do these shares of the work: their gauges alike, all else divided."""
    choices = {
        "unit": ["run"],
        "cause": ["unauthorized"],
        "result": ["failed"],
        "verdict": list(VERDICTS),
        "finding": ["late", *URGENT_FINDINGS],
        "reason": ["worker_lost"],
    }
    series = {}
    for (replica, share), metric in product(enumerate(shares), METRICS):
        for values in product(*(choices.get(label, ["x"]) for label in metric.labels)):
            labels = ", ".join([f'instance="{replica}"', *map('{}="{}"'.format, metric.labels, values)])
            name = prefix + metric.prometheus_name
            if metric.kind == "gauge":
                series[f"{name}{{{labels}}}"] = f"{4 if metric is UNITS else 1}x20"
            elif metric.kind == "counter":
                series[f"{name}{{{labels}}}"] = f"0+{share}x20"
            else:  # The slow cases all fall to the first replica.
                for slow, bound in enumerate([*metric.bounds, "+Inf"]):
                    series[f'{name}_bucket{{{labels}, le="{bound}"}}'] = f"0+{share + slow * (replica == 0)}x20"
    return series


@pytest.mark.integration
def test_three_replicas_give_the_numbers_of_one(tmp_path):
    def agrees(expr):
        one, three = (expr.replace("agent_run_", f"{prefix}agent_run_") for prefix in ("one_", "three_"))
        same = f"count(abs(({one}) - ({three})) < 1e-9)"
        return expect(f"{same} / count({three}) * {same} / count({one})", 15, {"{}": 1})

    # These do not fire on such series; test_alerts.py gives them replicas.
    apart = ("AgentRunStageSilent", "AgentRunStoreDown", "AgentRunWaitingUnrouted", "AgentRunFailuresJumped")
    rules = [rule["expr"] for name, rule in RULES.items() if name not in apart]
    series = deployment("one_", [60]) | deployment("three_", [10, 20, 30])
    promtool(tmp_path, series, queries=map(agrees, [*QUERIES.values(), *rules]))


@pytest.mark.integration
def test_counts_include_the_first_stop_and_survive_restarts(tmp_path):
    def stops(cause, instance="a"):
        return f'agent_run_stops_total{{cause="{cause}", instance="{instance}"}}'

    series = {
        stops("first ever"): "_x15 1x5",
        stops("old"): "7x20",
        stops("old and new"): "7x14 9x5",
        stops("missed scrapes"): "7x3 _x10 8x6",
        stops("new process"): "5x11 6 stale",
        stops("new process", "b"): "_x16 2x4",
        stops("reset"): "5x14 0 0 3x3",
    }
    counts = {"first ever": 1, "old and new": 2, "missed scrapes": 1, "new process": 3, "reset": 3}
    samples = {f'{{cause="{cause}"}}': count for cause, count in counts.items()}
    promtool(tmp_path, series, queries=[expect(f"round({QUERIES['Stop causes', 'A']})", 20, samples)])


@pytest.mark.integration
def test_the_share_verified_in_time_counts_late_runs_against_it_and_leaves_out_open_ones(tmp_path):
    runs = {"complete": 6, "false_complete": 1, "stalled": 1, "working": 50, "unverified": 20}
    series = {f'agent_run_units{{unit="run", verdict="{verdict}"}}': str(count) for verdict, count in runs.items()}
    series['agent_run_units{unit="handoff", verdict="complete"}'] = "30"
    series['agent_run_flagged{unit="run", finding="late"}'] = "2"
    promtool(tmp_path, series, queries=[expect(QUERIES["Runs verified in time", "A"], 0, {"{}": 0.5})])


@pytest.mark.integration
def test_what_goes_wrong_is_counted(tmp_path):
    runs = {"complete": 4, "unverified": 2, "failed": 1, "bounded_stop": 1, "working": 50}
    series = {f'agent_run_units{{task="t", unit="run", verdict="{name}"}}': f"{n}x9" for name, n in runs.items()}
    series['agent_run_units{task="t", unit="handoff", verdict="failed"}'] = "30x9"
    series['agent_run_flagged{unit="run", finding="looped"}'] = "3x9"
    series['agent_run_flagged{unit="run", finding="late"}'] = "7x9"
    series['agent_run_transitions_total{unit="run", reason="silent"}'] = "9x9"
    series['agent_run_transitions_total{unit="run", reason="worker_lost"}'] = "_x5 2x4"
    queries = [
        expect(QUERIES["Share that did not deliver", "A"], 1, {'{task="t"}': 0.25}),
        expect(QUERIES["Looped until stopped", "A"], 1, {"{}": 3}),
        expect(QUERIES["Workers lost", "A"], 1, {"{}": 0}),
        expect(QUERIES["Workers lost", "A"], 8, {"{}": 2}),
    ]
    promtool(tmp_path, series, queries=queries)
