"""The whole path: agent processes, then the shipped Collector config, then the stage."""

import contextlib
import json
import os
import signal
import subprocess
import sys

from tests.servers import ROOT, Stage

from .agents import JOBS

EXPECTED = {
    "delivered": "complete",
    "empty-handed": "false_complete",
    "broken": "failed",
    "killed": "stalled",
    "unclaimed": "orphaned",
}
"""The verdict that each job's handoff must reach. Each run finishes at once, and so takes its handoff's."""


@contextlib.contextmanager
def stage_behind(collector):
    stage = Stage("--export", collector.return_url, "--export-interval", "1", "--lateness", "1")
    collector.feed(stage.url)
    with collector, stage:
        yield stage


def run_agent(url, service, *arguments, sampled=1):
    """Run agents.py, and return what it printed."""
    settings = {
        "OTEL_SERVICE_NAME": service,
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_TRACES_SAMPLER": "traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": str(sampled),
    }
    command = [sys.executable, "-m", "tests.pipeline.agents", *arguments]
    done = subprocess.run(command, env=os.environ | settings, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def run_agents(collector, *, sampled):
    """Run the sender and then a worker for each job but one. Returns the messages, and what the workers printed."""
    messages = {message["job"]: message for message in run_agent(collector.url, "sender", sampled=sampled)}
    assert messages.keys() == JOBS.keys()
    claimed = [json.dumps(message) for job, message in messages.items() if job != "unclaimed"]
    return messages, [run_agent(collector.url, "worker", message, sampled=sampled)[0] for message in claimed]
