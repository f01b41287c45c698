"""gRPC's health check, `grpc.health.v1.Health`.

Its request is one string and its reply one number, both in field 1, as in protobuf's wrapper types. Using those spares
the package `grpcio-health-checking`, each release of which needs the newest grpcio and protobuf.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = 1, 2, 3


def handler(service: str, ready: Callable[[], bool]) -> grpc.GenericRpcHandler:
    """Answer for the whole server and for the named `service`. Both are serving while `ready()` is true."""

    def status(request: StringValue) -> Int32Value:
        if request.value not in ("", service):
            return Int32Value(value=_SERVICE_UNKNOWN)
        return Int32Value(value=_SERVING if ready() else _NOT_SERVING)

    async def check(request: StringValue, context: Any) -> Int32Value:
        if (reply := status(request)).value == _SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such service")
        return reply

    async def watch(request: StringValue, context: Any) -> AsyncIterator[Int32Value]:
        sent = None
        while True:
            if (reply := status(request)) != sent:
                yield (sent := reply)
            await asyncio.sleep(1)

    codecs = StringValue.FromString, Int32Value.SerializeToString
    methods = {
        "Check": grpc.unary_unary_rpc_method_handler(check, *codecs),
        "Watch": grpc.unary_stream_rpc_method_handler(watch, *codecs),
    }
    return grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
