"""Requests for a running stage, dated by the real clock."""

import os
import time
from datetime import UTC, datetime

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.ingest.wire import as_protobuf, span


class Writer:
    """Makes the spans of one execution of a new operation."""

    def __init__(self):
        self.operation = os.urandom(16).hex()
        self._sequence = 0

    def __call__(self, event="started", ago=0, **attributes):
        """In an attribute's name, `__` stands for a dot. `deadline` is seconds from now."""
        if "deadline" in attributes:
            attributes["deadline"] = datetime.fromtimestamp(time.time() + attributes["deadline"], UTC).isoformat()
        identity = {"operation.id": self.operation, "sequence": self._sequence}
        self._sequence += 1
        named = {name.replace("__", "."): value for name, value in attributes.items()}
        return span(event, identity | named, time.time_ns() - int(ago * 1e9))


def over_grpc(address, request, *, token=None, certificate=None, compression=None):
    if certificate:
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate))
    else:
        channel = grpc.insecure_channel(address)
    with channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        metadata = [("authorization", f"Bearer {token}")] if token else []
        body = request if isinstance(request, bytes) else as_protobuf(request)
        return ExportTraceServiceResponse.FromString(export(body, 60, metadata, compression=compression))


def verdicts(stage, writer):
    return [unit["verdict"] for unit in stage.operation(writer.operation)]
