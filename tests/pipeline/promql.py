"""The shipped queries, and promtool to run them on made-up series."""

import json
import subprocess

import yaml

from tests.servers import program

from .parts import SHIPPED, load

DASHBOARD = json.loads((SHIPPED / "grafana/otel-deadline.json").read_text(encoding="utf-8"))
RULES_FILE = SHIPPED / "prometheus/alerts.yaml"
RULES = {rule["alert"]: rule for group in load(RULES_FILE)["groups"] for rule in group["rules"]}


def panel_queries(service=".*", task=".*"):
    """Each query by its panel's title and its letter, with variables filled in as Grafana fills them."""
    values = {"$service": service, "$task": task, "$__range": "600s", "$__rate_interval": "240s"}
    queries = {}
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            expr = target["expr"]
            for variable, value in values.items():
                expr = expr.replace(variable, value)
            queries[panel["title"], target["refId"]] = expr
    return queries


def promtool(folder, series, *, queries=(), alerts=()):
    """Check `queries` and `alerts`, in promtool's format, against series that have one value a minute."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": list(queries),
        "alert_rule_test": list(alerts),
    }
    file = folder / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    done = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def expect(expr, minute, samples):
    """A query's result at a minute, as a dict of values by label set."""
    expected = [{"labels": labels, "value": value} for labels, value in samples.items()]
    return {"expr": expr, "eval_time": f"{minute}m", "exp_samples": expected}
