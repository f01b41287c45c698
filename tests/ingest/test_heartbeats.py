"""Heartbeats are read beside receipts, and trusted by the same keys."""

import pytest

from otel_deadline.contract.signing import KEY_ID, signatures
from otel_deadline.contract.vocabulary import HEARTBEAT
from otel_deadline_processor.ingest.batch import Heartbeat
from otel_deadline_processor.ingest.keys import Key, Keys
from tests.ingest.wire import TIME, heartbeat, request, through_json, through_protobuf

WORKER = "0d" * 8
KEYS = Keys({"worker": Key(b"secret"), "verifier": Key(b"secret", frozenset(["outcome_checked"]))})


@pytest.mark.parametrize("through", [through_json, through_protobuf])
def test_a_heartbeat_is_read_and_a_malformed_one_refused(through):
    batch = through(request(heartbeat(WORKER), heartbeat("nonsense"), heartbeat(None), heartbeat(WORKER, 2**63)))
    assert (batch.heartbeats, batch.refused.total(), batch.receipts) == ([Heartbeat(TIME, WORKER)], 3, {})


@pytest.mark.parametrize(
    ("change", "trusted"),
    [({}, True), ({KEY_ID: "verifier"}, False), ({"worker.exited": True}, False), ({"signature.full": None}, False)],
)
def test_only_a_workers_key_vouches_for_a_heartbeat(change, trusted):
    proofs = signatures(b"secret", HEARTBEAT, TIME, {"worker.id": WORKER}) | {KEY_ID: "worker"}
    [read] = through_json(request(heartbeat(WORKER, **proofs | change)), KEYS).heartbeats
    assert read.trusted is trusted
