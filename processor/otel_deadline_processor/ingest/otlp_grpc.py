"""OTLP/gRPC: `TraceService/Export`.

A Collector drops what is refused as `UNAUTHENTICATED`, so one with a wrong token gets `UNAVAILABLE`, which it retries.

grpcio knows only gzip and deflate. It ends a call in any other compression with `INTERNAL`, which a Collector does not
retry, before our answer can be sent. All that we see is a call that is cancelled at once, so that is what is reported.
"""

import asyncio
import time
from collections.abc import Callable
from typing import TypeAlias
from urllib.parse import unquote

import grpc

from otel_deadline_processor import limits
from otel_deadline_processor.access import Tokens
from otel_deadline_processor.ingest import decode_protobuf, grpc_health
from otel_deadline_processor.ingest.intake import Intake, Refused, Sender

_Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_CODES = {"malformed": grpc.StatusCode.INVALID_ARGUMENT, "unauthorized": grpc.StatusCode.UNAUTHENTICATED}
_READS_AT_ONCE = 4
"""Few, because a message's size is not known until it is all in memory, where gRPC holds up to three copies."""
_AT_ONCE = 2
"""Seconds. A call that is cancelled later has more likely timed out."""
_UNREADABLE = (
    "a gRPC call ended before its message could be read. If the sender compresses with zstd or snappy, it is dropping "
    "its receipts: set its compression to gzip, or send over HTTP"
)


def server(intake: Intake, tokens: Tokens, ready: Callable[[], bool], max_connections: int) -> grpc.aio.Server:
    """Build a server that has no port yet. Its health check passes while `ready()` is true."""
    reading = asyncio.Semaphore(_READS_AT_ONCE)

    async def take(context: _Context, sender: Sender) -> bytes:
        with intake.request(sender) as claim:
            if not tokens.allow("write", _metadata(context, "authorization") or ""):
                raise Refused("unauthorized", "send the write token as `authorization: Bearer`")
            began = time.monotonic()
            try:
                async with reading:
                    claim(0)
                    body = await _read(context)
                    claim(len(body))
            except asyncio.CancelledError:
                if time.monotonic() - began < _AT_ONCE:
                    intake.note(Refused("incomplete", _UNREADABLE, status=415), sender)
                raise
            return (await intake.store(decode_protobuf, body, sender)).SerializeToString()

    # Declared as a stream, which is the same on the wire. The message then stays with its sender until the token is
    # checked and there is room for it.
    async def export(_: object, context: _Context) -> bytes:
        sender = Sender(unquote(context.peer()), _metadata(context, "user-agent") or "")
        try:
            return await take(context, sender)
        except Refused as refusal:
            # Not `abort`: its exception would keep the refused body alive until the next garbage collection.
            retry = refusal.cause not in _CODES or (refusal.wrong_setting and sender.is_collector)
            context.set_code(grpc.StatusCode.UNAVAILABLE if retry else _CODES[refusal.cause])
            context.set_details(str(refusal))
            return b""

    handler = grpc.method_handlers_generic_handler(_SERVICE, {"Export": grpc.stream_unary_rpc_method_handler(export)})
    options = [
        ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
        ("grpc.http2.bdp_probe", 0),  # Or the window would grow until every waiting message was in memory.
        ("grpc.so_reuseport", 0),  # Or a second stage would share the port, and take half of the receipts.
        ("grpc.max_allowed_incoming_connections", max_connections),
        ("grpc.max_connection_idle_ms", limits.GRPC_IDLE_SECONDS * 1000),
        ("grpc.server_handshake_timeout_ms", limits.GRPC_IDLE_SECONDS * 1000),
    ]
    return grpc.aio.server(handlers=[handler, grpc_health.handler(_SERVICE, ready)], options=options)


def _metadata(context: _Context, name: str) -> str | None:
    return next((str(value) for key, value in context.invocation_metadata() or () if key == name), None)


async def _read(context: _Context) -> bytes:
    try:
        async with asyncio.timeout(limits.READ_SECONDS):
            body = await context.read()
    except TimeoutError:
        raise Refused("incomplete", f"the message did not arrive within {limits.READ_SECONDS} s") from None
    if not isinstance(body, bytes):
        # gRPC has already answered a message past the limit, and tells us no more than that there is none.
        raise Refused("incomplete", "no message arrived")
    return body
