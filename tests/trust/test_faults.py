"""A full disk, overload, dead destinations and a judge that raises."""

import contextlib
import gzip
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import grpc
import psutil
import pytest

from otel_deadline_processor import limits
from tests.ingest.wire import as_json, as_protobuf, field, request
from tests.servers import Stage, until
from tests.stage.sending import Writer, over_grpc

from .drill import (
    MIB,
    alarms,
    all_units,
    deliver,
    finished,
    locked,
    on_linux,
    packed,
    peak_memory,
    preload,
    send,
    size,
    verdict,
)

REFUSED = "agent_run_stage_requests_refused_total"
PROMPT = ("--lateness", "0", "--retry-pause", "0")


def runs(count):
    return [span for _ in range(count) for span in finished()]


@contextlib.contextmanager
def full_disk(stage):
    """No file of the stage may grow much further."""
    process = psutil.Process(stage.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    largest = max(path.stat().st_size for path in stage.folder.iterdir())
    process.rlimit(psutil.RLIMIT_FSIZE, (largest + MIB // 4, before[1]))
    yield
    if stage.running:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


@on_linux
@pytest.mark.parametrize("killed", [False, True], ids=["recovers", "is killed meanwhile"])
def test_a_full_disk_is_retryable_and_loses_nothing(killed):
    with Stage(*PROMPT) as stage:
        acknowledged = 0
        with full_disk(stage):
            while (reply := send(stage.url, body := packed(*runs(100)))).status == 200:
                acknowledged += 100
                assert acknowledged < 100_000
            assert (reply.status, reply.headers["Retry-After"], acknowledged > 0) == (503, "1", True)
            assert "database" in reply.json()["message"]
            until(lambda: not stage.ready())
            assert [stage.get(path).status for path in ("/healthz", "/api/units")] == [200, 200]
            assert stage.metric(REFUSED, cause="store") == 1
            if killed:
                stage.kill()
        if killed:
            stage.start()
        until(stage.ready)
        deliver(stage.url, body)
        until(lambda: len(all_units(stage, verdict="complete")) == len(all_units(stage)) == acknowledged + 100)
        assert "Traceback" not in stage.log()


@on_linux
def test_overload_pushes_back_in_bounded_memory():
    senders, each = size(80, 400), 8 * MIB
    ordinary = field(1, field(2, field(2, field(5, bytes(each)))))
    compressed = gzip.compress(ordinary, 1)

    def offer(number):
        """Requests in a row are one request, in protobuf and in gzip alike."""
        receipts = as_protobuf(request(*runs(5)))
        together.wait()
        if number % 2:
            return deliver(stage.url, gzip.compress(receipts) + compressed, "application/x-protobuf")
        return until(lambda: by_grpc(receipts + ordinary, grpc.Compression.Gzip if number % 4 else None), 600)

    def by_grpc(body, compression):
        try:
            return over_grpc(stage.grpc, body, compression=compression) is not None
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                pytest.fail(f"an answer that a client would not retry: {error}")

    with Stage() as stage, ThreadPoolExecutor(senders) as pool:
        together, idle = threading.Barrier(senders), peak_memory(stage)
        with locked(stage):  # So that even a fast machine falls behind.
            offers = pool.map(offer, range(senders))
            until(lambda: stage.metric(REFUSED, cause="overload") > senders / 4, 300, pause=0.25)
        list(offers)
        until(lambda: len(all_units(stage, verdict="complete")) == senders * 5)
        grown = peak_memory(stage) - idle
        print(f"{senders * each // MIB} MiB offered at once; memory grew by {grown // MIB} MiB")
        assert grown < 3.5 * limits.BYTES_IN_FLIGHT


SLOW = """
import time, otel_deadline_processor.ingest as package
def decode_json(*arguments, real=package.decode_json):
    time.sleep(0.2)
    return real(*arguments)
package.decode_json = decode_json
"""


def test_no_timer_passes_a_receipt_that_waits_behind_other_requests():
    others, write = 50, Writer()
    with preload(Stage("--lateness", "5"), SLOW) as stage, contextlib.ExitStack() as stack:
        started, *rest = finished(write, stall_after=1)
        deliver(stage.url, packed(started))
        ahead = [stack.enter_context(contextlib.closing(HTTPConnection(stage.http))) for _ in range(others)]
        for connection in ahead:
            connection.request("POST", "/v1/traces", b"{}", {"Content-Type": "application/json"})
        assert ahead[0].getresponse().status == 200
        deliver(stage.url, packed(*rest))
        until(lambda: verdict(stage, write.operation) == "complete/verified")
        assert not alarms(stage, [write.operation])


def test_a_request_whose_sender_has_given_up_does_not_add_to_the_overload():
    others = 40
    with preload(Stage(), SLOW) as stage:
        for _ in range(others):
            with contextlib.closing(HTTPConnection(stage.http)) as connection:
                connection.request(
                    "POST", "/v1/traces", as_json(request(Writer()())), {"Content-Type": "application/json"}
                )
                stage.get("/healthz")  # By now the request has been read.
        deliver(stage.url, packed())
        until(lambda: 0 < stage.metric(REFUSED, cause="overload") == others - len(all_units(stage)) < others)
        assert stage.metric("agent_run_stage_holding") == 1


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_dead_destination_holds_up_neither_receipts_nor_timers(listens):
    with socket.socket() as destination:
        destination.bind(("127.0.0.1", 0))
        if listens:
            destination.listen(1024)
        url = "http://{}:{}".format(*destination.getsockname())
        with Stage(*PROMPT, "--export", url, "--export-interval", "0.1") as stage:
            dead, requests = Writer(), 200
            deliver(stage.url, packed(dead(stall_after=1)))
            until(lambda: "cannot export" in stage.log())
            for _ in range(requests):
                assert send(stage.url, packed(*finished())).status == 200
            until(lambda: verdict(stage, dead.operation) == "stalled/silent")
            until(lambda: stage.metric("agent_run_stage_span_backlog") > requests)
            assert stage.stop() == 0
            assert "Traceback" not in stage.log()
        if listens:
            attempts = 0
            while select.select([destination], [], [], 0)[0]:
                destination.accept()[0].close()
                attempts += 1
            assert 0 < attempts < requests / 2  # So the requests did not each wait for one.


POISONED = """
import otel_deadline.judge as package
def judge(receipts, *arguments, real=package.judge, **options):
    if any(receipt.facts.get("task") == "poison" for receipt in receipts):
        raise ZeroDivisionError
    return real(receipts, *arguments, **options)
package.judge = judge
"""


def test_an_operation_that_makes_the_judge_raise_is_set_aside_and_kept():
    poison, dead = Writer(), Writer()
    with preload(Stage(*PROMPT), POISONED) as stage:
        deliver(stage.url, packed(*runs(5), *finished(poison, task="poison"), dead(stall_after=1), *runs(5)))
        until(lambda: verdict(stage, dead.operation) == "stalled/silent")
        assert (len(all_units(stage, verdict="complete")), stage.metric("agent_run_stage_set_aside_total")) == (10, 1)
        assert f"operation {poison.operation} could not be judged" in stage.log()
        preload(stage, "").restart()
        assert verdict(stage, poison.operation) == "complete/verified"
