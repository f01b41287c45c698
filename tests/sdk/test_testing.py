"""The module that users test with."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import otel_deadline as od
from otel_deadline.contract.reading import MalformedReceipt
from otel_deadline.testing import capture


def test_stalled_after_ten_minutes_and_not_before():
    with capture() as seen, od.run("export", timeout=3600, estimate=60, expect="report"):
        assert seen.verdict(after=timedelta(minutes=10)) == "working"
        assert seen.verdict(after=600.001) == "stalled"
        assert seen.verdict() == "working"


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
