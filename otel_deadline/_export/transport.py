"""One attempt to deliver one batch. `retries` decides what follows a failure."""

import enum
import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_deadline._export.record import Record, to_span

THREAD_NAME = "otel-deadline-sender"
DEFAULT_TIMEOUT = 10
_NOISY = ("opentelemetry.exporter.otlp", "opentelemetry.util.re", "urllib3")
_FAILURE = SpanExportResult.FAILURE
_logged = threading.local()
"""The status that an exporter last logged on this thread. It has no other way to say why it failed."""


class Connection(NamedTuple):
    url: str
    headers: dict[str, str]
    authorities: str = ""
    client_certificate: str = ""
    client_key: str = ""
    gzip: bool = False
    timeout: float = DEFAULT_TIMEOUT
    """Seconds that a request waits for its answer."""
    insecure: bool = False
    """For a gRPC address with no scheme."""


class Failure(NamedTuple):
    cause: str
    """Safe to log: a status or the name of an exception, whose text would hold the URL."""
    refused: bool = False
    """Whether the batch itself may be at fault, so that a part of it might be accepted."""
    retry_after: float = 0
    """Seconds that the destination has asked us to wait."""


class Transport(Protocol):
    def export(self, resource: dict[str, str], records: Sequence[Record]) -> Failure | None: ...

    def close(self) -> None: ...


class ExporterTransport:
    """A `SpanExporter` that the application gave us."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, resource: dict[str, str], records: Sequence[Record]) -> Failure | None:
        sdk_resource = Resource(resource)
        _logged.cause = "the exporter failed"
        try:
            if self._exporter.export([to_span(record, sdk_resource) for record in records]) is not _FAILURE:
                return None
        except Exception as error:
            _logged.cause = type(error).__name__
        # An exporter fails alike for an outage and for a bad batch, so the batch is always a suspect.
        return Failure(_logged.cause, refused=True)

    def close(self) -> None:
        self._exporter.shutdown()


def quieten_libraries() -> None:
    """Exporters log every retry, and URLs with it. Only what they log on the sender's thread is held back."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(_NOISY) and isinstance(logger, logging.Logger):
            logger.addFilter(_drop_if_from_sender)


def _drop_if_from_sender(record: logging.LogRecord) -> bool:
    if threading.current_thread().name != THREAD_NAME:
        return True
    for argument in record.args or ():
        if isinstance(argument, enum.Enum):
            _logged.cause = argument.name
        elif isinstance(argument, int) and 400 <= argument < 600 and record.levelno >= logging.ERROR:
            _logged.cause = f"HTTP {argument}"
    return False
