import os
import tracemalloc

import pytest

from otel_deadline_processor.ingest import BadRequest, decode_json, decode_protobuf, spans
from otel_deadline_processor.ingest.batch import MAX_ATTRIBUTES, MAX_FIELDS, MAX_RECEIPTS
from otel_deadline_processor.ingest.from_json import decode_saved

from .wire import as_json, field, only, request, span, through_json

OURS = field(1, field(1, b"otel_deadline"))
TOO_MANY = MAX_RECEIPTS + 1


@pytest.mark.parametrize(
    ("items", "in_protobuf", "in_json"),
    [
        ("resources", lambda: field(1, b"") * TOO_MANY, lambda: {"resourceSpans": [{}] * TOO_MANY}),
        (
            "scopes",
            lambda: field(1, field(2, b"") * TOO_MANY),
            lambda: {"resourceSpans": [{"scopeSpans": [{}] * TOO_MANY}]},
        ),
        ("receipts", lambda: field(1, field(2, OURS + field(2, b"") * TOO_MANY)), lambda: request(*[{}] * TOO_MANY)),
    ],
)
def test_too_many_items(items, in_protobuf, in_json):
    with pytest.raises(BadRequest, match=f"more than 250,000 {items}"):
        decode_protobuf(in_protobuf(), None)
    with pytest.raises(BadRequest, match=f"more than 250,000 {items}"):
        through_json(in_json())


def test_ordinary_spans_do_not_count_against_the_limit():
    assert decode_protobuf(field(1, field(2, field(2, b"") * TOO_MANY)), None).skipped == TOO_MANY


@pytest.mark.parametrize(
    ("decoder", "item"), [(decode_protobuf, b"\x0a\0"), (decode_protobuf, b"\x8a\0\0"), (decode_json, b"{},")]
)
def test_a_flood_of_empty_items_is_refused_before_parsing(decoder, item):
    with pytest.raises(BadRequest, match="more than 8,000,000 fields"):
        decoder(item * (MAX_FIELDS + 1), None)


def test_a_large_real_request_is_no_flood(decode):
    prompt = span("chat", {"prompt": "One line, then the next.\n" * 40_000})
    assert only(decode(request(span(), ordinary=[prompt] * 20))).event == "started"


def test_attributes_up_to_the_limit(decode):
    def padded(total):
        return request(span(attributes={f"extra{n}": n for n in range(total - len(span()["attributes"]))}))

    assert only(decode(padded(MAX_ATTRIBUTES))).facts == {"task": "export"}
    assert decode(padded(MAX_ATTRIBUTES + 1)).refused == {"the span has more than 256 attributes": 1}


def test_junk_attributes_are_limited_and_repeats_are_free(decode, monkeypatch):
    monkeypatch.setattr(spans, "MAX_READINGS", 300)

    def receipts(value):
        return request(*(span(attributes={f"extra{n}": value() for n in range(100)}) for _ in range(4)))

    with pytest.raises(BadRequest, match="more than 300 different attributes"):
        decode(receipts(lambda: os.urandom(8).hex()))
    assert not decode(receipts(lambda: "same")).refused
    assert not decode_saved(as_json(receipts(lambda: os.urandom(8).hex()))).refused


def nested(depth):
    return as_json(request(span(), ordinary=["HERE"])).replace(b'"HERE"', b'{"a":' * depth + b"1" + b"}" * depth)


def test_json_may_be_nested_deeply_but_not_without_end():
    assert only(decode_json(nested(800), None)).event == "started"
    for decode in (decode_saved, lambda body: decode_json(body, None)):
        with pytest.raises(BadRequest, match="nested too deeply"):
            decode(nested(1_000_000))


def test_memory_between_requests_is_bounded():
    def traffic(turn):
        extras = ({f"extra{n}": f"{turn}-{i}-{'x' * 300}" for n in range(200)} for i in range(50))
        return as_json(request(*(span(attributes=extra | {"prompt": f"{turn}" * 10**5}) for extra in extras)))

    bodies = [traffic(turn) for turn in range(6)]
    tracemalloc.start()
    try:
        for body in bodies:
            assert not decode_json(body, None).refused
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 10e6 < sum(map(len, bodies)) / 4
