"""The shipped Kafka configs: an edge Collector, a real broker, consumers, a load balancer and two replicas."""

import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from otel_deadline.contract.vocabulary import SECOND
from tests.ingest.wire import as_protobuf, request
from tests.pipeline.parts import SHIPPED, MergedCollector, Sink
from tests.servers import Collector, Stage, until
from tests.servers.balancer import Balancer
from tests.servers.http import post_traces
from tests.servers.kafka import Kafka, Topic

from .cluster import Cluster
from .jobs import HANDOFF, Job, send

pytestmark = pytest.mark.integration

PARTITIONS = 3
LATENESS = 2 + PARTITIONS
TOKEN = {"OTEL_DEADLINE_WRITE_TOKEN": "w" * 32}


class Path(ExitStack):
    """Everything but the consumers, which each test starts for itself."""

    def start(self, postgres):
        self.broker = self.enter_context(Kafka())
        self.topic = Topic(self.broker, "otel-deadline", PARTITIONS)
        self.env = {"OTEL_DEADLINE_KAFKA_BROKER": self.broker.address}
        self.backend = self.enter_context(Sink())
        self.edge = self.enter_context(
            MergedCollector(SHIPPED / "kafka/edge.yaml", backend_url=self.backend.url, env=self.env)
        )
        options = ["--export", self.edge.return_url, "--lateness", LATENESS, "--retry-pause", 8]
        self.cluster = self.enter_context(Cluster(postgres.new_database(), *options, size=2, env=TOKEN))
        self.env |= TOKEN | {"OTEL_DEADLINE_STAGE_URL": self.enter_context(Balancer(*self.cluster.addresses)).url}

    @contextmanager
    def consumer(self, **env):
        missed_sooner = {"receivers": {"kafka": {"session_timeout": "4s", "heartbeat_interval": "500ms"}}}
        with Collector(SHIPPED / "kafka/consumer.yaml", missed_sooner, env=self.env | env) as collector:
            yield collector
            if collector.running:
                collector.stop()

    def post(self, body):
        return post_traces(self.edge.url, body)

    def wait_until_consumed(self):
        ends = self.topic.ends()
        until(lambda: all(map(int.__ge__, self.topic.committed(), ends)), 120, pause=0.5)
        self.cluster.wait_until_judged()

    def delegate_two(self):
        """With a consumer running: a handoff that the test will accept in time, and one that nobody will."""
        taken, ignored = Job(), Job()
        self.cluster.wait_until_past("pulse")
        receipts = [each for job in (taken, ignored) for each in (job.start(), job.delegate(accept_within=3))]
        self.overdue = time.time_ns() + (3 + LATENESS + 1) * SECOND
        return taken, ignored, request(*receipts), request(taken.worker("accepted"))

    def assert_timers_wait_for(self, *jobs):
        self.cluster.wait_until_past("ticked", self.overdue)
        until(lambda: self.cluster.total("agent_run_stage_holding") == 2)
        assert [self.cluster.history(job.id, HANDOFF) for job in jobs] == [["pending"]] * len(jobs)

    def assert_only_one_orphan(self, taken, ignored):
        until(lambda: self.cluster.history(ignored.id, HANDOFF) == ["pending", "orphaned"], 120, pause=0.2)
        assert self.cluster.history(taken.id, HANDOFF) == ["pending", "working"]


@pytest.fixture(scope="module")
def path(postgres):
    with Path() as path:
        path.start(postgres)
        yield path


def test_a_request_larger_than_a_record_arrives_whole(path):
    jobs = [Job() for _ in range(300)]
    body = request(*(job.start(padding=job.id * 200) for job in jobs), service="large")
    assert len(as_protobuf(body)) > 1_500_000
    with path.consumer():
        send(path, body)
        until(lambda: path.cluster.replicas[0].metric("agent_run_units", service="large") == 300, pause=0.5)


def test_receipts_wait_at_the_edge_until_their_topic_exists(path):
    job, later = Job(), {"OTEL_DEADLINE_KAFKA_TOPIC": "later", "OTEL_DEADLINE_KAFKA_GROUP": "later"}
    with MergedCollector(SHIPPED / "kafka/edge.yaml", backend_url=path.backend.url, env=path.env | later) as edge:
        assert post_traces(edge.url, request(job.start())).status == 200
        until(lambda: "Will retry" in edge.log())
        Topic(path.broker, "later", 1)
        with path.consumer(**later):
            until(lambda: path.cluster.history(job.id) == ["working"], pause=0.2)


def test_a_consumer_killed_in_mid_batch_loses_nothing(path):
    cluster, jobs = path.cluster, [Job() for _ in range(9)]
    offsets = path.topic.write(0, *(as_protobuf(request(job.start(), *job.verify())) for job in jobs))
    cluster.query(f"ALTER TABLE inbox ADD CONSTRAINT refusal CHECK (position('{jobs[4].id}' IN body) = 0)")
    with path.consumer() as doomed:
        # By the seventh refusal, it has had several turns at committing.
        until(lambda: doomed.log().count("Backing off") >= 7 and cluster.history(jobs[3].id), pause=0.2)
        doomed.kill()
    assert path.topic.committed()[0] <= offsets[4]
    cluster.query("ALTER TABLE inbox DROP CONSTRAINT refusal")
    cluster.wait_until_judged()
    assert [cluster.history(job.id) for job in jobs] == [["complete"]] * 4 + [[]] * 5

    with path.consumer():
        path.wait_until_consumed()
    assert [cluster.history(job.id) for job in jobs] == [["complete"]] * 9


def test_a_lagging_topic_raises_no_false_alarm_and_a_wrong_token_loses_nothing(path):
    with path.consumer():
        taken, ignored, delegations, acceptance = path.delegate_two()
    send(path.cluster.replicas[0], delegations)
    send(path, acceptance)
    with path.consumer(OTEL_DEADLINE_WRITE_TOKEN="wrong") as refused:
        until(lambda: "401" in refused.log())
        path.assert_timers_wait_for(taken, ignored)
    with path.consumer():
        path.assert_only_one_orphan(taken, ignored)


def test_a_broker_that_is_out_of_reach_raises_no_false_alarm(path):
    with path.consumer():
        taken, ignored, delegations, acceptance = path.delegate_two()
        path.broker.popen.send_signal(signal.SIGSTOP)
        try:
            send(path.cluster.replicas[0], delegations)
            send(path, acceptance)
            path.assert_timers_wait_for(taken, ignored)
        finally:
            path.broker.popen.send_signal(signal.SIGCONT)
        path.assert_only_one_orphan(taken, ignored)


def test_replaying_the_topic_from_its_start_changes_no_verdict(path):
    cluster, done, unclaimed = path.cluster, Job(), Job()

    def believed():
        return [sorted(cluster.query(f"SELECT * FROM {table}"), key=str) for table in ("units", "transitions")]

    with path.consumer():
        for body in (*done.sides(), request(unclaimed.start(60), unclaimed.delegate(60, accept_within=1))):
            send(path, body)
        until(lambda: "orphaned" in cluster.history(unclaimed.id, HANDOFF) and "complete" in cluster.history(done.id))
        path.wait_until_consumed()
    before, duplicates = believed(), cluster.total("agent_run_stage_receipts_total", result="duplicate")

    path.topic.commit(dict.fromkeys(range(PARTITIONS), 0))
    with path.consumer():
        path.wait_until_consumed()
        cluster.wait_until_past("pulse")
    assert cluster.total("agent_run_stage_receipts_total", result="duplicate") >= duplicates + 8
    assert believed() == before

    def verdicts(stage):
        return [unit["verdict"] for job in (done, unclaimed) for unit in stage.operation(job.id)]

    with Stage() as empty, path.consumer(OTEL_DEADLINE_STAGE_URL=empty.url, OTEL_DEADLINE_KAFKA_GROUP="rebuild"):
        until(lambda: verdicts(empty) == verdicts(cluster.replicas[0]), pause=0.5)


def test_one_lagging_partition_raises_no_false_alarm_while_the_others_flow(path):
    """Last, because it leaves a record in the topic at which a replay would stop."""
    with path.consumer():
        taken, ignored, delegations, acceptance = path.delegate_two()
        unreadable, _ = path.topic.write(1, b"not OTLP", as_protobuf(acceptance))
        path.topic.write(2, as_protobuf(delegations))
        path.assert_timers_wait_for(taken, ignored)
        first, _, last = path.topic.ends()
        until(lambda: (now := path.topic.committed())[0] > first and now[2] > last, pause=0.5)
        assert path.topic.committed()[1] == unreadable
    path.topic.commit({1: unreadable + 1})
    with path.consumer():
        path.assert_only_one_orphan(taken, ignored)
