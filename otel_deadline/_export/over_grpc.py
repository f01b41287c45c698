"""OTLP/gRPC.

The stock exporter does not serve here. It hides the status from its caller, sleeps between its own retries, and cannot
be imported once the interpreter is exiting, which is when a short script first sends.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from otel_deadline._export.protobuf import encode, read_response
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.transport import Connection, Failure

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_ABOUT_THE_BATCH = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INTERNAL)
# gRPC waits up to minutes before it reconnects. So we open a new channel after an outage, and this option keeps the new
# one from sharing the old one's connection.
_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.primary_user_agent", "otel-deadline"))


class GrpcTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._report = Report()
        self._channel: grpc.Channel | None = None

    def export(self, resource: dict[str, str], records: Sequence[Record]) -> Failure | None:
        self._channel = self._channel or _open(self._connection)
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHOD)
        headers = tuple(self._connection.headers.items())
        try:
            answer = export(encode(resource, records), self._connection.timeout, headers)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self.close()
            wait = _retry_delay(error)
            return Failure(error.code().name, refused=error.code() in _ABOUT_THE_BATCH and not wait, retry_after=wait)
        read_response(answer, self._report)
        return None

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()


def _retry_delay(error: grpc.RpcError) -> float:
    """The seconds in the server's RetryInfo. It comes in the status's details, or in a trailer of its own."""
    trailers: dict[str, Any] = dict(cast(Any, error.trailing_metadata()) or ())
    info = RetryInfo()
    with contextlib.suppress(DecodeError):
        info.ParseFromString(trailers.get("google.rpc.retryinfo-bin", b""))
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            detail.Unpack(info)  # Does nothing for a detail of another type.
    return max(float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9), 0)


def _open(connection: Connection) -> grpc.Channel:
    address = urlsplit(connection.url)
    target = address.netloc or connection.url  # `host:port` and `unix:/path` are gRPC's own forms.
    compression = grpc.Compression.Gzip if connection.gzip else None
    if address.scheme == "http" or (connection.insecure and address.scheme != "https"):
        return grpc.insecure_channel(target, _OPTIONS, compression)
    files = connection.authorities, connection.client_key, connection.client_certificate
    authorities, key, certificate = (Path(file).read_bytes() if file else None for file in files)
    credentials = grpc.ssl_channel_credentials(authorities, key or certificate, certificate)
    return grpc.secure_channel(target, credentials, _OPTIONS, compression)
