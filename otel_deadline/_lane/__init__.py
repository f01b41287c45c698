"""The lane that receipts leave by, past the application's sampler, span limits and batch queue."""

from collections.abc import Callable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExporter

from otel_deadline._lane.record import Record, to_span

__all__ = ["Lane", "Record"]


class Lane:
    def __init__(self, exporter: SpanExporter | None, resource: Callable[[], Resource]) -> None:
        self._exporter = exporter
        self._resource = resource

    def send(self, record: Record) -> None:
        if self._exporter is not None:
            self._exporter.export([to_span(record, self._resource())])

    def flush(self, timeout_seconds: float) -> bool:
        return True

    def close(self, timeout_seconds: float) -> None:
        self._exporter = None
