"""Delegation, tickets, nested runs and cancelling."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otel_deadline as od
from otel_deadline.contract import ticket as _ticket
from otel_deadline.testing import capture
from tests.sdk.support import causes, judged, of
from tests.servers import until


@pytest.fixture
def handoff(seen):
    with od.run("export", timeout=300, expect=None) as run:
        return run.delegate("check", expect="evidence", accept_within=30)


def test_a_handoff_is_orphaned_until_it_is_accepted_and_verified(seen, handoff):
    assert judged(seen, handoff, after=31) == "orphaned/never_accepted"
    seen.advance(20)
    with od.accept(handoff.ticket, estimate=10) as worker:
        assert (worker.task, worker.handoff_id, worker.remaining, worker.margin) == ("check", handoff.id, 280, 15)
    assert od.verify(handoff.ticket, lambda: True, source="human") is True
    assert (judged(seen, handoff), judged(seen)) == ("complete/verified", "complete/handoff")


def test_a_redelivery_is_a_new_execution(seen, handoff):
    with od.accept(handoff.ticket) as first:
        first.stop("retrying")
    with od.accept(handoff.ticket) as second:
        second.verify(True)
    assert len({receipt["execution.id"] for receipt in of(seen, "accepted")}) == 2
    assert seen.verdict(handoff) == "complete"


def test_nothing_extends_a_deadline_or_eats_into_the_margin_above(seen):
    with od.run("export", timeout=300, margin=60, expect=None) as run:
        tickets = [run.delegate("check", timeout=timeout, expect=None).ticket for timeout in (900, 280, 100)]
    budgets = []
    for ticket, own in zip([*tickets, tickets[0], tickets[2]], [None, None, None, 50, 900], strict=True):
        with od.accept(ticket, timeout=own) as worker:
            budgets.append((worker.remaining, worker.available))
    assert budgets == [(300, 240), (280, 240), (100, 90), (50, 45), (100, 90)]


@pytest.mark.parametrize("name", [lambda old: old, lambda old: old.id, lambda old: old.ticket])
def test_a_retry_replaces_the_earlier_handoff(seen, name):
    with od.run("export", timeout=900, expect=None) as run:
        old = run.delegate("check", expect=None)
        run.delegate("check", expect=None, replaces=name(old))
    assert judged(seen, old, after=200) == "bounded_stop/replaced"


def test_reject_and_cancel_from_elsewhere(seen, handoff):
    od.cancel(handoff.ticket)
    assert judged(seen, handoff, after=60) == "bounded_stop/cancelled"
    od.reject(handoff.ticket, "wrong_region")
    assert (judged(seen, handoff), seen.receipts[-1]["reason"]) == ("failed/rejected", "wrong_region")


def test_a_worker_can_delegate_in_turn(seen, handoff):
    with od.accept(handoff.ticket) as worker:
        further = worker.delegate("fetch", expect=None)
    assert seen.unit(further).parent_id == handoff.id


def test_a_nested_run_is_an_inline_handoff_and_a_detached_one_a_linked_operation(seen, traces):
    with od.run("export", timeout=100, expect=None) as run:
        with od.run("draft", timeout=500, expect=None) as child:
            assert (child.operation_id, child.remaining, child.available) == (run.operation_id, 100, 90)
        with od.run("reindex", timeout=500, detached=True, expect=None) as other:
            assert (other.remaining, other.handoff_id) == (500, None)
            run.cancel()
            assert not other.cancelled
        assert od.current() is run
    assert of(seen, "delegated")[0]["handoff.inline"] is True
    assert other.operation_id != run.operation_id
    assert traces["reindex"].parent is None
    assert traces["reindex"].links[0].context.span_id == traces["export"].context.span_id


@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt])
def test_a_cancelled_run_asks_its_open_handoffs_to_cancel_once(seen, error):
    with pytest.raises(error), od.run("export", timeout=300, expect=None) as run:
        with od.run("finished", expect=None):
            pass
        run.delegate("withdrawn", expect=None).cancel()
        replaced = run.delegate("check", expect=None)
        current = run.delegate("check", expect=None, replaces=replaced)
        raise error
    asked = [receipt["handoff.id"] for receipt in of(seen, "cancel_requested")]
    assert asked == [seen.unit("withdrawn").handoff_id, current.id]


def test_a_finished_run_leaves_its_handoffs_alone(seen, handoff):
    assert "cancel_requested" not in seen.events


def test_a_cancel_reaches_threads_at_any_depth_and_their_stop_acknowledges_it(seen):
    inside, may_look = threading.Event(), threading.Event()

    def work():
        with od.run("child", expect=None), od.run("grandchild", expect=None) as run:
            inside.set()
            assert may_look.wait(60)
            until(lambda: run.cancelled)
            with pytest.raises(od.RunCancelled), run.step("more"):
                pass

    with ThreadPoolExecutor() as pool, od.run("export", timeout=900, expect=None) as run:
        working = pool.submit(od.bind(work))
        assert inside.wait(60)
        od.cancel(run.ticket)
        unanswered = seen.unit("grandchild", after=31).findings
        may_look.set()
        working.result()
    assert unanswered == ("cancel_unacknowledged",)
    assert causes(seen) == ["cancelled"] * 3
    assert [unit.findings for unit in seen.units(after=31)] == [()] * 3


@pytest.mark.parametrize(
    "carry",
    [
        lambda ticket: json.loads(json.dumps(ticket)),
        lambda ticket: httpx.Headers({"accept": "*/*", **ticket}),
        lambda ticket: {"PATH": "/bin", **{name.upper(): value for name, value in ticket.items()}},
        lambda ticket: {name.encode(): value.encode() for name, value in ticket.items()},
        lambda ticket: {name.title(): f" {value}\r\n" for name, value in ticket.items()},
    ],
)
def test_a_ticket_survives_its_carrier(seen, carry):
    with od.run("export", expect=None) as run:
        handoff = run.delegate("\U0001f50e" * 128, expect=None)
    assert all(name.isalnum() and value.isascii() and " " not in value for name, value in handoff.ticket.items())
    with od.accept(carry(handoff.ticket)) as worker:
        assert worker.handoff_id == handoff.id


STORED = json.loads((Path(__file__).parent / "ticket-v1.json").read_text())
(STORED_TEXT,) = STORED.values()


def test_a_ticket_of_format_1_opens_whole(seen):
    with od.accept(STORED) as run, run.effect("payment-1"):
        assert (run.operation_id, run.handoff_id, run.task) == ("0af7651916cd43dd8448eb211c80319c", "b" * 16, "check")
        assert (run.deadline.isoformat(), run.margin) == ("2100-01-01T00:00:00+00:00", 15)
        assert run.ticket == STORED
    assert of(seen, "effect")[0]["effect.key"] == "d2964f35f0fabea33a980d85b99473fe"


def _forged(**fields):
    return _ticket.read(STORED)._replace(**fields).ticket()


damaged = (
    st.integers(0, len(STORED_TEXT) - 2).map(lambda at: {_ticket.NAME: STORED_TEXT[:at]})
    | st.integers(0, len(STORED_TEXT) - 1).map(
        lambda at: {_ticket.NAME: STORED_TEXT[:at] + chr(ord(STORED_TEXT[at]) ^ 1) + STORED_TEXT[at + 1 :]}
    )
    | st.fixed_dictionaries({_ticket.NAME: st.text() | st.binary() | st.none() | st.lists(st.integers())})
    | st.sampled_from([None, {}, "text", 7, [1], {1: 2}])
    | st.sampled_from(
        [{"operation": "x"}, {"key": 1}, {"deadline": "soon"}, {"margin": -1}, {"task": "x" * 200}, {"handoff": ""}]
    ).map(lambda fields: _forged(**fields))
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(damaged)
def test_a_damaged_ticket_never_raises_and_writes_for_nobody_else(ticket):
    with capture() as seen:
        od.cancel(ticket)
        od.reject(ticket)
        od.reconcile(ticket, "key", committed=True)
        assert od.verify(ticket, lambda: True) is None
        with od.accept(ticket, timeout=60) as run, run.step("work") as step:
            assert step.timeout == 54
        assert (seen.events, seen.unit().task) == (["started", "stopped"], "unreadable-ticket")


def test_the_log_says_what_is_wrong_with_a_ticket_and_quotes_none_of_it(seen, caplog):
    for text in "2" + STORED_TEXT[1:], STORED_TEXT[:-3]:
        od.cancel({_ticket.NAME: text})
    od.cancel({})
    assert [message.split(",")[0] for message in caplog.messages] == [
        "A ticket has a format that this release does not know",
        "A ticket is damaged",
        "A ticket is missing",
    ]
    assert STORED_TEXT[5:25] not in caplog.text


def test_a_ticket_that_was_left_as_text_is_named_as_such(seen, caplog):
    with od.accept('{"oteldeadline": "1"}') as run:
        assert run.task == "unreadable-ticket"
    assert "A ticket is text, where the dictionary was expected" in caplog.text
