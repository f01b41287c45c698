"""The module that users test with."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import otel_deadline as od
from otel_deadline._runtime import writer
from otel_deadline.contract.reading import MalformedReceipt
from otel_deadline.testing import capture


def test_stalled_after_ten_minutes_and_not_before():
    with capture() as seen, od.run("export", timeout=3600, estimate=60, expect="report"):
        assert seen.verdict(after=timedelta(minutes=10)) == "working"
        assert seen.verdict(after=600.001) == "stalled"
        assert seen.verdict() == "working"


def test_real_time_does_not_change_what_is_coalesced(seen):
    with od.run("export", expect=None) as run:
        for state in range(10):
            run.progress(state)
            writer._process._on_timer()
    assert seen.events.count("progress") == 2


def test_an_unclear_subject_names_the_tasks(seen):
    with od.run("export", expect=None), od.run("reindex", detached=True, expect=None):
        pass
    with pytest.raises(LookupError, match=r"2 of .*'export', 'reindex'"):
        seen.verdict()
    with pytest.raises(LookupError, match="0 of"):
        seen.verdict("import")


def test_captures_side_by_side_keep_their_own_runs():
    together = threading.Barrier(2, timeout=60)

    def test(name):
        with capture() as seen:
            together.wait()
            with od.run(name, expect=None):
                together.wait()
            return seen.unit().task

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(test, "ab")) == ["a", "b"]


def test_a_receipt_that_the_stage_would_refuse_fails_the_test():
    with pytest.raises(MalformedReceipt), capture(), od.run("export", expect=None) as run:
        run._writer.write("progress", {})


def test_a_killed_run_loses_its_worker_and_writes_no_more(seen):
    with od.run("export", expect=None) as run, od.run("draft", expect=None) as inner, inner.waiting("build"):
        seen.kill(inner)
        assert seen.unit(inner, after=30).verdict == "waiting"
        with od.run("review", expect=None):
            seen.advance(45)
    assert [unit.reason for unit in seen.units()] == ["worker_lost"] * 2
    assert seen.unit(run).verdict == "stalled"
    assert "stopped" not in seen.events


def test_a_queue_that_moves_for_other_operations_makes_no_orphan(seen):
    jobs = []
    for _ in range(7):
        with od.run("request", expect=None) as run:
            jobs.append(run.delegate("job", expect=None))
    for job in jobs[:6]:
        with od.accept(job.ticket):
            seen.advance(30)
    assert [seen.verdict(jobs[6], after=after) for after in (0, 100)] == ["pending", "orphaned"]
