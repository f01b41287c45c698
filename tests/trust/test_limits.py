"""Past each limit, with the stage under a cap on its memory and on its CPU time."""

import contextlib
import gzip
import itertools
import os

import grpc
import psutil
import pytest

from otel_deadline_processor import limits
from otel_deadline_processor.ingest.batch import MAX_FIELDS, MAX_RECEIPTS
from tests.ingest.wire import as_protobuf, field, request, span
from tests.servers import Stage, until
from tests.stage.sending import Writer, over_grpc

from .drill import (
    MIB,
    cpu_seconds,
    deliver,
    ending,
    finished,
    on_linux,
    packed,
    peak_memory,
    preload,
    send,
    size,
    verdict,
)

pytestmark = on_linux

JSON, PROTOBUF = "application/json", "application/x-protobuf"
REFUSED, RECEIPTS = "agent_run_stage_requests_refused_total", "agent_run_stage_receipts_total"
HANDOFFS, PROGRESS = size(250, limits.HANDOFFS), size(2000, limits.PROGRESS_RECEIPTS)
SCALED = f"""
from otel_deadline_processor import limits
limits.HANDOFFS, limits.PROGRESS_RECEIPTS = {HANDOFFS}, {PROGRESS}
"""
OURS = field(1, field(1, b"otel_deadline"))


@pytest.fixture(scope="module")
def stage():
    with preload(Stage("--lateness", "30"), SCALED) as stage:
        over_grpc(stage.grpc, request(*finished()))
        process = psutil.Process(stage.pid)
        cap = process.memory_info().data + 1024 * MIB
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield stage
        assert "Traceback" not in stage.log()


@contextlib.contextmanager
def within(stage, seconds):
    """Of the stage's CPU time, which a busy machine does not stretch much. It must go on working afterwards."""
    before = cpu_seconds(stage)
    yield
    used = cpu_seconds(stage) - before
    print(f"{used:.1f} s of CPU; peak memory {peak_memory(stage) // MIB} MiB")
    assert used < seconds
    deliver(stage.url, packed(*finished(write := Writer())))
    until(lambda: verdict(stage, write.operation) == "complete/verified")


def zipped(body):
    return gzip.compress(body, 1)


HOSTILE = {
    "10 GiB of zeros": (lambda: gzip.compress(bytes(16 * MIB)) * 640, PROTOBUF, 413, "64 MiB"),
    "nesting": (lambda: zipped(b'{"a":' + b"[" * 50_000_000), JSON, 400, "nested too deeply"),
    "receipts": (
        lambda: zipped(field(1, field(2, OURS + field(2, b"") * (MAX_RECEIPTS + 1)))),
        PROTOBUF,
        400,
        "250,000 receipts",
    ),
    "fields": (lambda: zipped(b'{"resourceSpans":[' + b"{}," * (MAX_FIELDS + 1)), JSON, 400, "8,000,000 fields"),
    "as many resources as get parsed": (
        lambda: zipped(field(1, field(2, b"")) * 3_999_999),
        PROTOBUF,
        400,
        "resources",
    ),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_request_past_a_limit_is_refused_quickly_clearly_and_counted(stage, name):
    make, kind, status, says = HOSTILE[name]
    body, before = make(), stage.metric(REFUSED)
    with within(stage, 30):
        replies = [send(stage.url, body, kind) for _ in range(3)]  # What one leaves behind would add up.
    assert {(reply.status, says.encode() in reply.body) for reply in replies} == {(status, True)}
    assert stage.metric(REFUSED) == before + 3


def test_a_compressed_grpc_message_is_not_inflated_past_the_limit(stage):
    before = stage.metric(REFUSED)
    with within(stage, 10), pytest.raises(grpc.RpcError) as raised:
        over_grpc(stage.grpc, bytes(size(65, 1200) * MIB), compression=grpc.Compression.Gzip)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    until(lambda: stage.metric(REFUSED) == before + 1)


def test_a_long_label_costs_only_its_receipt(stage):
    fits, before = Writer(), stage.metric(RECEIPTS, result="refused")
    with within(stage, 10):
        reply = deliver(stage.url, packed(fits(task="報" * 128), Writer()(task="x" * 129), Writer()(task="x" * 10**7)))
    assert "task must be a string of at most 128 characters (2)" in reply.json()["partialSuccess"]["errorMessage"]
    assert (stage.operation(fits.operation)[0]["task"], stage.metric(RECEIPTS, result="refused")) == (
        "報" * 128,
        before + 2,
    )


def in_requests(stage, spans):
    spans = iter(spans)
    while batch := list(itertools.islice(spans, 2000)):
        deliver(stage.url, packed(*batch))


def test_handoffs_past_the_cap_are_refused_and_the_run_still_ends(stage):
    write, before = Writer(), stage.metric(RECEIPTS, result="dropped")

    def delegation():
        return write("delegated", task="part", handoff__id=os.urandom(8).hex())

    with within(stage, 60):
        in_requests(stage, [write(), *(delegation() for _ in range(HANDOFFS + 10))])
        until(lambda: stage.metric(RECEIPTS, result="dropped") == before + 10, 300, pause=0.5)
        assert f"{HANDOFFS} handoffs already" in deliver(stage.url, packed(delegation())).text
        deliver(stage.url, packed(write("stopped", stop__cause="error")))
        until(lambda: verdict(stage, write.operation) == "failed/error", 300)
    assert len(stage.operation(write.operation)) == 1 + HANDOFFS


def test_a_run_past_the_cap_on_progress_still_gets_its_stop_and_its_check(stage):
    write, before = Writer(), stage.metric(RECEIPTS, result="dropped")
    with within(stage, 120):
        deliver(stage.url, packed(write()))
        in_requests(stage, (write("progress", progress__changed=True) for _ in range(PROGRESS * 5 // 4)))
        assert deliver(stage.url, packed(*ending(write))).json() == {}
        until(lambda: verdict(stage, write.operation) == "complete/verified", 300, pause=0.5)
        until(lambda: stage.metric(RECEIPTS, result="dropped") > before, 120, pause=0.5)
    assert stage.get(f"/api/operations/{write.operation}").json()["receipts"] <= PROGRESS + 3


def test_distinct_task_names_leave_memory_and_the_metrics_bounded():
    names, each = size(10_000, 1_000_000), 1000
    marked = span(attributes={"operation.id": "@" * 32, "task": "@" * 32, "stall_after": 1e9})
    template = as_protobuf(request(marked))

    def name_up_to(last, numbers=itertools.count(1)):  # noqa: B008
        while stage.metric(RECEIPTS, result="taken") < last:
            for _ in range(min(names // 5 // each, 20)):
                batch = (template.replace(b"@" * 32, b"%032x" % next(numbers)) for _ in range(each))
                assert stage.post(b"".join(batch)).status == 200
        until(lambda: stage.metric("agent_run_units") == last, 600, pause=0.5)
        return len(stage.metrics()), peak_memory(stage)

    with Stage("--max-label-sets", size(50, 500)) as stage:
        (series, memory), (series_at_last, memory_at_last) = name_up_to(names // 5), name_up_to(names)
        print(f"{series:,} series; {memory // MIB} MiB after {names // 5:,} names, {memory_at_last // MIB} after all")
        assert series_at_last == series
        assert memory_at_last < memory + 64 * MIB  # SQLite's cache may still be filling.
        assert stage.metric("agent_run_stage_overflowed_total") == names - size(50, 500)
