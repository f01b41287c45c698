"""OTLP/gRPC: `TraceService/Export`."""

import asyncio
from collections.abc import AsyncIterator

import grpc

from otel_deadline_processor import limits
from otel_deadline_processor.otlp import decode_protobuf
from otel_deadline_processor.server.access import Tokens
from otel_deadline_processor.server.intake import Intake, Refused

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_CODES = {"malformed": grpc.StatusCode.INVALID_ARGUMENT, "unauthorized": grpc.StatusCode.UNAUTHENTICATED}
_READS_AT_ONCE = 8


def server(intake: Intake, tokens: Tokens) -> grpc.aio.Server:
    reading = asyncio.Semaphore(_READS_AT_ONCE)

    # Declared as a stream, which is the same on the wire. The message then stays with its sender until the token is
    # checked and there is room for it.
    async def export(messages: AsyncIterator[bytes], context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            with intake.request() as claim:
                offered = next(
                    (value for key, value in context.invocation_metadata() or () if key == "authorization"), ""
                )
                if not tokens.allow("write", str(offered)):
                    raise Refused("unauthorized", "send the write token as `authorization: Bearer`")
                async with reading:
                    claim(0)
                    body = await _read(messages)
                    claim(len(body))
                return (await intake.store(decode_protobuf, body)).SerializeToString()
        except Refused as refusal:
            await context.abort(_CODES.get(refusal.cause, grpc.StatusCode.UNAVAILABLE), str(refusal))

    handler = grpc.method_handlers_generic_handler(_SERVICE, {"Export": grpc.stream_unary_rpc_method_handler(export)})
    options = [
        ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
        ("grpc.so_reuseport", 0),  # Or a second stage would share the port, and take half of the receipts.
    ]
    return grpc.aio.server(handlers=[handler], options=options)


async def _read(messages: AsyncIterator[bytes]) -> bytes:
    try:
        async with asyncio.timeout(limits.READ_SECONDS):
            return await anext(messages)
    except TimeoutError:
        raise Refused("incomplete", f"the message did not arrive within {limits.READ_SECONDS} s") from None
    except StopAsyncIteration:
        # gRPC has already answered a message past the limit, and tells us no more than that there is none.
        raise Refused("incomplete", "no message arrived") from None
