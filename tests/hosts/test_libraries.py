"""The set-ups of docs/vendors.md, each library in an environment of its own."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.servers import ROOT, Process, environment, until

pytestmark = pytest.mark.integration

PAGE = (ROOT / "docs" / "vendors.md").read_text(encoding="utf-8")
CODE = {
    section.partition("\n")[0].lower(): block[1]
    for section in PAGE.split("\n### ")
    if (block := re.search(r"```python\n(.*?)```", section, re.DOTALL))
}
PROCESSOR, INSTRUMENTOR = CODE["the processor"], CODE["the instrumentor"]
LIBRARIES = ["logfire", "phoenix", "langfuse", "traceloop"]


def settings(url):
    """Point each library at `url`, and turn off its own reporting."""
    return {
        "logfire": {
            "LOGFIRE_BASE_URL": url,
            "LOGFIRE_TOKEN": "test",
            "LOGFIRE_CONSOLE": "false",
            "LOGFIRE_SEND_TO_LOGFIRE": "true",  # Under pytest it would send nothing.
        },
        "phoenix": {
            "PHOENIX_COLLECTOR_ENDPOINT": url,
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "OTEL_SERVICE_NAME": "support",
        },
        "langfuse": {
            "LANGFUSE_BASE_URL": url,
            "LANGFUSE_PUBLIC_KEY": "pk-lf-test",
            "LANGFUSE_SECRET_KEY": "sk-lf-test",
            "OTEL_SERVICE_NAME": "support",
        },
        "traceloop": {"TRACELOOP_BASE_URL": url, "TRACELOOP_API_KEY": "test", "TRACELOOP_TELEMETRY": "false"},
    }


@pytest.fixture
def check(stage, vendor):
    """Run the agent after some set-up, and check what the vendor and the stage have after a flush and after exit."""

    def verdicts(operation):
        return [(unit["service"], unit["verdict"]) for unit in stage.operation(operation)]

    def check(library, *set_up, zero_code=False):
        python = environment(library)
        launcher = [python.with_name("opentelemetry-instrument")] if zero_code else []
        command = [*launcher, python, Path(__file__).with_name("agent.py"), library, *set_up]
        env = settings(vendor.url)[library.removesuffix("-older")] | {
            "OTEL_DEADLINE_ENDPOINT": stage.url,
            "no_proxy": "127.0.0.1",
        }
        with Process(command, env=env, name=library, stdin=subprocess.PIPE) as agent:
            until(lambda: "flushed " in agent.log() or not agent.running, 120)
            (first,) = re.findall(r"flushed (\w{32})", agent.log())
            assert vendor.spans["inside"]["agent_run.operation.id"] == first
            assert "agent_run.operation.id" not in vendor.spans["before"]
            until(lambda: verdicts(first) == [("support", "complete")])

            agent.popen.communicate(b"\n", timeout=60)
            assert agent.wait() == 0
            (last,) = re.findall(r"exiting (\w{32})", agent.log())
            until(lambda: verdicts(last) == [("support", "unverified")])
            # Neither receipts nor spans of the requests that carry them reach the vendor.
            assert vendor.spans.keys() - {"job", "last job"} == {"before", "inside", "at exit"}
            assert not re.search("otel.deadline|refused a connection|Overriding", agent.log().replace(str(ROOT), ""))

    return check


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_processor(check, library):
    check(library, CODE[library], PROCESSOR)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_instrumentor_after_the_library(check, library):
    check(library, CODE[library], INSTRUMENTOR)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_instrumentor_before_the_library(check, library):
    check(library, INSTRUMENTOR, CODE[library])


@pytest.mark.parametrize("library", LIBRARIES)
def test_no_change_to_the_code(check, library):
    check(library, CODE[library], zero_code=True)


@pytest.mark.parametrize("library", ["langfuse", "traceloop"])
def test_a_library_that_joins_the_applications_provider(check, library):
    own = """
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider(resource=Resource.create({"service.name": "support"})))
"""
    check(library, own, PROCESSOR, CODE[library])


@pytest.mark.parametrize("ours", [PROCESSOR, INSTRUMENTOR], ids=["processor", "instrumentor"])
def test_an_older_phoenix_whose_provider_is_written_differently(check, ours):
    check("phoenix-older", CODE["phoenix"], ours)


def test_the_instrumentor_lasts_through_a_second_logfire_configure(check):
    check("logfire", CODE["logfire"], INSTRUMENTOR, CODE["logfire"])


@pytest.mark.parametrize(
    "ours",
    [
        "import otel_deadline as od; provider.add_span_processor(od.DeadlineSpanProcessor(tracer_provider=provider))",
        INSTRUMENTOR.replace("instrument()", "instrument(tracer_provider=provider)"),
    ],
    ids=["processor", "instrumentor"],
)
def test_a_phoenix_provider_that_is_not_global(check, ours):
    check(
        "phoenix", CODE["phoenix"].replace("register(", "provider = register(set_global_tracer_provider=False, "), ours
    )


def test_the_applications_own_processor_still_replaces_that_of_phoenix(check):
    own = """
import os
from phoenix.otel import BatchSpanProcessor
provider = trace.get_tracer_provider()
assert provider._default_processor
provider.add_span_processor(BatchSpanProcessor(endpoint=os.environ["PHOENIX_COLLECTOR_ENDPOINT"] + "/v1/traces"))
assert not provider._default_processor
"""
    check("phoenix", CODE["phoenix"], PROCESSOR, own)
