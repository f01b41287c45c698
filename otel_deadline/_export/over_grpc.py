"""OTLP/gRPC. The stock exporter hides the status, sleeps between tries, and cannot be imported during an exit."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from opentelemetry.sdk.resources import Resource

from otel_deadline._export.protobuf import encode, note_rejections
from otel_deadline._export.record import Record
from otel_deadline._export.report import Report
from otel_deadline._export.transport import ANSWER_SECONDS, Connection, Failure

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_ABOUT_THE_BATCH = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INTERNAL)
# A channel, or another to the same address that it shares a connection with, would wait minutes to reconnect.
_OPTIONS = (("grpc.use_local_subchannel_pool", 1),)


class GrpcTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._report = Report()
        self._channel: grpc.Channel | None = None

    def deliver(self, resource: Resource, records: Sequence[Record]) -> Failure | None:
        self._channel = self._channel or _open(self._connection)
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHOD)
        try:
            answer = export(encode(resource, records), ANSWER_SECONDS, tuple(self._connection.headers.items()))
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAVAILABLE:
                self.close()
            return Failure(error.code().name, refused=error.code() in _ABOUT_THE_BATCH)
        note_rejections(answer, self._report)
        return None

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()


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
