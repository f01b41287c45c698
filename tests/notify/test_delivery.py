"""Delivery from the store, on each engine."""

import pytest

from otel_deadline_processor import metrics
from otel_deadline_processor.outputs.notify import text

from .parts import STAGE_URL, STARTED, Inbox, failure, stopped

FAILED = ("firing", "failed", "task-run")


class Killed(BaseException):
    pass


def test_a_thousand_failures_are_one_summary_and_a_later_one_is_not_lost(notifying):
    stage = notifying()
    for number in range(1000):
        stage.rig.take(failure(), number)
    stage.run_to(1)
    stage.play(failure(2, task="lone"))
    assert list(map(len, stage.inbox.deliveries)) == [1000]
    assert text.summary(stage.inbox.deliveries[0], STAGE_URL) == (
        "1,000 runs need a person",
        ["1,000 failed: task-run in cases", f"{STAGE_URL}/"],
    )
    stage.run_to(31)
    assert list(map(len, stage.inbox.deliveries)) == [1000, 1]


def test_a_steady_trickle_turns_into_summaries(notifying):
    stage = notifying()
    for second in range(60):
        stage.play(failure(second), second)
    stage.run_to(100)
    assert len(stage.inbox.heard) == 60
    assert len(stage.inbox.deliveries) <= 14


def test_a_dead_destination_holds_up_no_other_and_hears_when_it_is_back(notifying):
    dead, alive = Inbox("dead"), Inbox("alive")
    dead.down = True
    stage = notifying(dead, alive)
    stage.play(failure())
    assert (dead.heard, alive.heard) == ([], [FAILED])
    stage.run_to(3000)
    dead.down = False
    stage.run_to(3030)
    assert dead.heard == alive.heard == [FAILED]
    assert stage.rig.metric(metrics.NOTIFICATIONS, destination="dead", result="failed") == 2
    assert stage.rig.metric(metrics.NOTIFICATIONS, result="sent") == 2


def test_what_has_waited_for_a_day_is_dropped_and_rows_go_with_their_operations(notifying):
    stage = notifying(retention=100_000)
    stage.inbox.down = True
    for name in "abc":
        stage.play(failure(), name)
    stage.run_to(90_000)
    assert stage.rig.metric(metrics.NOTIFICATIONS, result="dropped") == 3
    stage.inbox.down = False
    stage.play(failure(90_100, deadline=99_000), "new")
    for second in (180_000, 200_000, 270_000):
        stage.run_to(second)
    assert (stage.inbox.heard, stage.rig.count("notices")) == ([FAILED], 0)


def test_a_message_that_was_on_its_way_at_a_kill_is_sent_by_the_next_stage_and_then_never_again(notifying):
    def kill():
        raise Killed

    first = notifying()
    first.inbox.meanwhile = kill
    with pytest.raises(Killed):
        first.play(failure())
    second = notifying()
    second.run_to(1)
    third = notifying()
    third.run_to(100)
    assert (second.inbox.heard, third.inbox.heard) == ([FAILED], [])


def test_a_change_while_a_message_is_on_its_way_is_not_missed(notifying):
    stage = notifying()
    stage.play([STARTED])
    stage.inbox.meanwhile = lambda: stage.rig.send([STARTED, stopped(61, "natural_finish")])
    stage.run_to(61)
    assert [event for event, _, _ in stage.inbox.heard] == ["firing", "cleared"]


@pytest.mark.integration
@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_one_replica_sends_at_a_time_and_another_takes_over_from_one_that_hangs(notifying):
    first, second = notifying(), notifying()

    def hang():
        second.run_to(29)
        assert second.inbox.heard == []
        second.run_to(31)

    first.inbox.meanwhile = hang
    first.play(failure())
    assert second.inbox.heard == [FAILED]


def test_a_first_start_with_the_option_sends_only_what_is_still_going_on(start, notifying):
    before = start()
    before.send(failure(), "old")
    before.send([STARTED | {"task": "stuck"}], "stuck")
    before.run_to(2000)
    assert before.count("notices") == 0
    stage = notifying()
    stage.run_to(2100)
    stage.rig.send(failure(-7 * 86_400), "from an old spool")
    stage.run_to(2200)
    assert stage.inbox.heard == [("firing", "stalled", "stuck")]


def test_trouble_that_comes_and_goes_while_a_destination_is_down_is_sent_once_it_is_back(notifying):
    stage = notifying()
    stage.inbox.down = True
    stage.play([STARTED | {"task": "first"}], "first")
    stage.play([STARTED | {"at": 1, "task": "second"}], "second")
    stage.run_to(60.5)
    stage.rig.run_to(61.25)  # The second stalls while the sender pauses after its failure with the first.
    stage.deliver()
    for name, at in (("first", 0), ("second", 1)):
        stage.rig.send([STARTED | {"at": at, "task": name}, stopped(61.25, "natural_finish")], name)
    stage.run_to(100)
    stage.inbox.down = False
    for second in (130, 1000):
        stage.run_to(second)
    messages = sorted(text.single(news, STAGE_URL) for [news] in stage.inbox.deliveries)
    assert [each.title for each in messages] == ["Cleared: stalled in first", "Cleared: stalled in second"]
    assert all("It began and ended while messages could not be delivered" in each.lines for each in messages)
