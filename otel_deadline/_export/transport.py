"""One attempt to deliver one batch. Retrying is the sender's job."""

import enum
import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_deadline._export.record import Record, to_span

THREAD_NAME = "otel-deadline-sender"
ANSWER_SECONDS = 10
_NOISY = ("opentelemetry.exporter.otlp", "opentelemetry.util.re", "urllib3")
_overheard = threading.local()


class Connection(NamedTuple):
    url: str
    headers: dict[str, str]
    authorities: str = ""
    client_certificate: str = ""
    client_key: str = ""
    gzip: bool = False
    insecure: bool = False
    """For a gRPC address with no scheme."""


class Failure(NamedTuple):
    cause: str
    """Safe to log: a status or the name of an exception, whose text would hold the URL."""
    refused: bool = False
    """The destination is up, and may take a part of the batch."""


class Transport(Protocol):
    def deliver(self, resource: Resource, records: Sequence[Record]) -> Failure | None: ...

    def close(self) -> None: ...


class ExporterTransport:
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def deliver(self, resource: Resource, records: Sequence[Record]) -> Failure | None:
        cause = self._export([to_span(record, resource) for record in records])
        if cause is None:
            return None
        # An exporter fails alike for an outage and for a bad batch. An empty one cannot be bad.
        return Failure(cause, refused=len(records) > 1 and self._export([]) is None)

    def close(self) -> None:
        self._exporter.shutdown()

    def _export(self, spans: list[ReadableSpan]) -> str | None:
        _overheard.cause = "the exporter failed"
        try:
            failed = self._exporter.export(spans) is SpanExportResult.FAILURE
        except Exception as error:
            return type(error).__name__
        return _overheard.cause if failed else None


def quieten_libraries() -> None:
    """Exporters log every retry, and URLs with it. Only what they log on the sender's thread is held back."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(_NOISY) and isinstance(logger, logging.Logger):
            logger.addFilter(_is_the_hosts)


def _is_the_hosts(record: logging.LogRecord) -> bool:
    if threading.current_thread().name != THREAD_NAME:
        return True
    for argument in record.args or ():
        if isinstance(argument, enum.Enum):
            _overheard.cause = argument.name
        elif isinstance(argument, int) and 400 <= argument < 600 and record.levelno >= logging.ERROR:
            _overheard.cause = f"HTTP {argument}"
    return False
