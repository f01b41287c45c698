"""Alerts for Prometheus's Alertmanager, one for each operation.

An alert's labels are its identity, so they stay as they were when it began to fire, and its annotations follow the
operation. Each post puts its end `ALERT_LIFE` ahead, so the alerts of a stage that has died end by themselves.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import requests

from otel_deadline_processor.outputs.notify import text
from otel_deadline_processor.outputs.notify.cause import Level
from otel_deadline_processor.outputs.notify.destination import Destination, Undelivered
from otel_deadline_processor.outputs.notify.news import ALERT_LIFE, News, Told
from otel_deadline_processor.outputs.views import instant

_PATH = "/api/v2/alerts"
_TIMEOUT = 10
_PLAIN_NAME = re.compile(r"\w+(?:[-./: ]\w+)*")


class Alertmanager(Destination):
    """The Alertmanager whose base URL is `url`, and the `number`th that was given."""

    takes_alerts = True

    def __init__(self, url: str, number: int) -> None:
        self._url = url.rstrip("/").removesuffix(_PATH) + _PATH
        super().__init__(self._url, f"alertmanager-{number}", Level.FORECAST)

    def send(self, news: Sequence[News], stage_url: str, now: int) -> None:
        alerts = [alert for each in news for alert in _alerts(each, stage_url, now)]
        try:
            # A redirect would turn the POST into a GET, which succeeds and delivers nothing.
            status = requests.post(self._url, json=alerts, timeout=_TIMEOUT, allow_redirects=False).status_code
        except requests.RequestException as error:
            raise Undelivered(type(error).__name__) from None
        if not 200 <= status < 300:
            raise Undelivered(f"HTTP {status}")


def _alerts(news: News, stage_url: str, now: int) -> Iterator[dict[str, Any]]:
    if news.replaces:
        yield _alert(news.replaces, news.unit, stage_url, ends=now)
    yield _alert(news.about, news.unit, stage_url, ends=now + ALERT_LIFE if news.event == "firing" else now)


def _alert(told: Told, unit: Mapping[str, Any], stage_url: str, *, ends: int) -> dict[str, Any]:
    first = told.unit or unit
    problem = first["problem"]
    annotations = {
        "summary": text.headline(unit if "problem" in unit else first),
        "description": text.explanation(unit),
        "verdict": unit["verdict"],
        "reason": unit["reason"],
        "ref": unit.get("ref") and text.inert(unit["ref"], 128),
        "next_action": unit["next_action"],
        "link": text.link(stage_url, unit),
    }
    return {
        "labels": {
            "alertname": "AgentRun" + problem.title().replace("_", ""),
            "severity": first["severity"],
            "service": _label(first["service"]),
            "task": _label(first["task"]),
            "unit": "handoff" if first["handoff_id"] else "run",
            "verdict" if problem == first["verdict"] else "finding": problem,
            "operation_id": first["operation_id"],
        },
        "annotations": {name: value for name, value in annotations.items() if value},
        "startsAt": instant(min(told.at, ends)),
        "endsAt": instant(ends),
        "generatorURL": annotations["link"],
    }


def _label(name: str | None) -> str:
    """Routes and silences match on a name, so a plain one such as `billing.send_invoice` is left exactly as it is."""
    return name if name and _PLAIN_NAME.fullmatch(name) and name.count(":") < 2 else text.inert(name, 256)
