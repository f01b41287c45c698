"""A worker whose heartbeats stop is lost, and no other is."""

import socket
import sys
from types import SimpleNamespace

import pytest

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge
from otel_deadline_processor import metrics
from otel_deadline_processor.engine import liveness, review
from otel_deadline_processor.engine.reconnections import Reconnections
from otel_deadline_processor.ingest import Batch, encode_json
from otel_deadline_processor.ingest.batch import Heartbeat
from otel_deadline_processor.ingest.from_json import decode_saved
from otel_deadline_processor.store import workers
from tests.judge.cases import at, hex_id, receipts_of

STARTED = {"at": 0, "event": "started", "worker.id": "p", "deadline": 86_400, "estimate": 9}
WORKING, LOST = "working/on_track", "stalled/worker_lost"


def beat(rig, worker="p", *, dated=None, exited=False, trusted=True, **sender):
    heartbeat = Heartbeat(at(rig.time.now + rig.time.step if dated is None else dated), hex_id(worker), exited, trusted)
    rig.stage.take([Batch(heartbeats=[heartbeat], **sender)])
    rig.sweep()


def live(rig, until, worker="p", *, slow=0, **sender):
    while rig.time.now < until:
        rig.run_to(min(rig.time.now + 10, until))
        beat(rig, worker, dated=rig.time.now + rig.time.step - slow, **sender)


def exported(rig, second, name="job", handoff=None):
    """The verdict that the operation's export replays to."""
    operation = rig.operation(name)
    batch = decode_saved(encode_json(operation.id, operation.receipts, answers=operation.state.answers))
    answers = batch.answers[operation.id].as_of(at(second))
    unit = judge(batch.receipts[operation.id], at(second), None, answers).units[hex_id(handoff)]
    return f"{unit.verdict}/{unit.reason}"


def test_a_worker_is_lost_35_seconds_after_its_last_heartbeat_and_clears_at_the_next(start):
    rig = start()
    rig.send([STARTED])
    live(rig, 100)
    rig.run_to(134)
    assert rig.verdict() == WORKING
    rig.run_to(135)
    assert rig.verdict() == exported(rig, 135) == LOST
    assert rig.operation().judgement.units[None].lost_since == at(100)
    assert exported(rig, 134) == WORKING
    beat(rig)
    assert rig.history() == ["working", "stalled", "working"]


def test_a_worker_none_of_whose_heartbeats_came_is_lost(start):
    rig = start()
    rig.send([STARTED])
    rig.run_to(35)
    assert rig.verdict() == LOST


def test_a_worker_killed_in_a_wait_settles_and_everything_about_it_expires(start):
    rig = start(retention=100)
    rig.send([STARTED, {"at": 0, "event": "waiting", "wait.id": "w", "wait.kind": "dependency"}])
    rig.run_to(35)
    assert rig.verdict() == LOST
    for second in (3601, 3702, 7400):
        rig.run_to(second)
    assert [rig.count(table) for table in ("operations", "units", "watchers", "workers")] == [0, 0, 0, 0]


def test_an_exit_is_reported_once_the_receipts_on_their_way_have_had_their_time(start):
    rig = start(lateness=5)
    rig.send([STARTED])
    rig.send([STARTED], "finishes")
    beat(rig, exited=True)
    rig.run_to(4)
    rig.send(receipts_of([STARTED, {"at": 0, "event": "stopped", "stop.cause": "natural_finish"}]), "finishes")
    rig.run_to(5)
    assert rig.verdict() == LOST
    assert "stalled" not in rig.history("finishes")


def test_an_idle_worker_that_begins_a_run_is_not_lost(start):
    rig = start()
    beat(rig)
    rig.run_to(50)
    rig.send([STARTED | {"at": 50}])
    assert rig.history() == ["working"]
    rig.run_to(85)
    assert rig.verdict() == LOST


@pytest.mark.parametrize("forged", [{"trusted": False}, {"dated": 10}], ids=["unsigned", "replayed"])
def test_a_forged_heartbeat_neither_kills_nor_revives(start, forged):
    rig = start()
    rig.send([STARTED])
    live(rig, 20)
    beat(rig, exited=True, **forged)
    rig.run_to(54)
    assert rig.verdict() == WORKING
    beat(rig, **forged)
    rig.send([STARTED])
    rig.run_to(55)
    assert rig.verdict() == LOST


def test_a_heartbeat_judges_nothing_and_is_no_receipt(start, monkeypatch):
    rig = start()
    beat(rig)
    assert not rig.reader.ever_received()
    rig.send([STARTED])
    monkeypatch.setattr(review, "judge", None)
    live(rig, 100)
    assert rig.metric(metrics.SET_ASIDE) == 0
    assert (rig.count("workers"), rig.count("receipts")) == (1, 1)


def test_a_lost_workers_operations_are_judged_a_bounded_number_at_a_time(start, monkeypatch):
    monkeypatch.setattr(liveness, "_A_SWEEP", 4)
    rig = start()
    for name in range(10):
        rig.take([STARTED], name)
    rig.run_to(34)
    rig.time.now, lost = 35, []
    for _ in range(3):
        rig.stage.sweep()
        lost.append(len(rig.rows(verdict="stalled")))
    assert lost == [4, 8, 10]


def test_plain_progress_in_the_same_sweep_does_not_hide_the_loss(start):
    rig = start()
    started, progress = receipts_of([STARTED, {"at": 1, "event": "progress", "progress.changed": True}])
    rig.send([started])
    rig.run_to(34)
    rig.time.now = 35
    rig.send([progress])
    assert rig.verdict() == LOST


def test_a_restart_of_the_stage_loses_only_the_worker_that_died(start):
    rig = start()
    rig.send([STARTED])
    rig.send([STARTED | {"worker.id": "q"}], "dead")
    rig.time.now = 300
    rig = start()
    live(rig, 340)
    assert (rig.history(), rig.verdict("dead")) == (["working"], LOST)


@pytest.mark.parametrize("monotonic_runs", [False, True], ids=["suspended", "stopped"])
def test_a_host_that_sleeps_with_its_stage_loses_no_worker(start, monotonic_runs):
    rig = start(max_hold=60)
    rig.send([STARTED | {"stall_after": 9000}])
    live(rig, 20)
    if monotonic_runs:
        rig.time.now += 3600
    else:
        rig.time.step = 3600
    rig.sweep()
    live(rig, rig.time.now + 150)
    assert rig.history() == ["working"]
    rig.run_to(rig.time.now + 35)
    assert rig.verdict() == LOST


def test_a_refused_address_loses_no_worker_however_long_that_lasts(start):
    rig = start(max_hold=20)
    rig.send([STARTED])
    rig.send([STARTED | {"worker.id": "q"}], "elsewhere")
    beat(rig, address="192.0.2.1")
    beat(rig, "q", address="192.0.2.2")
    for second in range(10, 200, 10):
        rig.stage.liveness.note_refusal("192.0.2.1", rig.stage.clock.now())
        rig.run_to(second)
    assert (rig.history(), rig.verdict("elsewhere")) == (["working"], LOST)
    rig.run_to(260)
    assert rig.verdict() == LOST


def test_refusals_hide_no_death_of_a_worker_that_was_heard_beside_them(start):
    rig = start()
    rig.send([STARTED])
    for second in range(10, 110, 10):
        rig.stage.liveness.note_refusal("192.0.2.1", rig.stage.clock.now())
        if second <= 60:
            beat(rig, address="192.0.2.1")
        rig.run_to(second)
    assert rig.verdict() == LOST


def test_total_silence_behind_a_collector_is_believed_only_after_max_hold(start):
    rig = start(max_hold=200)
    rig.send([STARTED])
    live(rig, 60, through_collector=True)
    rig.run_to(200)
    beat(rig, "first to come back", through_collector=True)
    live(rig, 210, through_collector=True)
    rig.run_to(444)
    assert rig.history() == ["working"]
    rig.run_to(445)
    assert rig.verdict() == LOST


def test_another_workers_heartbeats_show_that_the_collector_is_up(start):
    rig = start()
    rig.send([STARTED])
    beat(rig, through_collector=True)
    live(rig, 40, "q", through_collector=True)
    assert rig.verdict() == LOST


@pytest.mark.parametrize(("answers", "verdict"), [(True, LOST), (False, WORKING)], ids=["up", "frozen"])
def test_workers_that_fall_silent_together_are_lost_if_their_collector_answers(start, answers, verdict):
    rig = start()
    rig.stage.liveness.collector_is_up = lambda: rig.time.now < 12 or (answers and rig.time.now > 20)
    for name in "pqrs":
        rig.send([STARTED | {"worker.id": name}], name)
        beat(rig, name, through_collector=True)
    rig.run_to(35, each_second=lambda: None)
    assert {rig.verdict(name) for name in "pqrs"} == {verdict}


@pytest.mark.parametrize(("reconnects_at", "verdict"), [({22, 32}, LOST), (set(), WORKING)], ids=["up", "frozen"])
def test_a_collector_that_reconnects_over_grpc_is_up(start, reconnects_at, verdict):
    rig = start()
    rig.stage.liveness.reconnections = SimpleNamespace(look=lambda _: rig.time.now in reconnects_at)
    rig.send([STARTED])
    beat(rig, through_collector=True)
    rig.run_to(35, each_second=lambda: None)
    assert rig.verdict() == verdict


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists connections")
def test_only_a_connection_that_replaces_one_from_the_same_host_is_a_reconnection():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        ours, others = Reconnections(address[1]), Reconnections(address[1])

        def look():
            return ours.look("ipv4:127.0.0.1"), others.look("ipv6:[2001:db8::1]")

        with socket.create_connection(address), server.accept()[0]:
            assert look() == look() == (False, False)
        with socket.create_connection(address), server.accept()[0]:
            assert look() == (True, False)
        assert look() == (False, False)


def test_a_silent_worker_whose_lock_is_held_is_not_lost_until_it_dies(start):
    rig, local = start(), {hex_id("p"): True}
    rig.stage.liveness.local_workers = lambda: local
    rig.send([STARTED])
    for second in (35, 70):
        rig.run_to(second)
    assert rig.history() == ["working"]
    local[hex_id("p")] = False
    rig.run_to(105)
    assert rig.verdict() == LOST


def test_a_clock_that_is_a_little_slow_misses_no_deadline(start):
    rig = start()
    rig.run_to(20)
    beat(rig, dated=0)
    rig.send([STARTED | {"deadline": 100}])
    live(rig, 119, slow=20)
    assert "deadline_exceeded" not in rig.history()
    live(rig, 120, slow=20)
    assert rig.verdict() == exported(rig, 120) == "deadline_exceeded/running"


def test_a_slow_clock_gets_its_whole_time(start):
    rig = start()
    rig.run_to(660)
    beat(rig, dated=0)
    rig.send([STARTED | {"deadline": 300}])
    live(rig, 940, slow=660)
    assert rig.history() == ["working"]
    assert exported(rig, 940) == WORKING
    live(rig, 960, slow=660)
    assert rig.verdict() == "deadline_exceeded/running"


def test_a_fast_clock_hides_no_death(start):
    rig = start()
    rig.send([STARTED | {"at": 3600}])
    beat(rig, dated=3600)
    rig.run_to(35)
    assert rig.verdict() == LOST


def test_a_new_stores_backlog_loses_no_worker_until_it_has_come(start):
    rig = start(retry_pause=100)
    rig.send([STARTED | {"at": -50}])
    rig.run_to(99)
    assert rig.history() == ["working"]
    rig.run_to(100)
    assert rig.verdict() == LOST


def test_heartbeats_that_waited_in_a_queue_are_not_taken_for_a_slow_clock(start):
    rig = start()
    live(rig, 20)
    rig.run_to(2000)
    for dated in range(30, 200, 10):
        beat(rig, dated=dated)
    assert rig.reader.worker(hex_id("p")).behind == 0


@pytest.mark.parametrize(("wrote_at", "verdict"), [(5, LOST), (25, WORKING)], ids=["before", "after"])
def test_a_fork_that_works_on_after_its_parent_has_taken_the_run_over(start, wrote_at, verdict):
    rig = start()
    progress = {"at": wrote_at, "event": "progress", "progress.changed": True, "by": "fork"}
    parent, fork, progress = receipts_of([STARTED, STARTED | {"by": "fork", "worker.id": "q"}, progress])
    rig.send([parent])
    live(rig, 20)
    rig.run_to(25)
    rig.send([fork._replace(time=fork.time - 1), progress])
    live(rig, 100, "q")
    assert rig.verdict() == verdict
    rig.run_to(135)
    assert rig.verdict() == LOST


@pytest.mark.integration
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_replicas_share_what_they_hear(start, monkeypatch):
    one, other = start(), start()
    one.send([STARTED])
    live(other, 100)
    one.sweep()
    assert one.history() == ["working"]

    def lose_it_meanwhile(*arguments, **options):
        monkeypatch.setattr(workers, "watch", watch)
        other.run_to(135)
        watch(*arguments, **options)

    watch = workers.watch
    one.take([STARTED], "being judged")
    one.stage.db.query("UPDATE inbox SET arrived = ?", at(135))  # Or it would hold the other's watermark.
    monkeypatch.setattr(workers, "watch", lose_it_meanwhile)
    one.sweep()
    other.sweep()
    assert one.verdict() == one.verdict("being judged") == LOST


QUEUED = [{"at": 0, "event": "started"}, {"at": 0, "event": "delegated", "handoff": "h"}]


def test_a_moving_queue_has_no_orphans_but_its_lost_job(start):
    rig, jobs = start(), {}
    for number in range(12):
        steps = [*QUEUED, {"at": 30 * (number + 1), "event": "accepted", "handoff": "h"}]
        jobs[number] = [each._replace(time=each.time + number * SECOND // 10) for each in receipts_of(steps)]
        rig.take(jobs[number][:2], number)
    for number, job in jobs.items():
        rig.run_to(30 * (number + 1) + 2)
        if number != 5:
            rig.send(job[2:], number)
        if number == 9:
            assert rig.verdict(11, "h") == exported(rig, rig.time.now, 11, "h") == "pending/acceptance"
    assert [number for number in jobs if "orphaned" in rig.history(number, "h")] == [5]
    rig.run_to(1000)
    assert rig.count("queues") == 0


def test_an_orphan_is_cleared_when_its_queue_moves_again(start):
    rig = start()
    ahead = receipts_of([*QUEUED, {"at": 300, "event": "accepted", "handoff": "h"}])
    rig.send(ahead[:2], "ahead")
    rig.send([each | {"at": 1} for each in QUEUED])
    rig.run_to(300)
    rig.send(ahead[2:], "ahead")
    assert rig.history("job", "h") == ["pending", "orphaned"]
    rig.run_to(330)
    assert rig.verdict("job", "h") == exported(rig, 330, "job", "h") == "pending/acceptance"
    rig.run_to(421)
    assert rig.verdict("job", "h") == "orphaned/never_accepted"


def test_a_delayed_task_waits_behind_tasks_of_other_kinds(start):
    rig = start()
    started, sent = QUEUED[0], QUEUED[1] | {"handoff.queue": "shared"}
    rig.send([started, sent | {"task": "mail", "handoff.delay": 60, "accept_within": 180}])
    rig.run_to(170)
    rig.send([started, sent | {"at": 59}, {"at": 170, "event": "accepted", "handoff": "h"}], "ahead")
    rig.run_to(290)
    assert rig.history("job", "h") == ["pending"]
    rig.run_to(291)
    assert rig.verdict("job", "h") == "orphaned/never_accepted"
