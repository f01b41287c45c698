"""Three replicas, all in good health."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import permutations

import psycopg
import pytest

from otel_deadline_processor.store.postgres import SCHEMA
from tests.ingest.wire import request
from tests.servers import until
from tests.servers.postgres import waiting_for_locks

from .cluster import Cluster
from .jobs import HANDOFF, Job, send

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def cluster(postgres):
    with Cluster(postgres.new_database(), "--lateness", "1", "--retry-pause", "1") as cluster:
        yield cluster


def test_replicas_that_start_together_create_the_tables_once(postgres):
    cluster = Cluster(postgres.new_database())
    with ThreadPoolExecutor() as threads, psycopg.connect(cluster.url) as gate:
        gate.execute(f"CREATE SCHEMA {SCHEMA}")  # Never committed: it keeps the first from finishing ahead of the rest.
        starting = threads.submit(cluster.__enter__)
        try:
            until(lambda: len(waiting_for_locks(cluster.url)) == 3)
        finally:
            gate.rollback()
    with closing(starting.result()):
        job = Job()
        send(cluster.replicas[0], request(job.start()))
        until(lambda: all(replica.operation(job.id) for replica in cluster.replicas))
        assert [replica.log() for replica in cluster.replicas if "ERROR" in replica.log()] == []


@pytest.mark.parametrize("worker_first", [False, True])
def test_the_two_sides_of_a_handoff_are_joined_whichever_replicas_take_them(cluster, worker_first):
    for one, other, reader in permutations(cluster.replicas):
        job = Job()
        first, second = job.sides()[:: -1 if worker_first else 1]
        send(one, first)
        cluster.wait_until_judged()
        alone = [] if worker_first else ["pending"]  # The run has no verdict without the sender, nor a result alone.
        assert cluster.history(job.id) == alone
        send(other, second)
        cluster.wait_until_judged()
        assert cluster.history(job.id) == cluster.history(job.id, HANDOFF) == [*alone, "complete"]
        joined = [(unit["task"], unit["verdict"]) for unit in reader.operation(job.id)]
        assert joined == [("export", "complete"), ("check", "complete")]


@pytest.mark.parametrize("judged_for", ["its first receipt", "a later receipt"])
def test_a_receipt_that_arrives_while_its_operation_is_being_judged_is_not_missed(cluster, judged_for):
    job, before = Job(), []
    cause, believed = job.start(), "working"
    if judged_for == "a later receipt":
        send(cluster.replicas[0], request(cause))
        cluster.wait_until_judged()
        cause, believed, before = job.run("waiting", wait__id="w", wait__kind="dependency"), "waiting", ["working"]
    with cluster.sweeps_stopped_halfway():
        send(cluster.replicas[0], request(cause))
        [judging] = cluster.blocked()
        send(next(replica for replica in cluster.replicas if replica is not judging), request(*job.verify()))
        cluster.blocked(2)
    cluster.wait_until_judged()
    assert cluster.history(job.id) == [*before, believed, "complete"]


def test_receipts_scattered_twice_over_all_replicas_at_once_are_each_counted_once(cluster):
    chance, jobs = random.Random(0), [Job() for _ in range(150)]
    sides = [side["resourceSpans"][0]["scopeSpans"][1]["spans"] for job in jobs for side in job.sides()]
    receipts = [receipt for side in sides for receipt in side] * 2
    chance.shuffle(receipts)
    bodies = [request(*receipts[start : start + 5], service="scattered") for start in range(0, len(receipts), 5)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(send, cluster.replicas * len(bodies), bodies))
    cluster.wait_until_judged()

    for replica in cluster.replicas:
        assert len(replica.units(service="scattered", verdict="complete", limit=1000)) == 300
        assert replica.metric("agent_run_units", service="scattered", verdict="complete") == 300
        assert replica.metric("agent_run_units", service="scattered") == 300
        assert replica.metric("agent_run_flagged", service="scattered") == 0
        assert "ERROR" not in replica.log()
    until(lambda: cluster.total("agent_run_stops_total", service="scattered") == 300)
    until(lambda: cluster.total("agent_run_stage_receipts_total", result="duplicate") == len(receipts) / 2)
