"""`until`, on which every test of a real program relies."""

import sys

import pytest

from tests.servers import Process, until


def test_a_state_in_between_may_raise_anything():
    states = iter([[], [{}], [{"task": None}], [{"task": "job"}]])
    assert until(lambda: next(states)[0]["task"].upper(), pause=0) == "JOB"


def test_the_last_error_is_raised_at_the_timeout():
    with pytest.raises(KeyError, match="task"):
        until(lambda: {}["task"], 0, pause=0)
    with pytest.raises(AssertionError, match=r"still \[\]"):
        until(list, 0, pause=0)


def test_a_condition_can_end_the_wait():
    states = iter([lambda: pytest.fail("for good"), lambda: True])
    with pytest.raises(pytest.fail.Exception, match="for good"):
        until(lambda: next(states)())


def test_a_program_that_exits_is_not_waited_for():
    with pytest.raises(RuntimeError, match="exited with 3"), Process([sys.executable, "-c", "exit(3)"], ready=bool):
        pass
