"""A real Redis, real prefork workers and a running stage."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from celery import chain, chord, group

import otel_deadline as od
from otel_deadline.adapters.celery import CeleryInstrumentor
from tests.celery_tasks import tasks
from tests.celery_tasks.tasks import app, deliver, fail, plain
from tests.servers import ROOT, Process, Stage, free_port, listening, program, until
from tests.servers.environments import environment

pytestmark = pytest.mark.integration

VERIFIED, NOTHING = "complete/verified", "unverified/nothing_expected"


@pytest.fixture(scope="module")
def redis():
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with Process(command, ready=lambda: listening(port)), pytest.MonkeyPatch.context() as patch:
        url = f"redis://127.0.0.1:{port}/0"
        patch.setenv("CELERY_BROKER_URL", url)
        patch.setenv("CELERY_RESULT_BACKEND", url)
        yield url
        app.backend.result_consumer.stop()
        app.close()


@pytest.fixture(scope="module")
def stage(redis):
    """With a lateness that a busy machine keeps to, since the tests look for alarms that must never be raised."""
    with Stage("--lateness", "5") as stage, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_DEADLINE_ENDPOINT", stage.url)
        processor = od.DeadlineSpanProcessor()
        yield stage
        processor.shutdown()


def start_worker(queue, *options, module="tests.celery_tasks.worker", python=sys.executable, **env):
    command = [python, "-m", "celery", "-A", module, "worker", "-Q", queue, "-n", queue, "-l", "info"]
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--pool", "prefork", "-c", "1"]
    process = Process([*command, *quiet, *options], env={"PYTHONPATH": ROOT, **env}, name=f"worker {queue}")
    process._ready = lambda: " ready." in process.log()
    return process


@pytest.fixture(scope="module")
def worker(stage):
    with start_worker("celery", "-c", "8") as worker:
        yield worker


class Operation:
    def __init__(self, stage, operation_id):
        self.stage, self.id = stage, operation_id

    def units(self):
        return self.stage.operation(self.id)

    def becomes(self, run, *handoffs, findings=()):
        """The run's verdict and its handoffs', each as `verdict/reason`."""

        def judged():
            units = sorted(self.units(), key=lambda unit: unit["handoff_id"] is not None)
            said = [f"{unit['verdict']}/{unit['reason']}" for unit in units]
            assert (said[:1], Counter(said[1:])) == ([run], Counter(handoffs))
            assert {finding for unit in units for finding in unit["findings"]} == set(findings)
            return units

        return until(judged, 90, pause=0.2)

    def follows(self, *handoffs):
        """The run takes the verdict of the first handoff named."""
        return self.becomes(handoffs[0].split("/")[0] + "/handoff", *handoffs)


@pytest.fixture
def sending(stage, worker):
    @contextmanager
    def block():
        with od.run("sender", timeout=3600, expect=None) as run:
            yield Operation(stage, run.operation_id)

    return block


LIMITED = "bounded_stop/timeout"
JOINED, NO_JOIN, NO_CALLBACK = VERIFIED, "bounded_stop/cancelled", "stalled/silent"  # Of a chord's own handoff.
ENDINGS = {
    "verified": (lambda _: deliver.delay(), [VERIFIED]),
    "nothing expected": (lambda _: plain.delay(), [NOTHING]),
    "check failed": (lambda _: deliver.delay(passed=False), ["false_complete/check_failed"]),
    "never checked": (lambda _: tasks.forget.delay(), ["false_complete/never_checked"]),
    "error": (lambda _: fail.delay(), ["failed/error"]),
    "retried": (lambda _: tasks.flaky.delay(2), [VERIFIED]),
    "retried quietly": (lambda _: tasks.flaky.delay(1, throw=False, headers={"mine": 1}), [VERIFIED]),
    "out of retries": (lambda _: tasks.hopeless.delay(), ["failed/error"]),
    "long retry": (lambda _: tasks.flaky.delay(1, countdown=900), ["waiting/dependency"]),
    "ignored": (lambda _: tasks.ignore.delay(), [NOTHING]),
    "rejected": (lambda _: tasks.refuse.delay(None), ["failed/error"]),
    "requeued": (lambda path: tasks.refuse.delay(path), [NOTHING]),
    "soft limit": (lambda path: tasks.stuck.apply_async([path], soft_time_limit=4), [LIMITED]),
    "hard limit": (lambda path: tasks.stuck.apply_async([path], time_limit=4), [LIMITED]),
    "child lost": (lambda _: tasks.crash.delay(), ["failed/error"]),
    "expired": (lambda _: plain.apply_async(expires=-1), ["failed/rejected"]),
    "unregistered": (lambda _: app.send_task("missing"), ["failed/rejected"]),
    "no worker": (
        lambda _: plain.apply_async(queue="nobody", otel_deadline={"accept_within": 0.1}),
        ["orphaned/never_accepted"],
    ),
    "by name": (lambda _: app.send_task("deliver", [], {}, 0.1), [VERIFIED]),
    "sends a task": (lambda _: tasks.parent.delay(), ["complete/handoff", VERIFIED]),
    "replaced": (lambda _: (tasks.replaced.s() | deliver.s()).delay(), [VERIFIED, VERIFIED, "bounded_stop/replaced"]),
    "long chain": (lambda _: chain(deliver.s() for _ in range(35)).delay(), [VERIFIED] * 35),
    "broken chain": (lambda _: (deliver.s() | fail.s() | plain.s()).delay(), ["failed/error", VERIFIED]),
    "link": (lambda _: deliver.apply_async(link=[fail.s(), deliver.s()]), ["failed/error", VERIFIED, VERIFIED]),
    "link_error": (lambda _: fail.apply_async(link_error=tasks.report.s()), ["failed/error", NOTHING]),
    "chord": (lambda _: chord([deliver.s()] * 3)(fail.s()), ["failed/error", JOINED, *[VERIFIED] * 3]),
    "chord in a chain": (
        lambda _: (deliver.s() | group(deliver.s(), deliver.s()) | deliver.s() | fail.s()).delay(),
        ["failed/error", JOINED, *[VERIFIED] * 4],
    ),
    "next step cannot be sent": (lambda _: (plain.s() | tasks.takes_nothing.s()).delay(), ["failed/error"]),
    "link cannot be sent": (lambda _: plain.apply_async(link=tasks.takes_nothing.s()), ["failed/error"]),
    "header retries": (lambda _: chord([tasks.flaky.s(2), deliver.s()])(deliver.s()), [JOINED, *[VERIFIED] * 3]),
    "header is slow": (
        lambda _: chord([deliver.s(), deliver.s().set(countdown=900)])(deliver.s()),
        ["waiting/dependency", VERIFIED, "pending/acceptance"],
    ),
    "header fails": (lambda _: chord([fail.s(), deliver.s()])(plain.s()), ["failed/error", VERIFIED, NO_JOIN]),
    "header's chain fails": (
        lambda _: chord([fail.s() | plain.s(), deliver.s()])(plain.s()),
        ["failed/error", VERIFIED, NO_JOIN],
    ),
    "header's child is lost": (
        lambda _: chord([tasks.crash.s(), deliver.s()])(plain.s()),
        ["failed/error", VERIFIED, NO_JOIN],
    ),
    "header fails its check": (
        lambda _: chord([deliver.s(passed=False), deliver.s()])(deliver.s()),
        ["false_complete/check_failed", JOINED, VERIFIED, VERIFIED],
    ),
    "header is empty": (lambda _: chord([], app=app)(deliver.s()), [JOINED, VERIFIED]),
    "header is generated": (lambda _: chord(deliver.s() for _ in range(3))(deliver.s()), [JOINED, *[VERIFIED] * 4]),
    "header is replaced": (
        lambda _: chord([tasks.fans_out.s(), deliver.s()])(deliver.s()),
        [NOTHING, JOINED, JOINED, "bounded_stop/replaced", *[VERIFIED] * 4],
    ),
    "chord in a header": (
        lambda _: chord([chord([deliver.s()] * 2, deliver.s()), deliver.s() | deliver.s()])(deliver.s()),
        [JOINED, JOINED, *[VERIFIED] * 6],
    ),
    "callback is a chain": (lambda _: chord([deliver.s()] * 2)(deliver.s() | deliver.s()), [JOINED, *[VERIFIED] * 4]),
    "callback is a chord": (
        lambda _: chord([deliver.s()] * 2)(chord([deliver.s()] * 2, deliver.s())),
        [JOINED, JOINED, *[VERIFIED] * 5],
    ),
    "callback is a group": (lambda _: chord([deliver.s()] * 2)(group([deliver.s()] * 2)), [JOINED, *[VERIFIED] * 4]),
    "count is lost": (lambda _: chord([tasks.loses_count.s()])(plain.s()), [NO_CALLBACK, NOTHING]),
    "header is ignored": (
        lambda _: chord([tasks.ignore.s(), deliver.s()])(plain.s()),
        [NO_CALLBACK, NOTHING, VERIFIED],
    ),
    "header's chain is ignored": (
        lambda _: chord([tasks.ignore.s() | plain.s(), deliver.s() | deliver.s()])(plain.s()),
        [NO_CALLBACK, NOTHING, VERIFIED, VERIFIED],
    ),
    "callback cannot be sent": (
        lambda _: chord([deliver.s()] * 2)(tasks.takes_nothing.s()),
        [NO_CALLBACK, VERIFIED, VERIFIED],
    ),
    "chains side by side": (
        lambda _: group(
            deliver.s() | deliver.s(passed=False).set(queue="nobody", otel_deadline={"accept_within": 0.1}),
            deliver.s().set(countdown=2) | deliver.s(),
        ).delay(),
        ["orphaned/never_accepted", *[VERIFIED] * 3],
    ),
}


def send_endings(folder):
    """All are sent at once, so that their waits overlap."""
    sent = {}
    for name, (send, _) in ENDINGS.items():
        with od.run("sender", timeout=3600, expect=None) as run:
            send(str(folder / name))
        sent[name] = run.operation_id
    return sent


@pytest.fixture(scope="module")
def endings(stage, worker, tmp_path_factory):
    CeleryInstrumentor().instrument()
    sent = send_endings(tmp_path_factory.mktemp("markers"))
    CeleryInstrumentor().uninstrument()
    return {name: Operation(stage, operation_id) for name, operation_id in sent.items()}


@pytest.mark.parametrize("name", ENDINGS)
def test_ending(endings, name):
    endings[name].follows(*ENDINGS[name][1])


def test_every_ending_with_the_oldest_celery(stage, redis, tmp_path):
    python = environment("celery-older")
    elsewhere = dict.fromkeys(["CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"], redis[:-1] + "2")
    with start_worker(
        "celery", "-c", "4", "-n", "older", module="tests.celery_tasks.older", python=python, **elsewhere
    ):
        said = subprocess.check_output([python, "-m", "tests.celery_tasks.older", tmp_path], env=os.environ | elsewhere)
        for name, operation_id in json.loads(said).items():
            print(name)
            Operation(stage, operation_id).follows(*ENDINGS[name][1])


def test_the_deadline_and_the_choice_to_observe_reach_the_task(worker):
    for enforce in (True, False):
        with od.run("sender", timeout=3600, expect=None, enforce=enforce) as run:
            seen = plain.delay().get(60)
        assert seen == {"operation": run.operation_id, "deadline": str(run.deadline), "enforce": enforce}


def test_outside_a_run_only_a_task_with_terms_is_watched(stage, worker):
    assert plain.delay().get(60) is None
    seen = plain.apply_async(otel_deadline={"timeout": 3600}).get(60)
    until(lambda: [unit["verdict"] for unit in stage.operation(seen["operation"])] == ["unverified"] * 2)


def test_a_run_that_a_task_opens_is_not_left_paused_by_a_retry(stage, worker):
    tasks.own_run.delay().get(60)
    until(lambda: sorted(unit["verdict"] for unit in stage.units(task="own")) == ["bounded_stop", "unverified"])


def test_a_delayed_task_is_no_orphan_while_its_twin_is(sending):
    terms = {"queue": "nobody", "otel_deadline": {"accept_within": 0.1, "timeout": 300}}
    with sending() as operation:
        plain.apply_async(countdown=600, **terms)
        plain.apply_async(eta=datetime.now(UTC) + timedelta(minutes=10), **terms)
        plain.apply_async(**terms)
    operation.follows("orphaned/never_accepted", "pending/acceptance", "pending/acceptance")


def test_a_revoke_is_seen_with_no_worker(sending):
    with sending() as operation:
        group(plain.s(), plain.s()).apply_async(queue="nobody").revoke()
    operation.becomes(NOTHING, "bounded_stop/cancelled", "bounded_stop/cancelled")


def revoke_from_elsewhere(task_id, **options):
    app.control.broadcast("revoke", arguments={"task_id": task_id, **options}, reply=True, limit=1, timeout=60)


def test_a_revoke_from_elsewhere_is_told_by_the_worker(sending):
    revoke_from_elsewhere("unwanted")
    with sending() as operation:
        plain.apply_async(task_id="unwanted")
    operation.becomes(NOTHING, "bounded_stop/cancelled")


def test_a_terminated_task_is_cancelled(sending, tmp_path):
    with sending() as operation:
        result = tasks.stuck.delay(str(tmp_path / "pid"))
    until((tmp_path / "pid").exists)
    revoke_from_elsewhere(result.id, terminate=True, signal="KILL")
    operation.becomes(NOTHING, "bounded_stop/cancelled")


def executions(stage, operation):
    return stage.get(f"/api/operations/{operation.id}/receipts").text.count("agent_run.accepted")


def test_a_killed_child_is_redelivered_as_a_new_execution(stage, sending, tmp_path):
    with sending() as operation:
        tasks.stuck_once.delay(str(tmp_path / "pid"))
    until((tmp_path / "pid").exists)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    operation.follows(VERIFIED)
    until(lambda: executions(stage, operation) == 2)


def test_a_killed_worker_is_lost_until_another_takes_the_task(stage, sending, tmp_path):
    with sending() as busy:  # In a forked child that lives on. It began first, so it would be given up first.
        result = tasks.stuck.apply_async([str(tmp_path / "busy")], otel_deadline={"estimate": 600})
    busy.follows("working/on_track")
    with start_worker("doomed") as doomed:
        with sending() as operation:
            tasks.stuck_once.apply_async([str(tmp_path / "pid")], queue="doomed")
        until((tmp_path / "pid").exists)
        until(lambda: executions(stage, operation))
        doomed.kill()
    operation.follows("stalled/worker_lost")
    busy.follows("working/on_track")
    assert stage.metric("agent_run_transitions_total", task="stuck", verdict="stalled") == 0
    revoke_from_elsewhere(result.id, terminate=True, signal="KILL")
    with app.connection_for_write() as connection:  # As Redis's visibility timeout would, for this message alone.
        channel = connection.default_channel
        for tag, message in channel.client.hgetall("unacked").items():
            if b"doomed" in message:
                channel.qos.restore_by_tag(tag)
    with start_worker("doomed"):
        operation.follows(VERIFIED)
    until(lambda: executions(stage, operation) == 2)


def test_a_child_that_is_recycled_loses_nothing(sending):
    with start_worker("brief", "--max-tasks-per-child", "1"):
        with sending() as operation:
            deliver.apply_async(queue="brief")
        operation.follows(VERIFIED)


def test_200_tasks_behind_8_workers_raise_no_orphan(stage, sending):
    """The last waits 20 s, past its window and the stage's lateness, while the queue ahead of it moves."""
    with sending() as operation:
        group(tasks.work.s(0.8) for _ in range(200)).apply_async(otel_deadline={"accept_within": 8})
    operation.follows(*[VERIFIED] * 200)
    until(lambda: stage.metric("agent_run_transitions_total", task="work", verdict="complete") == 200)
    assert stage.metric("agent_run_transitions_total", task="work", verdict="orphaned") == 0


def test_the_docs_example(stage, redis, tmp_path):
    shop, sender = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "celery.md").read_text(), re.DOTALL)
    (tmp_path / "shop.py").write_text(shop)
    elsewhere = {"CELERY_BROKER_URL": redis[:-1] + "1", "PYTHONPATH": str(tmp_path)}
    with start_worker("celery", "-n", "shop", module="shop", **elsewhere):
        said = subprocess.check_output([sys.executable, "-c", sender], env=os.environ | elsewhere, text=True)
        until(lambda: [unit["verdict"] for unit in stage.operation(said.split()[-1])] == ["complete"] * 2)
