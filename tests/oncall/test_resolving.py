"""What a resolution covers, in a stage whose clock the test moves."""

import pytest

from otel_deadline.judge import judge
from otel_deadline_processor import metrics
from otel_deadline_processor.engine import decisions
from otel_deadline_processor.ingest import encode_json
from otel_deadline_processor.ingest.from_json import decode_json, decode_saved
from otel_deadline_processor.outputs.notify.cause import assess
from otel_deadline_processor.store.copy import copy
from otel_deadline_processor.store.database import connect
from tests.judge.cases import at, hex_id, receipts_of

RUN = {"at": 0, "event": "started", "deadline": 1000, "stall_after": 60, "outcome.expected": "pdf"}
HANDOFF = {"at": 1, "event": "delegated", "handoff": "h", "accept_within": 10, "stall_after": 60}
MOVES = {"event": "progress", "progress.changed": True}


def resolve(rig):
    receipts = decisions.resolve(rig.operation().judgement, rig.stage.clock.now(), "known")
    assert receipts
    rig.send(receipts)


def urgent(rig):
    """What the alerts see. The stored rows and the notifications must agree with it."""
    alerting = ("stalled", "orphaned", "failed", "false_complete", "deadline_exceeded", "timeout_risk")
    counted = {verdict for verdict in alerting if rig.metric(metrics.UNITS, verdict=verdict)}
    counted |= {name for name in ("unreconciled_effect", "looped") if rig.metric(metrics.FLAGGED, finding=name)}
    assert bool(assess(rig.operation()).cause) == bool(counted)
    return counted


def play(rig, steps, resolve_at, until):
    """Send each step when it happens, and resolve the operation on the way."""
    receipts = receipts_of(steps)
    for step, receipt in zip(steps, receipts, strict=True):
        if step["at"] < resolve_at:
            rig.run_to(step["at"])
            rig.send([receipt])
    rig.run_to(resolve_at)
    assert urgent(rig)
    history = rig.history()
    resolve(rig)
    assert not urgent(rig)
    assert rig.history() == history
    for step, receipt in zip(steps, receipts, strict=True):
        if step["at"] >= resolve_at:
            rig.run_to(step["at"])
            rig.send([receipt])
    rig.run_to(until)


FAILS = {"at": 5, "event": "stopped", "stop.cause": "error"}
LOOP = [{"at": 2 + n, **MOVES, "progress.changed": False, "progress.repeats": n + 1} for n in range(7)]
CASES = {
    "a stall runs into its deadline": ([RUN], 1100, "deadline_exceeded", set()),
    "a stall runs out of budget": ([RUN | {"estimate": 500}], 700, "stalled", set()),
    "an orphan takes its parent to the deadline": (
        [RUN | {"stall_after": 5000}, HANDOFF],
        1100,
        "deadline_exceeded",
        set(),
    ),
    "a loop runs into its timeout": (
        [RUN, *LOOP, {"at": 990, "event": "stopped", "stop.cause": "timeout"}],
        1100,
        None,
        set(),
    ),
    "it recovers and stalls again": ([RUN, {"at": 150, **MOVES}], 300, "stalled", {"stalled"}),
    "it recovers and is late": (
        [RUN, {"at": 980, **MOVES}],
        1010,
        "deadline_exceeded",
        {"deadline_exceeded"},
    ),
    "a stall ends in an error": ([RUN, FAILS | {"at": 150}], 200, "failed", {"failed"}),
    "a failure stays one": ([RUN, FAILS], 500, "failed", set()),
    "a restart fails too": (
        [RUN, FAILS, RUN | {"at": 150, "by": "again"}, FAILS | {"at": 150.5, "by": "again"}],
        200,
        "failed",
        {"failed"},
    ),
    "a forecast comes true": (
        [RUN | {"estimate": 2000, "stall_after": 5000}],
        1100,
        "deadline_exceeded",
        {"deadline_exceeded"},
    ),
    "an effect is left open afterwards": (
        [RUN, FAILS, {"at": 150, "event": "effect", "effect.key": "k", "effect.state": "started"}],
        200,
        "failed",
        {"failed", "unreconciled_effect"},
    ),
    "another handoff is orphaned": (
        [RUN | {"stall_after": 5000}, HANDOFF, HANDOFF | {"at": 150, "handoff": "other"}],
        300,
        None,
        {"orphaned"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_something_new_brings_it_back(start, name):
    steps, until, verdict, expected = CASES[name]
    play(rig := start(), steps, 100, until)
    assert verdict in (None, rig.verdict().partition("/")[0])
    assert urgent(rig) == expected


def test_it_survives_duplicates_an_export_and_a_copy_but_no_sender_can_write_it(start, location, tmp_path):
    play(rig := start(), [RUN], 100, 110)
    rig.send([RUN])  # A duplicate makes the stage rewrite the operation's receipts.
    assert not urgent(rig)

    exported, key = encode_json(hex_id("job", 32), rig.operation().receipts), hex_id("job", 32)
    assert judge(decode_saved(exported).receipts[key], at(1100)).units[None].resolved_at == at(100)
    assert judge(decode_json(exported, at(100)).receipts[key], at(1100)).units[None].resolved_at is None

    source, target = connect(location), connect(str(tmp_path / "copy.db"))
    copy([source], target)
    source.close()
    target.close()
    copied = start(db=str(tmp_path / "copy.db"))
    assert [row.resolved_at for row in copied.rows()] == [at(100)]
    assert [match.by for match in copied.reader.find(key[:8])] == ["prefix"]


def test_a_persons_check_is_the_latest_even_if_the_agents_clock_runs_ahead(start):
    rig = start()
    passed = {"at": 20, "event": "outcome_checked", "outcome.verified": True, "outcome.source": "validator"}
    rig.send([RUN, {"at": 19, "event": "stopped", "stop.cause": "natural_finish"}, passed])
    rig.send([decisions.check(rig.operation().judgement.units[None], rig.stage.clock.now(), None, passed=False)])
    assert rig.history() == ["complete", "false_complete"]
