"""The index: finding operations, and the calls between them."""

import pytest

from otel_deadline_processor.engine.search import MOST_MATCHES
from otel_deadline_processor.store import search
from tests.judge.cases import hex_id, receipts_of

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
JOB, HANDOFF, UUID = hex_id("job", 32), hex_id("h"), "123e4567-e89b-12d3-a456-426614174000"
STOPS = {"at": 2, "event": "stopped", "stop.cause": "error"}


def started(**facts):
    [receipt] = receipts_of([{"at": 0, "event": "started", "deadline": 100}])
    return receipt._replace(facts=receipt.facts | {name.replace("_", "."): value for name, value in facts.items()})


@pytest.fixture
def rig(start):
    rig = start()
    steps = [{"at": 0, "event": "started", "ref": "Job-42"}, {"at": 1, "event": "delegated", "handoff": "h"}, STOPS]
    rig.send([each._replace(context=bytes.fromhex(TRACE + "11" * 8 + SPAN)) for each in receipts_of(steps)])
    rig.send([started(ref=UUID)], "other")
    return rig


def found(rig, pasted):
    return [(match.by, match.row.operation, match.row.handoff) for match in rig.reader.find(pasted)]


def test_it_is_found_however_it_was_pasted(rig):
    dashed = f"{JOB[:8]}-{JOB[8:12]}-{JOB[12:16]}-{JOB[16:20]}-{JOB[20:]}"
    ways = {
        "ref": ["Job-42", " job-42\n", '"JOB-42"', "\u201cJob-42\u201d"],
        "operation_id": [JOB.upper(), f"'{JOB}',", f"0x{JOB}", dashed, f"http://s/operations/{JOB}?refresh=1"],
        "trace_id": [
            TRACE,
            TRACE[1:],
            f"00-{TRACE}-{SPAN}-01",
            f"http://j/trace/{TRACE}?uiFind=x",
            f"trace_id={TRACE}",
        ],
        "prefix": [JOB[:4], JOB[:16], f"{JOB[:8].upper()}..."],
    }
    for by, texts in ways.items():
        for pasted in texts:
            assert found(rig, pasted) == [(by, JOB, "")], pasted
    assert found(rig, HANDOFF) == [("handoff_id", JOB, HANDOFF)]
    assert found(rig, f"http://s/operations/{JOB}?handoff={HANDOFF}") == [("operation_id", JOB, HANDOFF)]
    assert found(rig, UUID.replace("-", "").upper()) == [("ref", hex_id("other", 32), "")]
    for nothing in ("", '""', "Job-4", "job42", JOB[:3], "%", "\0", "\ud800", "f" * 32, "x" * 5000):
        assert found(rig, nothing) == []


def test_a_handoff_inherits_the_ref_and_several_matches_are_all_listed(rig):
    rig.run_to(4000)  # The index has a new period by now.
    rig.send([started(ref="Job-42")], "retry")
    assert {operation for _, operation, _ in found(rig, "job-42")} == {JOB, hex_id("retry", 32)}
    assert {row.handoff for row in rig.reader.having("Job-42", TRACE)} == {"", HANDOFF}


def test_keys_expire_with_their_operation(start):
    rig = start(retention=3600)
    rig.send([{"at": 0, "event": "started", "ref": "a"}, STOPS])
    assert rig.count("search_keys") == 1
    rig.run_to(5000)
    assert rig.count("search_keys") == 0


def test_a_full_period_is_followed_by_another_and_an_operation_stays_in_its_own(start, monkeypatch):
    monkeypatch.setattr(search, "_PERIOD_KEYS", 1)
    rig = start(retention=3600)
    first, *later = receipts_of(
        [{"at": 0, "event": "started", "ref": "a"}, {"at": 1, "event": "delegated", "handoff": "h"}, STOPS]
    )
    rig.send([first])
    rig.run_to(2)
    rig.send([{"at": 0, "event": "started", "ref": "a"}, STOPS], "other")
    rig.send(later)
    assert rig.stage.db.query("SELECT count(*) FROM search_keys GROUP BY period ORDER BY period") == [(2,), (1,)]
    assert (len(found(rig, "a")), found(rig, HANDOFF)) == (2, [("handoff_id", JOB, HANDOFF)])
    rig.run_to(100_000)
    assert rig.count("search_keys") == 0


def calls(rig, name):
    return rig.reader.calls(rig.operation(name))


def test_a_callee_is_shown_under_its_caller_by_id_or_by_link(rig):
    rig.send([started(caller_operation_id=JOB, caller_handoff_id=HANDOFF)], "by baggage")
    rig.send([started(caller_trace_id=TRACE, caller_span_id=SPAN)], "by link")
    rig.send([started(caller_trace_id=TRACE, caller_span_id="2" * 16)], "linked to some other span")
    callees = {row.operation: handoff for handoff, row in calls(rig, "job").callees}
    assert callees == {hex_id("by baggage", 32): HANDOFF, hex_id("by link", 32): None}
    assert calls(rig, "by baggage").caller == (JOB, HANDOFF)
    assert calls(rig, "by link").caller_row.ref == "Job-42"
    assert calls(rig, "linked to some other span").caller is None


def test_false_claims_change_nothing_and_the_list_is_bounded(rig):
    before = rig.operation()
    for number in range(MOST_MATCHES + 5):
        rig.take([started(caller_operation_id=JOB)], f"claim {number}")
    rig.send([started(caller_operation_id=hex_id("itself", 32))], "itself")
    assert (rig.operation().state, rig.operation().history) == (before.state, before.history)
    assert (len(calls(rig, "job").callees), calls(rig, "job").more_callees) == (MOST_MATCHES, True)
    assert calls(rig, "itself") == (None, None, (), False)
