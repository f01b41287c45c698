"""A store split as docs/scaling.md says, behind a real Collector with the shipped shards.yaml."""

import re
import subprocess
import sys
from contextlib import ExitStack

import grpc
import pytest

from tests.otlp.wire import request
from tests.pipeline.parts import SHIPPED, MergedCollector, Sink, load
from tests.servers import ROOT, Stage, until
from tests.servers.http import post_traces
from tests.stage.sending import over_grpc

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


def naming(shard):
    return {"Otel-Deadline-Shard": shard}


def misrouted(stage):
    return stage.metric("agent_run_stage_requests_refused_total", cause="misrouted")


def test_each_shards_exporter_is_set_like_the_one_stages():
    one = load(SHIPPED / "otel-deadline.yaml")["exporters"]["otlp_http/otel_deadline"]
    for digits in ("0-7", "8-f"):
        exporter = load(SHARDS)["exporters"][f"otlp_http/otel_deadline_{digits}"]
        assert exporter == one | {"endpoint": exporter["endpoint"], "headers": one["headers"] | naming(digits)}


def test_a_shard_says_what_it_is_and_has_what_is_not_meant_for_it_sent_again(tmp_path):
    ours, theirs = ending_in("7"), ending_in("8")
    start = ours.start()
    with Stage(db=tmp_path / "otel-deadline.db") as whole:
        assert (whole.get("/api/status").json()["shard"], whole.metric("agent_run_stage_store_digits")) == (None, 16)
        assert "stage_shard" not in whole.get("/metrics").text
        assert whole.post(request(start), naming("0-7")).status == 503
    assert split(tmp_path) == [0, 0]

    with Stage("--retry-pause", 2, db=tmp_path / "first.db") as shard:
        until(lambda: shard.metric("agent_run_stage_horizon_lag_seconds") < 60)  # It has swept once.
        until(lambda: not shard.metric("agent_run_stage_holding"))
        for body, headers, cause in 2 * [
            (request(start), None, "names no shard"),
            (request(), naming("8-f"), "names another"),
            (request(start, theirs.start()), naming("0-7"), "IDs end in 0-7"),
        ]:
            refused = shard.post(body, headers)
            assert (refused.status, cause in refused.text, shard.log().count(cause)) == (503, True, 1)
        with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*names no shard"):
            over_grpc(shard.grpc, request(start))
        until(lambda: shard.metric("agent_run_stage_holding"))
        assert (misrouted(shard), verdicts(shard)) == (7, set())

        assert shard.post(request(start), naming("0-7")).status == 200
        assert verdicts(shard) == {(ours.id, "working")}
        assert {sample.labels["stage_shard"] for sample in shard.metrics()} == {"0-7"}
        assert "ask another shard" in shard.get(f"/api/operations/{theirs.id}").json()["error"]
        for shown in (shard.get("/").text, run("status", "--url", shard.url).stdout):
            assert "IDs end in 0-7" in " ".join(shown.split())


@pytest.mark.integration
@pytest.mark.parametrize("mistake", ["the old store started again", "the Collector left till last, then swapped"])
def test_handoffs_are_joined_across_a_split_and_a_mistake_loses_neither_receipts_nor_pulses(tmp_path, mistake):
    jobs = [ending_in(digit) for digit in "0123456789abcdef"]
    for job in jobs[::3]:
        job.worker.keywords["operation__id"] = job.id.upper()
    senders, workers = zip(*(job.sides() for job in jobs), strict=True)

    def restart_with(first, second):
        collector.env |= {"OTEL_DEADLINE_FIRST_SHARD_URL": first.url, "OTEL_DEADLINE_SECOND_SHARD_URL": second.url}
        collector.command = [*plain, f"--config={SHARDS}"]
        collector.restart()

    def holding():
        return [stage.metric("agent_run_stage_holding") for stage in shards]

    with ExitStack() as stack:
        collector = MergedCollector(backend_url=stack.enter_context(Sink()).url)
        plain = collector.command
        options = "--export", collector.return_url, "--retry-pause", 1, "--lateness", 1
        with Stage(*options, db=tmp_path / "otel-deadline.db") as whole:
            collector.feed(whole.url)
            stack.enter_context(collector)
            assert {post_traces(collector.url, body).status for body in senders} == {200}
            until(lambda: verdicts(whole) == {(job.id, "pending") for job in jobs})

        assert {post_traces(collector.url, body).status for body in workers} == {200}
        shards = [Stage(*options, db=tmp_path / name) for name in ("first.db", "second.db")]
        if mistake == "the old store started again":
            again = Stage(*options, db=whole.db)
            restart_with(again, shards[1])
            assert split(tmp_path) == [8, 8]
            with again:
                until(lambda: misrouted(again) > 2)
                assert verdicts(again) == {(job.id, "pending") for job in jobs}
            list(map(stack.enter_context, shards))
        else:
            assert split(tmp_path) == [8, 8]
            list(map(stack.enter_context, shards))
            collector.feed(shards[0].url)
            collector.restart()
            until(lambda: misrouted(shards[0]))
            restart_with(*reversed(shards))
            until(lambda: misrouted(shards[1]) > 5)
        restart_with(*shards)
        for stage, its_jobs in zip(shards, (jobs[:8], jobs[8:]), strict=True):
            until(lambda stage=stage, its_jobs=its_jobs: verdicts(stage) == {(job.id, "complete") for job in its_jobs})
        until(lambda: holding() == [0, 0])

        # Cut off from its queue, a shard misses its pulse. The other does not wait for it.
        restart_with(shards[0], whole)
        until(lambda: shards[1].metric("agent_run_stage_horizon_lag_seconds") > 10 and holding() == [0, 1])
