"""The set-up in docs/vendors.md for agents whose traces go straight to a vendor."""

import os
import re
import shlex
import subprocess
import sys

from tests.servers import ROOT, Stage, until
from tests.terminal.conftest import COMMAND

from .parts import Sink

AGENT = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_deadline as od

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
provider.add_span_processor(od.DeadlineSpanProcessor())
with od.run("export", expect=None), provider.get_tracer("app").start_as_current_span("ordinary"):
    pass
"""


def test_receipts_go_to_the_stage_and_traces_and_verdicts_to_the_vendor():
    section = (ROOT / "docs/vendors.md").read_text(encoding="utf-8").partition("## Any OTLP vendor")[2]
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("otel-deadline", shlex.join(COMMAND))
    with Sink() as vendor, Stage("--export", vendor.url, env={"OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=k"}) as stage:
        script = script.replace("https://otlp.vendor.example", vendor.url).replace("http://127.0.0.1:4318", stage.url)
        script += shlex.join([sys.executable, "-c", AGENT])
        subprocess.run(["sh", "-ec", script], env=os.environ | {"VENDOR_KEY": "k"}, check=True, timeout=120)
        until(lambda: [unit["verdict"] for unit in stage.units()] == ["unverified"])
        until(lambda: {"ordinary", "agent_run.verdict unverified"} <= set(vendor.names()))
    assert not {"agent_run.started", "agent_run.stopped", "otel_deadline.heartbeat"} & set(vendor.names())
    assert {headers["x-api-key"] for headers in vendor.headers} == {"k"}
