"""A store split as docs/scaling.md says, behind a real Collector with the shipped shards.yaml."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.otlp.wire import request
from tests.pipeline.parts import SHIPPED, MergedCollector, Sink, load
from tests.servers import ROOT, Stage, until
from tests.servers.http import post_traces

from .jobs import Job

SHARDS = SHIPPED / "shards.yaml"
COMMANDS = re.findall(r"otel-deadline (copy .* --shard .*)", (ROOT / "docs/scaling.md").read_text(encoding="utf-8"))


def run(*arguments, **options):
    command = [sys.executable, "-m", "otel_deadline_processor", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def split(folder):
    """Follow the manual, in a folder that holds otel-deadline.db."""
    return [int(run(*command.split(), cwd=folder, check=True).stdout.split()[1]) for command in COMMANDS]


def ending_in(digit):
    return next(job for job in iter(Job, None) if job.id.endswith(digit))


def verdicts(stage):
    return {(unit["operation_id"], unit["verdict"]) for unit in stage.units(limit=1000)}


def test_the_second_exporter_is_set_like_the_first():
    first = load(SHIPPED / "otel-deadline.yaml")["exporters"]["otlp_http/otel_deadline"]
    [second] = load(SHARDS)["exporters"].values()
    assert second == first | {"endpoint": second["endpoint"]}


def test_a_shard_says_what_it_is_and_has_another_shards_receipts_sent_again(tmp_path):
    with Stage(db=tmp_path / "otel-deadline.db") as whole:
        assert (whole.get("/api/status").json()["shard"], whole.metric("agent_run_stage_store_digits")) == (None, 16)
        assert "stage_shard" not in whole.get("/metrics").text
    assert split(tmp_path) == [0, 0]
    ours, theirs = ending_in("7"), ending_in("8")
    with Stage("--retry-pause", 2, db=tmp_path / "first.db") as shard:
        until(lambda: shard.get("/api/status").json()["holding"] is False and shard.post(request()).status == 200)
        start = ours.start()
        refused = shard.post(request(start, theirs.start()))
        assert (refused.status, "end in 0-7" in refused.text, verdicts(shard)) == (503, True, set())
        until(lambda: shard.get("/api/status").json()["holding"])
        assert shard.metric("agent_run_stage_requests_refused_total", cause="misrouted") == 1

        assert shard.post(request(start)).status == 200
        assert verdicts(shard) == {(ours.id, "working")}
        assert {sample.labels["stage_shard"] for sample in shard.metrics()} == {"0-7"}
        assert "ask another shard" in shard.get(f"/api/operations/{theirs.id}").json()["error"]
        for shown in (shard.get("/").text, run("status", "--url", shard.url).stdout):
            assert "IDs end in 0-7" in " ".join(shown.split())


@pytest.mark.integration
def test_handoffs_are_joined_across_a_split_and_swapped_addresses_lose_nothing(tmp_path):
    jobs = [ending_in(digit) for digit in "0123456789abcdef"]
    for job in jobs[::3]:
        job.worker.keywords["operation__id"] = job.id.upper()
    senders, workers = zip(*(job.sides() for job in jobs), strict=True)

    def point(first, second):
        collector.feed(first.url)
        collector.env["OTEL_DEADLINE_SECOND_STAGE_URL"] = second.url

    def holding():
        return [stage.metric("agent_run_stage_holding") for stage in shards]

    with ExitStack() as stack:
        collector = MergedCollector(SHARDS, backend_url=stack.enter_context(Sink()).url)
        options = "--export", collector.return_url, "--retry-pause", 1, "--lateness", 1
        with Stage(*options, db=tmp_path / "otel-deadline.db") as whole:
            point(whole, whole)
            stack.enter_context(collector)
            assert {post_traces(collector.url, body).status for body in senders} == {200}
            until(lambda: verdicts(whole) == {(job.id, "pending") for job in jobs})

        assert {post_traces(collector.url, body).status for body in workers} == {200}
        assert split(tmp_path) == [8, 8]
        shards = [stack.enter_context(Stage(*options, db=tmp_path / name)) for name in ("first.db", "second.db")]
        point(*reversed(shards))
        collector.restart()
        until(
            lambda: all(stage.metric("agent_run_stage_requests_refused_total", cause="misrouted") for stage in shards)
        )
        point(*shards)
        collector.restart()
        for stage, its_jobs in zip(shards, (jobs[:8], jobs[8:]), strict=True):
            until(lambda stage=stage, its_jobs=its_jobs: verdicts(stage) == {(job.id, "complete") for job in its_jobs})
        until(lambda: holding() == [0, 0])

        # Cut off from its queue, a shard misses its pulse. The other does not wait for it.
        point(shards[0], whole)
        collector.restart()
        until(lambda: shards[1].metric("agent_run_stage_horizon_lag_seconds") > 10 and holding() == [0, 1])
