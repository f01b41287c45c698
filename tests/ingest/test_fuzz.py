"""Seeded properties. `FUZZ_EXAMPLES=20000` looks further."""

import contextlib
import io
import json
import os
from datetime import UTC

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from otel_deadline.contract.reading import LATEST, MalformedReceipt, read_receipt
from otel_deadline.contract.vocabulary import ATTRIBUTES, EVENTS, IDENTITY
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.ingest import BadRequest, Keys, decode_json, decode_protobuf, encode_json
from otel_deadline_processor.ingest.files import read_file
from otel_deadline_processor.ingest.from_json import decode_saved
from otel_deadline_processor.ingest.keys import Key

from .wire import OPERATION, TIME, as_json, as_protobuf, request, span, through_json, through_protobuf

seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
KEYS = Keys({"k": Key(b"secret")})
SAMPLE = request(
    span(attributes={"deadline": "2030-01-01T00:00:00Z", "margin": 1.5, "signature": "s", "signature.key_id": "k"}),
    span("progress", {"progress.changed": True, "replay.arrived": "2030-01-01T00:00:00Z", "replay.pinned.margin": 1}),
    ordinary=[span("chat")],
)
VALID = {
    "id32": st.just(OPERATION),
    "id16": st.binary(min_size=8, max_size=8).map(bytes.hex),
    "count": st.integers(0, 2**63 - 1),
    "flag": st.booleans(),
    "instant": st.datetimes(timezones=st.just(UTC)).map(lambda instant: instant.isoformat()),
    "seconds": st.integers(0, 2**63 - 1) | st.floats(0, 1e6),
    "label": st.text(min_size=1),
    "digest": st.text(min_size=1),
}
scalars = (
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
anything = st.recursive(
    st.none() | scalars | st.integers() | st.sampled_from(["\ud800", "1e99", "Infinity", "²", "٣", "-", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["intValue", "key", "a"]), inner),
    max_leaves=3,
)


@st.composite
def facts(draw):
    def valid(name):
        kind, _, choices = ATTRIBUTES[name]
        return st.sampled_from(choices) if choices else VALID[kind]

    event = draw(st.sampled_from(list(EVENTS)))
    required = {name: valid(name) for name in (*IDENTITY, *EVENTS[event].required)}
    return event, draw(st.fixed_dictionaries(required, optional={name: valid(name) for name in EVENTS[event].optional}))


@st.composite
def damaged(draw, body):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(body)))
        patch = draw(st.binary(min_size=1, max_size=3))
        body = body[:at] + patch + body[at + draw(st.sampled_from([len(patch), len(patch), 0, 20])) :]
    return body


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def is_refused_or_storable(decoder, body):
    for keys in (None, KEYS):
        with contextlib.suppress(BadRequest):
            for operation, receipts in decoder(body, TIME, keys).receipts.items():
                assert msgspec.msgpack.encode(receipts)
                assert len(decode_saved(encode_json(operation, receipts)).receipts[operation]) == len(receipts)


def is_refused_or_read(content):
    with contextlib.suppress(SetupError):
        for line, _ in read_file(io.BufferedReader(io.BytesIO(content)), "file", warn=len):
            assert 1 <= line <= content.count(b"\n") + 1


@seeded
@given(facts(), st.dictionaries(st.sampled_from(list(ATTRIBUTES)), scalars, max_size=2))
def test_both_decoders_agree_with_the_plain_reading(fact, noise):
    event, attributes = fact[0], fact[1] | noise
    sent = request(span(event, attributes))
    batch = through_protobuf(sent)
    assert batch == through_json(sent)
    try:
        operation, receipt = read_receipt(event, TIME, attributes)
    except MalformedReceipt:
        assert (batch.refused.total(), batch.receipts) == (1, {})
    else:
        assert batch.receipts[operation][0][:6] == receipt[:6]


@seeded
@given(facts(), st.integers(1, LATEST), st.none() | st.integers(0, LATEST), st.booleans(), st.text(), st.booleans())
def test_an_export_reads_back_the_same(fact, time, arrived, trusted, service, has_context):
    _, receipt = read_receipt(fact[0], time, fact[1])
    context = bytes(range(32)) * has_context
    receipt = receipt._replace(arrived=arrived, trusted=trusted, service=service.replace("\0", ""), context=context)
    pinned = {receipt.handoff: {"stall_after": 1_234_567_891, "timeout": 5, "policy.version": "v2"}}
    batch = decode_saved(encode_json(OPERATION, [receipt, receipt], pinned))
    assert (batch.receipts, batch.pinned) == ({OPERATION: [receipt, receipt]}, {OPERATION: pinned})


@seeded
@given(damaged(as_protobuf(SAMPLE)))
def test_damaged_protobuf(body):
    is_refused_or_storable(decode_protobuf, body)


@seeded
@given(damaged(as_json(SAMPLE)))
def test_damaged_json(body):
    is_refused_or_storable(decode_json, body)


@seeded
@given(st.data(), anything)
def test_json_with_any_value_in_any_place(data, value):
    sent = json.loads(as_json(SAMPLE))
    every = list(places(sent))
    node, key = every[data.draw(st.integers(0, len(every) - 1))]
    node[key] = value
    is_refused_or_storable(decode_json, as_json(sent))
    is_refused_or_read(as_json(sent))


@seeded
@given(damaged(as_json(SAMPLE) + b"\n" + json.dumps(SAMPLE, indent=1).encode()))
def test_damaged_files(content):
    is_refused_or_read(content)
