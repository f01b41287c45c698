import math

import pytest

from otel_deadline.contract.reading import LATEST, LONGEST, MalformedReceipt, read_receipt
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND

from .wire import AT, EXECUTION, HANDOFF, IDENTITY, OPERATION, TIME

BASE = IDENTITY | {"handoff.id": HANDOFF, "task": "export"}


def facts(name, value, event="delegated"):
    return read_receipt(event, TIME, BASE | {name: value})[1].facts


def test_identity_and_handoff_are_fields_and_the_rest_are_facts():
    shouted = {name: value.upper() for name, value in BASE.items() if name.endswith(".id")}
    assert read_receipt("delegated", TIME, BASE | shouted | {"sequence": 3.0, "margin": 1.5}) == (
        OPERATION,
        Receipt(TIME, EXECUTION, 3, "delegated", HANDOFF, {"task": "export", "margin": 1_500_000_000}),
    )


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (AT, TIME),
        ("2026-09-21t14:13:20z", TIME),
        ("2026-09-21T13:13:20-0100", TIME),
        ("2026-09-21 16:43:20+02:30", TIME),
        ("2026-09-21T14:13:20.5-00:00", TIME + SECOND // 2),
        ("2026-09-21T14:13:20.123456789999Z", TIME + 123_456_789),
        ("2016-12-31T23:59:60Z", 1_483_228_800 * SECOND),
        ("9999-12-31T23:59:59-23:59", LATEST),
        ("0001-01-01T00:00:00+23:59", 0),
    ],
)
def test_instants(sent, read):
    assert facts("deadline", sent)["deadline"] == read


@pytest.mark.parametrize(("sent", "read"), [(0, 0), (0.1, SECOND // 10), (1e300, LONGEST), (math.inf, LONGEST)])
def test_durations(sent, read):
    margin = facts("margin", sent)["margin"]
    assert (margin, type(margin)) == (read, int)


def test_sums_fit_in_63_bits():
    assert read_receipt("delegated", 2**64 - 1, BASE)[1].time + 4 * LONGEST < 2**63


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("operation.id", value) for value in ("0a" * 15, "0a" * 16 + "\n", "g" * 32, 10**31, "")),
        *(("sequence", value) for value in (-1, 0.5, math.nan, math.inf, 2**63, True, "7")),
        *(("margin", value) for value in (-0.1, math.nan, -math.inf, True, "15", [15])),
        *(("deadline", value) for value in ("2027-09-21T14:13:20", "2027-02-30T00:00:00Z", "2027-09-21", 1.79e9)),
        *(("task", value) for value in ("x" * 129, 7, b"export")),
        ("handoff.inline", 1),
        ("handoff.id", "H1"),
    ],
)
def test_a_bad_value_is_refused_by_name_and_not_echoed(name, value):
    with pytest.raises(MalformedReceipt, match=f"^agent_run.{name} must be") as refusal:
        facts(name, value)
    assert value == "" or str(value) not in str(refusal.value)


@pytest.mark.parametrize("name", BASE)
def test_a_required_attribute_is_missed(name):
    with pytest.raises(MalformedReceipt, match=f"agent_run.{name} is missing"):
        facts(name, "" if name == "task" else None)


def test_what_the_event_does_not_define_is_dropped_unread():
    assert facts("prompt", "hello") == facts("steps.count", "many") == {"task": "export"}


def test_an_empty_optional_label_is_absent():
    assert facts("outcome.expected", "") == {"task": "export"}


def test_an_unknown_stop_cause_leaves_a_stop_without_one():
    assert facts("stop.cause", "sunspots", "stopped") == {}


def test_any_other_unknown_choice_reads_as_other():
    assert read_receipt("waiting", TIME, BASE | {"wait.id": "w", "wait.kind": "nap"})[1].facts["wait.kind"] == "other"


def test_labels_count_characters_and_lose_only_what_no_database_holds():
    assert facts("task", "😀" * 128)["task"] == "😀" * 128
    assert facts("task", "a\ud800b\0c\nd")["task"] == "a\ufffdb\ufffdc\nd"


@pytest.mark.parametrize(("event", "time"), [("exploded", TIME), ("delegated", -1)])
def test_an_unknown_event_or_a_negative_time_is_refused(event, time):
    with pytest.raises(MalformedReceipt):
        read_receipt(event, time, BASE)
