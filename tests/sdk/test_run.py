"""Terms, stop causes, waits, and what a programmer can get wrong."""

import asyncio
import enum
import math
import random
import subprocess
import time
import urllib.error
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

import otel_deadline as od
from otel_deadline._runtime import causes as _causes
from otel_deadline.testing import capture
from tests.sdk.support import causes, judged, of


def test_a_verified_run_writes_its_facts_as_they_happen():
    with capture(start=datetime(2030, 1, 1, tzinfo=UTC)) as seen:
        with od.run(
            "export",
            timeout=timedelta(minutes=5),
            estimate=90,
            stall_after=60,
            verify_within=5,
            expect="report",
            estimate_version="p95",
            policy_version="2",
        ) as run:
            (started,) = seen.receipts
            assert judged(seen) == "working/on_track"
            seen.advance(10)
            run.progress("outline")
            run.verify(lambda: True, source="destination")
        assert started == {
            "event": "started",
            "time": 0,
            "operation.id": run.operation_id,
            "execution.id": started["execution.id"],
            "sequence": 0,
            "task": "export",
            "deadline": "2030-01-01T00:05:00.000000Z",
            "estimate": 90,
            "estimate.version": "p95",
            "margin": 15,
            "stall_after": 60,
            "verify_within": 5,
            "outcome.expected": "report",
            "policy.version": "2",
        }
        assert seen.events == ["started", "progress", "outcome_checked", "stopped"]
        assert [receipt["sequence"] for receipt in seen.receipts] == [0, 1, 2, 3]
        assert judged(seen) == "complete/verified"


def test_done_without_a_check_is_a_false_complete_unless_nothing_is_expected(seen):
    with od.run("export", timeout=300, expect="report"), od.run("chat", detached=True, expect=None):
        pass
    assert judged(seen, "export", after=31) == "false_complete/never_checked"
    assert judged(seen, "chat", after=31) == "unverified/nothing_expected"


@pytest.mark.parametrize(("terms", "margin"), [({"timeout": 20}, 2), ({"timeout": 900}, 15), ({}, 0)])
def test_the_default_margin_is_a_tenth_and_at_most_15_s(seen, terms, margin):
    with od.run("export", expect=None, **terms) as run:
        assert run.margin == margin


def test_the_earlier_of_timeout_and_deadline_holds_in_any_zone(seen):
    due = (seen.now + timedelta(seconds=50)).astimezone(timezone(timedelta(hours=-7)))
    with od.run("export", timeout=100, deadline=due, expect=None) as run:
        assert (run.deadline, run.remaining) == (due, 50)
        seen.advance(60)
        assert run.remaining == 0


def test_a_timeout_counts_from_entry_and_a_scope_can_be_used_again_but_not_twice_at_once(seen):
    scope = od.run("export", timeout=100, expect=None)
    seen.advance(50)
    with scope as first:
        assert first.remaining == 100
        with pytest.raises(RuntimeError, match="already open"), scope:
            pass
    with scope as second:
        assert second.operation_id != first.operation_id


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ValueError("boom"), "error"),
        (OSError(2, "missing"), "error"),
        (TimeoutError(), "timeout"),
        (subprocess.TimeoutExpired("make", 1), "timeout"),
        (httpx.ReadTimeout(""), "timeout"),
        (requests.ConnectTimeout(), "timeout"),
        (urllib.error.URLError(TimeoutError()), "timeout"),
        (asyncio.CancelledError(), "cancelled"),
        (GeneratorExit(), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(0), "natural_finish"),
        (SystemExit(3), "error"),
        (od.BudgetExhausted(), "budget_refused"),
        (ExceptionGroup("", [TimeoutError(), ExceptionGroup("", [od.BudgetExhausted()])]), "timeout"),
        (ExceptionGroup("", [TimeoutError(), KeyError()]), "error"),
    ],
    ids=repr,
)
def test_an_exception_shows_the_cause_and_goes_on(seen, traces, error, cause):
    with pytest.raises(type(error)) as raised, od.run("export", timeout=60, expect=None):
        raise error
    assert raised.value is error
    assert causes(seen) == [cause]
    assert traces["export"].attributes["agent_run.stop.cause"] == cause


def test_a_stated_cause_beats_the_exception_and_the_strongest_stands(seen):
    with pytest.raises(RuntimeError), od.run("export", timeout=60, expect=None) as run:
        run.stop("done_tool", steps=20, done_at=20)
        run.stop("step_limit", condition="max_turns", steps=20, limit=20)
        run.stop("natural_finish")
        raise RuntimeError
    (stopped,) = of(seen, "stopped")
    assert {"stop.condition": "max_turns", "steps.count": 20, "steps.limit": 20}.items() <= stopped.items()
    assert judged(seen) == "bounded_stop/step_limit"


def test_a_framework_can_say_what_its_exceptions_show(seen, monkeypatch, faults):
    faults.expect("tell a stop cause from an exception")
    monkeypatch.setattr(_causes, "_registered", dict(_causes._registered))

    class Retry(Exception): ...

    class Soon(Retry): ...

    class Limit(TimeoutError): ...

    od.register_cause(Retry, "retrying")
    od.register_cause(Limit, lambda error: {"tokens": "token_limit", "time": None}[error.args[0]])
    for error in Soon(), Limit("tokens"), Limit("time"), Limit("breaks the function"):
        with pytest.raises(type(error)), od.run("export", expect=None):
            raise error
    assert causes(seen) == ["retrying", "token_limit", "timeout", "error"]


def test_a_run_can_be_opened_and_closed_from_separate_callbacks(seen, traces):
    run = od.run("graph", timeout=60, expect=None).open()
    assert (od.current(), seen.events) == (None, ["started"])
    with run.use():
        assert traces.stamp()["operation.id"] == od.current().operation_id == run.operation_id
    assert od.current() is None
    run.close(TimeoutError())
    run.close()
    assert causes(seen) == ["timeout"]


def test_a_wait_is_no_stall(seen):
    with od.run("release", timeout=7200, estimate=60, expect=None) as run:
        with run.waiting("build", until=timedelta(hours=1)):
            seen.advance(1800)
            assert judged(seen) == "waiting/dependency"
        assert judged(seen) == "working/on_track"
        with run.waiting("sign-off", approval=True, owner="release-team", until=600, resume_ref="change-7"):
            assert judged(seen) == "waiting/approval"


async def test_timing_out_in_a_wait_is_no_stall(seen):
    with pytest.raises(TimeoutError):
        async with od.run("release", timeout=3600, expect=None) as run, run.waiting("build"):
            await seen.sleep(4000)
    assert judged(seen) == "bounded_stop/timeout"


async def test_a_hang_long_after_a_broken_wait_is_still_a_stall(seen):
    with pytest.raises(TimeoutError):
        async with od.run("release", timeout=3600, expect=None) as run:
            with pytest.raises(KeyError), run.waiting("build"):
                raise KeyError
            await seen.sleep(4000)
    assert judged(seen) == "stalled/timeout_without_progress"


def test_a_pause_is_resumed_as_a_new_execution_under_the_same_deadline(seen):
    with od.run("refund", timeout=7200, estimate=10, expect="refund") as first:
        ticket = first.pause(owner="finance", until=3600, resume_ref="case-7")
    assert judged(seen, after=3000) == "waiting/approval"
    seen.advance(3000)
    with od.resume(ticket) as second:
        assert (second.operation_id, second.remaining, second.margin) == (first.operation_id, 4200, 15)
        assert judged(seen) == "working/on_track"
        second.verify(True)
    assert (seen.verdict(), seen.unit().findings) == ("complete", ())
    assert len({receipt["execution.id"] for receipt in seen.receipts}) == 2


def test_one_approval_does_not_hide_another(seen):
    with od.run("refund", timeout=7200, expect=None) as run:
        run.pause("unrouted")
        run.pause("routed", owner="finance", until=3600, resume_ref="case-7")
    assert judged(seen) == "waiting_unrouted/no_route"


def test_a_key_finds_the_operation_again_only_with_the_same_secret_and_task():
    def identity(secret, task="ship", key=17):
        with capture(secret=secret) as seen, od.run(task, key=key, expect=None) as run, run.effect("label"):
            return run.operation_id, seen.receipts[1]["effect.key"]

    assert identity("one") == identity("one")
    others = identity("two"), identity("one", task="refund"), identity("one", key=18)
    assert len({part for pair in (identity("one"), *others) for part in pair}) == 8


def test_a_key_without_a_secret_warns_once_and_derives_nothing(caplog):
    with capture(secret="") as seen:
        for _ in range(2):
            with od.run("ship", key=17, expect=None):
                pass
        assert len(seen.units()) == 2
    assert caplog.text.count("OTEL_DEADLINE_SECRET") == 1


def test_ids_do_not_follow_the_random_seed(seen):
    for _ in range(2):
        random.seed(0)
        with od.run("export", expect=None):
            pass
    random.seed()
    assert len(seen.units()) == 2


def test_a_step_of_the_wall_clock_moves_no_budget(monkeypatch):
    wall = time.time_ns
    with od.run("export", timeout=600, expect=None) as run:
        monkeypatch.setattr(time, "time_ns", lambda: wall() + 3600 * 10**9)
        with od.run("part", expect=None) as part, od.accept(run.delegate("other", expect=None).ticket) as other:
            assert all(500 < each.remaining <= 600 for each in (run, part, other))


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        (lambda run: od.run("a", timeout=1), "expect"),
        (lambda run: od.run("a", expect=True), "expect"),
        (lambda run: od.run("a", expect=""), "expect"),
        (lambda run: od.run(print, expect=None), "task"),
        (lambda run: od.run("a", timeout=-1, expect=None), "timeout"),
        (lambda run: od.run("a", timeout="60", expect=None), "timeout"),
        (lambda run: od.run("a", timout=1, expect=None), "timout"),
        (lambda run: od.run("a", estimate=math.nan, expect=None), "estimate"),
        (lambda run: od.run("a", margin=timedelta(seconds=-1), expect=None), "margin"),
        (lambda run: od.run("a", deadline=datetime(2030, 1, 1), expect=None), "deadline"),
        (lambda run: od.run("a", deadline=1.9e9, expect=None), "deadline"),
        (lambda run: run.delegate("a"), "expect"),
        (lambda run: run.delegate("a", expect=None, accept_within=-1), "accept_within"),
        (lambda run: run.delegate("a", expect=None, replaces="nonsense"), "replaces"),
        (lambda run: run.step("a", needs=-1), "needs"),
        (lambda run: run.step("a", attempts=0), "attempts"),
        (lambda run: run.stop("bored"), "cause"),
        (lambda run: run.stop("step_limit", steps=-1), "steps"),
        (lambda run: run.stop("error", condition=ValueError("text")), "condition"),
        (lambda run: run.progress(), "state"),
        (lambda run: run.progress(total=3), "done"),
        (lambda run: run.progress(done=-1), "done"),
        (lambda run: run.waiting(Path("/home/someone")), "name"),
        (lambda run: run.pause(until=datetime(2030, 1, 1)), "until"),
        (lambda run: run.verify(True, source="model"), "source"),
        (lambda run: run.verify("report.pdf"), "check"),
        (lambda run: od.reconcile(run.ticket, "a", committed=None), "committed"),
        (lambda run: od.reject(run.ticket), "ticket"),
        (lambda run: od.register_cause(KeyError, "bored"), "cause"),
        (lambda run: od.DeadlineSpanProcessor("http://localhost:4318"), "exporter"),
    ],
)
def test_a_mistake_raises_at_once_and_names_the_argument(seen, mistake, named):
    with od.run("export", expect=None) as run:
        with pytest.raises((TypeError, ValueError), match=named):
            mistake(run)
        assert seen.events == ["started"]


class Kind(enum.Enum):
    EXPORT = "export"


labels = st.text(st.characters(), max_size=3).map(lambda text: text * 70) | st.sampled_from(
    ["\ud800\0", Kind.EXPORT, 7]
)
amounts = st.floats(min_value=0) | st.integers(min_value=0) | st.sampled_from([10**400, Decimal("1.5")])
durations = amounts | st.timedeltas(min_value=timedelta(0))
instants = st.datetimes(timezones=st.just(timezone(timedelta(hours=14))))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(labels, durations, instants, st.lists(st.tuples(amounts, amounts), max_size=14), st.integers(min_value=0))
def test_no_value_makes_a_receipt_that_the_stage_refuses(label, length, at, reports, steps):
    with capture() as seen:
        with od.run(label, timeout=length, estimate=length, margin=length, stall_after=length, expect="x" * 200) as run:
            handoff = run.delegate(label, deadline=at, accept_within=length, policy_version=label, expect=None)
            for done, total in reports:
                seen.advance(1)
                run.progress(done=done, total=total)
            run.pause(label, owner=label, until=at)
            run.pause(until=length)
            run.stop("error", condition=label, steps=steps * 10**19)
        with od.accept(handoff.ticket, estimate=length) as worker:
            worker.verify(od.Outcome(False, label))
        od.reject(handoff.ticket, label)
        assert worker.handoff_id == handoff.id
        assert len(seen.units()) == 2  # Reading validates each receipt.
