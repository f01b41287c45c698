"""What an adapter for a task queue can say of a handoff, and the verdicts that follow."""

import pytest

import otel_deadline as od
from otel_deadline import integration
from otel_deadline.testing import capture


def send(task, **options):
    with od.run(f"sender of {task}", expect=None) as run:
        return integration.delegate(run, task, expect=None, **options)


def take(handoff):
    with od.accept(handoff.ticket):
        pass


@pytest.mark.parametrize(("queue", "verdict"), [("shared", "pending"), ("elsewhere", "orphaned"), (None, "orphaned")])
def test_tasks_of_other_kinds_move_the_queue_that_they_share(queue, verdict):
    with capture() as seen:
        ahead = send("resize", queue="shared")
        seen.advance(1)
        send("mail", queue=queue)
        seen.advance(100)
        take(ahead)
        seen.advance(100)
        assert seen.verdict("mail") == verdict


@pytest.mark.parametrize("delay", [10, 3600.123456789])
@pytest.mark.parametrize(("window", "verdict"), [(None, "pending"), (110, "orphaned")])
def test_a_delayed_task_joins_the_queue_when_it_is_due(delay, window, verdict):
    with capture() as seen:
        send("mail", queue="shared", delay=delay, accept_within=window)
        seen.advance(delay - 1)
        ahead = send("resize", queue="shared")
        seen.advance(101)
        assert seen.verdict("mail") == "pending"
        take(ahead)
        seen.advance(119)
        assert seen.verdict("mail") == verdict
        seen.advance(2)
        assert seen.verdict("mail") == "orphaned"


def test_a_task_that_was_sent_earlier_and_due_later_hides_no_lost_message():
    with capture() as seen:
        reminder = send("remind", queue="shared", delay=100)
        seen.advance(1)
        send("mail", queue="shared")
        seen.advance(100)
        take(reminder)
        seen.advance(21)
        assert seen.verdict("mail") == "orphaned"


def test_an_attempt_that_is_retried_from_the_start_has_not_failed_and_cancels_nothing():
    with capture() as seen:
        with od.run("attempt", expect=None) as run:
            run.delegate("mail", expect=None)
            integration.stop_unless_resumable(run, "retry")
        assert (seen.verdict("attempt"), seen.verdict("mail")) == ("bounded_stop", "pending")
