import pytest

from otel_deadline.judge import judge
from tests.judge.cases import at, receipts_of

CALL = {"at": 20, "event": "call", "call.id": "c", "call.state": "open", "call.kind": "tool", "call.since": 10}
PROGRESS = {"at": 200, "event": "progress", "progress.changed": True}


@pytest.mark.parametrize(
    ("started", "call", "later", "last_healthy"),
    [
        ({}, {"call.longest": 150}, [], 310),
        ({}, {"call.longest": 151}, [], 600),
        ({}, {}, [], 600),
        ({}, {"call.longest": 1, "call.kind": "model"}, [], 600),
        ({}, {"call.longest": 1, "call.timeout": 900}, [], 940),
        ({"stall_after": 500}, {"call.longest": 1}, [], 500),
        ({}, {"call.longest": 1}, [PROGRESS], 500),
        ({}, {"call.longest": 1}, [CALL | {"call.id": "d", "call.timeout": 400}], 440),
    ],
)
def test_a_usually_quick_tool_hangs_after_half_the_default_window(started, call, later, last_healthy):
    receipts = receipts_of([{"at": 0, "event": "started", **started}, CALL | call, *later])
    before, after = (judge(receipts, at(last_healthy) + extra).units[None].verdict for extra in (0, 1))
    assert (before, after) == ("uncertain", "stalled")
