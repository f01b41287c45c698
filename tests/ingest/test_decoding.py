"""What both encodings must do alike, then what the OTLP specification asks of each."""

import json

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.ingest import BadRequest, Batch, decode_json, decode_protobuf

from .wire import (
    ARRIVED,
    EXECUTION,
    IDENTITY,
    OPERATION,
    TIME,
    as_json,
    as_protobuf,
    field,
    only,
    pair,
    request,
    span,
    through_json,
    through_protobuf,
)


def test_a_receipt_gets_its_service_context_and_arrival(decode):
    batch = decode(request(span(attributes={"margin": 15, "estimate": 0.0}, parentSpanId="33" * 8)))
    facts = {"task": "export", "margin": 15 * SECOND, "estimate": 0}
    context = bytes.fromhex("11" * 16 + "22" * 8 + "33" * 8)
    assert batch == Batch({OPERATION: [Receipt(TIME, EXECUTION, 0, "started", None, facts, "agent", context, ARRIVED)]})


def test_false_and_zero_are_values(decode):
    assert only(decode(request(span("progress", {"progress.changed": False})))).facts == {"progress.changed": False}


def test_each_resource_has_its_own_service(decode):
    resources = [request(span(), service=name)["resourceSpans"][0] for name in ("a", "b" * 500, 7, "none")]
    del resources[-1]["resource"]
    receipts = decode({"resourceSpans": resources}).receipts[OPERATION]
    assert [receipt.service for receipt in receipts] == ["a", "b" * 128, "", ""]


def test_ordinary_spans_are_counted_and_nothing_else(decode):
    assert decode(request(span(name="chat"), ordinary=[span(), span(name="agent_run.pulse")])) == Batch(skipped=3)


@pytest.mark.parametrize("scope", [{"name": "otel_deadline.verdicts"}, {"name": "OTEL_DEADLINE"}, {}, None])
def test_only_the_exact_scope_holds_receipts(decode, scope):
    assert decode({"resourceSpans": [{"scopeSpans": [{"scope": scope, "spans": [span()]}]}]}) == Batch(skipped=1)


def test_probes(decode):
    assert decode(request({"name": "agent_run.pulse", "startTimeUnixNano": "42"})) == Batch(probes=[42])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (span(attributes={"task": None}), "agent_run.task is missing from agent_run.started"),
        (span(attributes={"deadline": "SECRET"}), "agent_run.deadline must be an RFC 3339 instant"),
        (span(attributes={"margin": {"doubleValue": "NaN"}}), "agent_run.margin must be"),
        (span(attributes={"task": {"arrayValue": {"values": [{"stringValue": "SECRET"}]}}}), "agent_run.task must be"),
        (span(attributes={"margin": {"kvlistValue": {}}}), "agent_run.margin must be"),
        (span(attributes={"task": {"bytesValue": "SECRETS="}}), "agent_run.task must be"),
        (span("SECRET", {"execution.id": None}), "execution.id is missing"),
        (span(time=0), "no start time"),
    ],
)
def test_a_malformed_receipt_is_refused_alone(decode, bad, cause):
    batch = decode(request(bad, span(), bad))
    [(message, count)] = batch.refused.items()
    assert (count, len(batch.receipts[OPERATION])) == (2, 1)
    assert cause in message
    assert "SECRET" not in message


def test_attributes_of_no_event_or_another_are_dropped_even_if_malformed(decode):
    for extra in ({"prompt": "SECRET"}, {"steps.count": 3}, {"steps.count": "x"}, {"margin": {}}, {"reason": ""}):
        receipt = span(attributes=extra)
        receipt["attributes"] += [pair("task", "unprefixed"), {}]
        assert only(decode(request(receipt))).facts == {"task": "export"}


def test_the_network_cannot_say_when_a_receipt_arrived(decode):
    notes = {"replay.arrived": "2001-01-01T00:00:00Z", "replay.untrusted": True, "replay.pinned.margin": 5}
    assert decode(request(span(attributes=notes))) == decode(request(span()))


@pytest.mark.parametrize("ids", [{"traceId": ""}, {"spanId": "22"}])
def test_a_receipt_without_usable_span_ids_is_kept(decode, ids):
    assert only(decode(request(span(**ids)))).context == b""


@pytest.mark.parametrize(("name", "digits"), [("operation.id", 32), ("execution.id", 16)])
def test_an_id_of_the_right_length_must_still_be_hex(decode, name, digits):
    def read(text):
        return decode(request(span(attributes={name: text})))

    assert read("aB" * (digits // 2)) == read("ab" * (digits // 2))
    assert read("g" * digits).refused == {f"agent_run.{name} must be a string of {digits} hex digits": 1}


def test_receipts_do_not_share_their_facts(decode):
    first, second = decode(request(span(), span())).receipts[OPERATION]
    assert first.facts is not second.facts


def test_an_empty_request_succeeds(decode):
    assert decode({}) == decode({"resourceSpans": []}) == Batch()


def test_protobuf_from_the_stock_sdk():
    tracer = TracerProvider(resource=Resource({"service.name": "stock"})).get_tracer("otel_deadline", "9.9")
    attributes = {f"agent_run.{name}": value for name, value in (IDENTITY | {"task": "輸出"}).items()}
    sent = tracer.start_span("agent_run.started", attributes=attributes, start_time=TIME)
    sent.add_event("ignored")
    sent.end(TIME)
    receipt = only(decode_protobuf(encode_spans([sent]).SerializeToString(), None))
    assert (receipt.time, receipt.facts, receipt.service) == (TIME, {"task": "輸出"}, "stock")
    assert receipt.context.hex() == f"{sent.context.trace_id:032x}{sent.context.span_id:016x}"


def test_protobuf_leaves_ordinary_spans_unparsed_and_ignores_unknown_fields():
    unparseable = field(1, field(2, field(2, b"\xff\xff\xff")))
    batch = decode_protobuf(unparseable + field(15, b"new") + as_protobuf(request(span())), None)
    assert (batch.skipped, only(batch).event) == (1, "started")


def test_bad_utf_8_spoils_no_more_than_its_own_characters():
    body = as_protobuf(request(span(), service="ageXt")).replace(b"export", b"exp\xffrt").replace(b"eXt", b"e\xfft")
    receipt = only(decode_protobuf(body, None))
    assert (receipt.facts["task"], receipt.service) == ("exp\ufffdrt", "age\ufffdt")


@pytest.mark.parametrize("body", [as_protobuf(request(span()))[:-3], as_json(request(span())), bytes(100)])
def test_what_is_not_protobuf_is_a_bad_request(body):
    with pytest.raises(BadRequest, match="protobuf"):
        decode_protobuf(body, None)


@pytest.mark.parametrize("time", [TIME, str(TIME), "1.79e18", 1.79e18])
@pytest.mark.parametrize("count", [30, "30", 30.0, "3e1"])
def test_json_integers_come_as_numbers_or_strings(time, count):
    receipt = only(through_json(request(span(attributes={"sequence": {"intValue": count}}, startTimeUnixNano=time))))
    assert (receipt.time, receipt.sequence) == (TIME, 30)


@pytest.mark.parametrize("margin", [2, "2.0", 2.0])
def test_json_doubles_come_as_numbers_or_strings(margin):
    assert only(through_json(request(span(attributes={"margin": {"doubleValue": margin}})))).facts["margin"] == 2e9


def test_json_ids_are_hex_in_either_case():
    assert only(through_json(request(span(traceId="aB" * 16)))).context[:16] == b"\xab" * 16


def test_json_from_protobufs_own_printer_has_base64_ids_and_is_still_evidence():
    receipt = span(traceId="EREREREREREREREREREREQ==", spanId="IiIiIiIiIiI=", kind="SPAN_KIND_INTERNAL")
    assert only(through_json(request(receipt))).context == b""


def test_json_fields_may_be_unknown_null_or_in_any_order():
    sent = request(span(parentSpanId=None, links=None, future={"a": [1]}))
    sent["resourceSpans"] += [{"resource": None, "scopeSpans": None}, {"scopeSpans": [{"spans": None}]}]
    backwards = json.loads(as_json(sent | {"future": 1}), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert through_json(backwards) == through_json(request(span()))


@pytest.mark.parametrize(
    "bad",
    [
        7,
        span(name=7),
        span(attributes={"sequence": {"intValue": "9" * 5000}}),
        span(attributes={"sequence": {"intValue": "1.5"}}),
        span(attributes={"margin": {"doubleValue": "soon"}}),
        span(attributes={"task": {"stringValue": 7}}),
        span(startTimeUnixNano="-1"),
        span(startTimeUnixNano=10**40),
    ],
)
def test_json_of_the_wrong_type_costs_one_receipt(bad):
    batch = through_json(request(bad, span(), ordinary=[bad]))
    assert (batch.refused.total(), len(batch.receipts[OPERATION]), batch.skipped) == (1, 1, 1)


@pytest.mark.parametrize(
    ("task", "read"),
    [
        ("cut \ud83d", "cut \ufffd"),
        ("\ude00\ud83d😀", "\ufffd\ufffd😀"),
        ("\\ud83d", "\\ud83d"),
        ("\\\ud83d", "\\\ufffd"),
        ("\\ud83d\ude00", "\\ud83d\ufffd"),
    ],
)
def test_half_an_emoji_in_json_loses_no_receipt(task, read):
    prompt = {"attributes": [pair("gen_ai.prompt", "cut short \ud83d")]}
    assert only(through_json(request(span(attributes={"task": task}), ordinary=[prompt]))).facts["task"] == read


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (as_json(request(span()))[:-3], "truncated"),
        (b'{"resourceSpans": SECRET}', r"invalid character \(byte 18\)"),
        (b"[]", "Expected `object`"),
        (b'{"resourceSpans": "SECRET"}', "resourceSpans"),
        (b'{"resourceSpans": [{"scopeSpans": [{"scope": {"name": "\xff"}}]}]}', "UTF-8"),
    ],
)
def test_what_is_not_otlp_json_is_a_bad_request(body, cause):
    with pytest.raises(BadRequest, match=cause) as refusal:
        decode_json(body, None)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize("odd", ["a", "F", "g", " ", "_", "\0", "é"])
@pytest.mark.parametrize(("name", "size"), [("operation.id", 32), ("execution.id", 16), ("progress.fingerprint", 32)])
def test_text_of_an_ids_size_is_checked_alike_in_both_encodings(name, size, odd):
    text = "0" * (size - len(odd.encode())) + odd
    sent = request(span("progress", {"progress.changed": True, name: text}))
    binary, in_json = through_protobuf(sent), through_json(sent)
    assert (binary.receipts, binary.refused) == (in_json.receipts, in_json.refused)
    assert bool(binary.refused) == (name != "progress.fingerprint" and odd not in "aF")
