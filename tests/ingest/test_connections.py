"""More connections than the stage may open files."""

import contextlib
import socket

import grpc
import psutil
import pytest

from tests.servers import Stage, until
from tests.stage.sending import Writer, over_grpc, verdicts
from tests.trust.drill import on_linux, preload

from .wire import request

pytestmark = on_linux

FILES = 400
EMPTY = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n\r\n"


def limited(soft, hard):
    code = f"""
import resource
from otel_deadline_processor import limits
resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))
limits.GRPC_IDLE_SECONDS = 4
"""
    return preload(Stage(), code)


@contextlib.contextmanager
def crowd(address, says):
    with contextlib.ExitStack() as stack:
        for _ in range(FILES + 50):
            with contextlib.suppress(ConnectionError):
                stack.enter_context(socket.create_connection(address.split(":"), 30)).sendall(says)
        yield


def test_the_soft_limit_is_raised():
    with limited(100, FILES) as stage:
        assert psutil.Process(stage.pid).rlimit(psutil.RLIMIT_NOFILE) == (FILES, FILES)


@pytest.mark.parametrize("says", [EMPTY, b""], ids=["after a request", "silent"])
def test_idle_http_connections_make_way_for_a_new_sender(says):
    write = Writer()
    with limited(FILES, FILES) as stage, crowd(stage.http, says):
        assert stage.post(request(write())).status == 200
        until(lambda: verdicts(stage, write))
        assert psutil.Process(stage.pid).num_fds() < FILES - 50
        assert len(stage.log().splitlines()) <= 2
        assert stage.stop(30) == 0


def test_a_full_grpc_port_holds_the_timers_and_then_makes_way():
    def heard():
        with contextlib.suppress(grpc.RpcError):
            return over_grpc(stage.grpc, request(write())) is not None

    write = Writer()
    with limited(FILES, FILES) as stage, crowd(stage.grpc, b""):
        until(lambda: "too many connections" in stage.log() and stage.get("/api/status").json()["holding"])
        assert psutil.Process(stage.pid).num_fds() < FILES - 50
        until(heard, pause=0.5)
        until(lambda: verdicts(stage, write))
        assert len(stage.log().splitlines()) <= 2
