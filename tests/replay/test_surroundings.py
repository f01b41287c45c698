"""A Collector's file shows lost workers and moving queues, where it can be sure."""

from otel_deadline.contract.vocabulary import SECOND
from tests.ingest.wire import HANDOFF, TIME, as_json, heartbeat, request, span

WORKER, OTHER = "0d" * 8, "0e" * 8
STARTED = span("started", {"worker.id": WORKER})
AT = "--json", "--at", "2026-09-21T14:16:00Z"  # 160 s after TIME.


def test_a_worker_is_lost_only_if_the_file_goes_on_without_it(replay, tmp_path):
    spans = STARTED, heartbeat(WORKER, TIME + 10 * SECOND)
    assert replay(*AT, file=as_json(request(*spans))).verdicts == ["uncertain/no_deadline"]
    longer = as_json(request(*spans, heartbeat(OTHER, TIME + 100 * SECOND)))
    assert replay(*AT, file=longer).verdicts == ["stalled/worker_lost"]
    (tmp_path / "policy.toml").write_text('version = "1"\n')
    [unit] = replay(*AT, "--policy", "policy.toml", file=longer).units
    assert (unit["reason"], unit["alarms"], unit["changed"]) == ("worker_lost", ["stalled"], False)


def test_a_queue_moves_by_the_files_other_operations(replay):
    def job(operation, *accepted_after, sent=TIME):
        ids = {"operation.id": operation * 32, "handoff.id": HANDOFF}
        accepted = [span("accepted", ids | {"sequence": 1}, TIME + after * SECOND) for after in accepted_after]
        return span("delegated", ids | {"task": "part"}, sent), *accepted

    assert replay(*AT, file=as_json(request(*job("1")))).verdicts == ["orphaned/never_accepted"]
    assert (
        replay(*AT, file=as_json(request(*job("1"), *job("2", 100, sent=TIME - 1)))).verdicts.count(
            "pending/acceptance"
        )
        == 1
    )
