"""A Node service on the Vercel AI SDK's own telemetry, through the real Collector with the shipped overlay."""

import json
import re
import shutil
from pathlib import Path

import pytest

from otel_deadline.spans import MARKER_KEYS
from tests.servers import ROOT, Process, free_port, listening, until
from tests.servers.backends import Collector
from tests.servers.http import fetch
from tests.servers.stage import Stage
from tests.vercel.node import App

from .otlp import rulings

OVERLAY = ROOT / "collector-config" / "read-spans.yaml"
EXPECTED = {
    "healthy": "unverified/nothing_expected",
    "loop": "bounded_stop/step_limit looped",
    "made_up": "bounded_stop/step_limit looped",
    "bare": "bounded_stop/step_limit",
    "error": "failed/error",
    "cut_off": "bounded_stop/token_limit",
}


def test_the_overlay_filters_by_the_mappings_markers():
    assert set(re.findall(r'attributes\["(.*?)"\]', OVERLAY.read_text())) == MARKER_KEYS


def span_names(file):
    requests = [json.loads(line) for line in file.read_text().split("\n")[:-1]]
    scopes = [scope for each in requests for resource in each["resourceSpans"] for scope in resource["scopeSpans"]]
    return [span["name"] for scope in scopes for span in scope["spans"]]


@pytest.mark.integration
@pytest.mark.parametrize("flavour", ["current", "legacy"])
def test_a_vercel_service(flavour, tmp_path):
    app, port, otlp = App(tmp_path), free_port(), f"127.0.0.1:{free_port()}"
    shutil.copy(Path(__file__).parent / "service.mjs", tmp_path)
    command = [app.node, tmp_path / "service.mjs", str(port), f"http://{otlp}", flavour]
    files = {name: tmp_path / f"{name}.jsonl" for name in ("yours", "sent")}
    sent_on = {"exporters": ["otlp_http/otel_deadline_agent_spans", "file/sent"]}
    yours = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
        "exporters": {f"file/{name}": {"path": str(path), "flush_interval": "100ms"} for name, path in files.items()},
        "service": {
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["file/yours"]},
                "traces/otel_deadline_agent_spans": sent_on,
            }
        },
    }
    with (
        Stage("--read-spans") as stage,
        Collector(OVERLAY, yours, env={"OTEL_DEADLINE_STAGE_URL": stage.url}),
        Process(command, ready=lambda: listening(port), name="service"),
    ):
        fetch(f"http://127.0.0.1:{port}/loop")
        until(lambda: rulings(stage.units()) == ["stalled/looping"])
        early = stage.units()[0]["operation_id"]
        for path in ("lone", "release", *(EXPECTED.keys() - {"loop"})):
            fetch(f"http://127.0.0.1:{port}/{path}")

        def verdicts():
            units = stage.units()
            return dict(zip([unit["task"] for unit in units], rulings(units), strict=True))

        def judged():
            assert verdicts() == EXPECTED
            return span_names(files["yours"]).count("GET") == 7 and span_names(files["sent"])

        until(judged)
        assert stage.operation(early)[0]["task"] == "loop"
        assert "GET" not in span_names(files["sent"])
        stored = b"".join(path.read_bytes() for path in stage.folder.glob("stage.db*"))
        assert b"SECRET" not in stored + stage.log().encode()
