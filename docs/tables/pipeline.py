"""The alerts and the dashboard's panels, from the shipped files."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

_SHIPPED = Path(__file__).parents[2] / "collector-config"


def alerts() -> Iterator[tuple[str, ...]]:
    yield "Alert", "Severity", "When"
    for group in yaml.safe_load((_SHIPPED / "prometheus/alerts.yaml").read_text(encoding="utf-8"))["groups"]:
        for rule in group["rules"]:
            when = rule["annotations"]["summary"]
            if "}}" in when:
                when = ("Runs or handoffs" if "$value" in when else "A task's runs") + when.rpartition("}}")[2]
            lasting = f" (for {rule['for']})" if "for" in rule else ""
            yield f"`{rule['alert']}`", rule["labels"]["severity"], when + lasting


def panels() -> Iterator[tuple[str, ...]]:
    yield "Panel", "Shows"
    for panel in json.loads((_SHIPPED / "grafana/otel-deadline.json").read_text(encoding="utf-8"))["panels"]:
        if panel["type"] != "row":
            yield panel["title"], panel["description"].removesuffix(".")
