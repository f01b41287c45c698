"""Starting the parts in order, and stopping them in reverse."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import grpc
from aiohttp import web

from otel_deadline.delivery import Leftovers, local_workers
from otel_deadline_processor.access import Tokens
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.reconnections import Reconnections
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import SetupError, Unavailable
from otel_deadline_processor.ingest import Keys, otlp_grpc
from otel_deadline_processor.ingest.intake import Intake
from otel_deadline_processor.local_spool import LocalSpool, addresses
from otel_deadline_processor.outputs.notify.destination import Destination
from otel_deadline_processor.store.database import connect
from otel_deadline_processor.web.app import application
from otel_deadline_processor.web.connections import Connections, Shares
from otel_deadline_processor.web.decisions import Decisions
from otel_deadline_processor.web.ports import Address, Certificate
from otel_deadline_processor.web.reads import Reads
from otel_deadline_processor.web.writes import Writes

_log = logging.getLogger(__name__)

_GRACE = 5
"""Seconds that requests under way get at shutdown."""


@dataclass(frozen=True, kw_only=True)
class Listeners:
    http: Address
    grpc: Address | None
    tokens: Tokens
    certificate: Certificate | None = None
    keys: Keys | None = None


def serve(settings: Settings, listeners: Listeners, destinations: Sequence[Destination] = ()) -> None:
    """Run a stage on `listeners`, notifying `destinations`, until SIGINT or SIGTERM.

    Raises `SetupError` if it cannot start.
    """
    sys.setswitchinterval(0.0005)  # A reader gives up the GIL at every row, and waits this long to get it back.
    gc.set_threshold(50_000, 20, 20)  # A sweep holds many small objects, which the default would scan again and again.
    # After freeing one large block, glibc serves blocks up to that size from its heap. Otherwise it would map new
    # memory for each request's body, and pay for the page faults.
    bytes(16 * 2**20)
    asyncio.run(_serve(settings, listeners, destinations))


async def _serve(settings: Settings, listeners: Listeners, destinations: Sequence[Destination]) -> None:
    listeners.tokens.require(listeners.http.host, "write", "read")
    if listeners.grpc:
        listeners.tokens.require(listeners.grpc.host, "write")
    tls = listeners.certificate.context() if listeners.certificate else None
    shares = Shares.claim(with_grpc=listeners.grpc is not None)
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async with AsyncExitStack() as stack:
        http_socket = stack.enter_context(listeners.http.bind())
        if listeners.grpc:
            listeners.grpc.bind().close()  # gRPC's own error for a port in use is a page of C++.
        stage = _open(settings)
        worker, reader = Worker(stage), Reader(stage)
        reads, writes = Reads(reader, worker), Writes(stage, worker)
        intake = Intake(writes, stage.recorder, listeners.keys, settings.max_hold, span_secret=stage.span_secret)
        stack.callback(reads.close)
        grpc_server = otlp_grpc.server(intake, listeners.tokens, writes.ready, shares.grpc)
        grpc_address = _bind_grpc(grpc_server, listeners)
        scheme, http_address = "https" if tls else "http", listeners.http._replace(port=http_socket.getsockname()[1])
        spool = LocalSpool(_leftovers(scheme, http_address, grpc_address, listeners.tokens), stage, listeners.keys)
        stage.liveness.local_workers = local_workers
        stage.liveness.reconnections = Reconnections(grpc_address.port) if grpc_address else None
        spool.take_up_first()
        worker.start()
        stack.callback(worker.stop)
        spool.start(worker)
        stack.callback(spool.stop)
        if settings.export:
            from otel_deadline_processor.outputs.push import Pusher

            pusher = Pusher(settings.export, stage, worker, reader)
            pusher.start()
            stack.callback(pusher.stop)
        if destinations:
            from otel_deadline_processor.outputs.notify.notifier import Notifier

            notifier = Notifier(
                destinations, stage, worker, reader, settings.public_url or _own_url(scheme, http_address)
            )
            notifier.start()
            stack.callback(notifier.stop)
        stack.push_async_callback(reads.catch_up)

        if grpc_address:
            await grpc_server.start()
            stack.push_async_callback(grpc_server.stop, _GRACE)
        connections = Connections(shares, intake)
        decisions = Decisions(stage, reads, writes, listeners.tokens, signed=listeners.keys is not None)
        app = application(stage, worker, intake, reads, listeners.tokens, connections, decisions)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_GRACE, auto_decompress=False)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server

        url = f"{scheme}://{http_address}"
        _log.info("listening on %s, gRPC %s, storing in %s", url, grpc_address or "off", stage.db.name)
        gc.freeze()
        async with asyncio.TaskGroup() as group:  # If either task fails, the stage exits rather than go deaf.
            accepting = group.create_task(connections.accept(http_socket, runner.server, tls))
            watching = group.create_task(connections.watch())
            await stopping.wait()
            accepting.cancel()
            watching.cancel()
        http_socket.close()
    _log.info("stopped")


def _open(settings: Settings) -> Stage:
    try:
        return Stage(settings)
    except Unavailable as error:
        raise SetupError(f"{connect(settings.db).name}: {error}; check --db") from None


def _own_url(scheme: str, http: Address) -> str:
    everywhere = http.host in ("", "0.0.0.0", "::")
    return f"{scheme}://{http._replace(host=socket.gethostname()) if everywhere else http}"


def _leftovers(scheme: str, http: Address, grpc_address: Address | None, tokens: Tokens) -> Leftovers:
    ours = [*addresses(scheme, http.host, http.port)]
    if grpc_address:
        ours += addresses("grpc", grpc_address.host, grpc_address.port)
    return Leftovers(ours, tokens.secret("write"))


def _bind_grpc(server: grpc.aio.Server, listeners: Listeners) -> Address | None:
    if listeners.grpc is None:
        return None
    if certificate := listeners.certificate:
        credentials = grpc.ssl_server_credentials([(certificate.key.read_bytes(), certificate.chain.read_bytes())])
        port = server.add_secure_port(str(listeners.grpc), credentials)
    else:
        port = server.add_insecure_port(str(listeners.grpc))
    return listeners.grpc._replace(port=port)
