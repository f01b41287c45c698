"""Three replicas, when one of them or their database goes away."""

import signal
import subprocess
import sys
import time

import grpc
import pytest

from otel_deadline.contract.vocabulary import SECOND
from tests.ingest.wire import request
from tests.servers import Stage, until
from tests.servers.postgres import Postgres
from tests.stage.sending import over_grpc

from .cluster import Cluster
from .jobs import HANDOFF, Job, send

pytestmark = pytest.mark.integration


def verdict_counts(cluster):
    return dict(cluster.query("SELECT verdict, count(*) FROM transitions GROUP BY verdict"))


# A frozen replica stands for a lost machine, whose connections nobody closes. It keeps its locks for 3 s by design,
# which leaves a busy machine too little room to be held to 5.
@pytest.mark.parametrize(("fate", "limit"), [(signal.SIGKILL, 5), (signal.SIGSTOP, 15)], ids=["killed", "frozen"])
def test_a_replica_lost_in_mid_sweep_delays_its_timers_briefly_and_each_transition_is_recorded_once(
    postgres, fate, limit
):
    with Cluster(postgres.new_database(), "--lateness", "1", "--retry-pause", "300") as cluster:
        cluster.wait_until_past("ticked")
        cluster.hold_timers(300)
        send(cluster.replicas[0], request(*(Job().start(stall_after=0.1) for _ in range(200))))
        last_timer = time.time_ns() + SECOND // 10
        cluster.wait_until_judged()
        assert verdict_counts(cluster) == {"working": 200}
        cluster.wait_until_past("ticked", last_timer + SECOND)

        with cluster.sweeps_stopped_halfway():
            cluster.hold_timers(0)
            victim = cluster.blocked()[0]
            victim.popen.send_signal(fate)
        lost_at = time.time_ns()
        until(lambda: verdict_counts(cluster).get("stalled") == 200)
        [(last,)] = cluster.query("SELECT max(at) FROM transitions")
        print(f"timers delayed by {(last - lost_at) / SECOND:.2f} s")
        assert last - lost_at < limit * SECOND

        if fate == signal.SIGSTOP:
            victim.popen.send_signal(signal.SIGCONT)
            until(lambda: "able to sweep again" in victim.log())
        else:
            victim.wait()
            victim.start()
        cluster.wait_until_past("ticked")
        assert verdict_counts(cluster) == {"working": 200, "stalled": 200}
        until(lambda: cluster.total("agent_run_transitions_total", verdict="stalled") == 200)
        for replica in cluster.replicas:
            assert replica.metric("agent_run_units") == replica.metric("agent_run_units", verdict="stalled") == 200


def test_receipts_that_a_killed_replica_was_judging_go_to_another(postgres):
    with Cluster(postgres.new_database()) as cluster:
        with cluster.sweeps_stopped_halfway():
            send(cluster.replicas[0], request(*(Job().start() for _ in range(200))))
            cluster.blocked()[0].kill()
        cluster.wait_until_judged()
        assert verdict_counts(cluster) == {"working": 200}


def test_a_restart_of_postgres_gives_retryable_answers_then_recovery_and_no_false_verdict():
    with Postgres(fsync="off") as server, Cluster(server.new_database(), "--retry-pause", "10") as cluster:
        for replica in cluster.replicas:
            replica.metrics()  # Its readers now have connections to lose.
        taken, ignored = Job(), Job()
        delegations = [each for job in (taken, ignored) for each in (job.start(), job.delegate(accept_within=5))]
        acceptance, overdue = request(taken.worker("accepted")), time.time() + 5 + 5
        send(cluster.replicas[0], request(*delegations))
        server.kill()

        for replica in cluster.replicas:
            assert replica.post(acceptance).status == 503
            with pytest.raises(grpc.RpcError) as refusal:
                over_grpc(replica.grpc, acceptance)
            assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
            assert [replica.get(path).status for path in ("/healthz", "/readyz", "/api/units")] == [200, 503, 503]
            assert replica.metric("agent_run_stage_store_up") == 0
        until(lambda: time.time() > overdue + 1)

        server.start()
        until(lambda: all(replica.ready() for replica in cluster.replicas))
        cluster.wait_until_past("ticked")
        send(cluster.replicas[1], acceptance)
        until(lambda: cluster.history(ignored.id, HANDOFF) == ["pending", "orphaned"])
        assert cluster.history(taken.id, HANDOFF) == ["pending", "working"]

        server.restart()
        for replica in cluster.replicas:
            until(replica.ready)
            send(replica, request(Job().start()))
            assert [replica.metric("agent_run_units", verdict="orphaned") for _ in range(5)] == [1] * 5


def test_a_replica_that_starts_while_postgres_is_down_says_so_and_leaves_the_retry_to_its_supervisor():
    with Postgres(fsync="off") as server:
        stage = Stage(db=server.new_database().replace("test@", "test:hunter2@"))
        server.stop()
        done = subprocess.run(stage.command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 1
        assert "Connection refused" in done.stderr
        assert "hunter2" not in done.stderr and "Traceback" not in done.stderr
        server.start()
        with stage:
            send(stage, request(Job().start()))


def test_a_sqlite_store_moves_to_replicas_with_its_history_and_timers(postgres):
    done, unclaimed, url = Job(), Job(), postgres.new_database()

    def everything(stage):
        found = [stage.get(f"/api/operations/{job.id}/receipts").body for job in (done, unclaimed)]
        return found, stage.units(), stage.get(f"/api/operations/{done.id}").json()["history"]

    with Stage("--lateness", "60") as alone:
        for body in (*done.sides(), request(unclaimed.start(), unclaimed.delegate(accept_within=1))):
            send(alone, body)
        before = everything(alone)
        alone.stop()
        command = [sys.executable, "-m", "otel_deadline_processor", "copy", alone.db, url]
        assert "copied 2 operations" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with Stage("--lateness", "60", db=url) as moved:
        assert everything(moved) == before
    with Cluster(url, "--lateness", "0", "--retry-pause", "1") as cluster:
        until(lambda: cluster.history(unclaimed.id, HANDOFF) == ["pending", "orphaned"])
