"""Exporting metrics, verdict spans and probes over OTLP.

Each has a thread of its own, so a dead destination blocks neither the worker nor the other two. Verdict spans are
leased from the outbox, and removed only once the destination has taken them; if it does not, the lease runs out and
they are sent again.

A vendor never returns a probe, and may bill for each. So while none comes back, they are sent less and less often.
"""

import logging
import uuid
from collections.abc import Callable
from functools import partial

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.engine.watermark import PROBE_INTERVAL
from otel_deadline_processor.engine.worker import Worker
from otel_deadline_processor.errors import Unavailable
from otel_deadline_processor.outputs.background import Background
from otel_deadline_processor.outputs.otlp_metrics import metrics_data
from otel_deadline_processor.outputs.spans import probe_span, verdict_span
from otel_deadline_processor.store import outbox, probes
from otel_deadline_processor.store.records import unpack_announcement

_log = logging.getLogger(__name__)

_TIMEOUT = 5
_PROBE_TIMEOUT = 1
_LONGEST_PROBE_PAUSE = 600 * SECOND
_LEASE = 3 * _TIMEOUT * SECOND
_SPANS_A_REQUEST = 1_000
_POINTS_A_REQUEST = 8_000
_LAST_CALL = 3
"""Seconds that shutdown waits for the last exports."""


class ProbeSchedule:
    """When to send a probe: at every turn, unless those that the destination has taken do not come back."""

    def __init__(self) -> None:
        self._unanswered_since: int | None = None
        self._taken_at = 0

    def is_due(self, now: int, *, returning: bool) -> bool:
        if returning or now < self._taken_at:
            self._unanswered_since = None
        if self._unanswered_since is None:
            return True
        return now - self._taken_at >= min((now - self._unanswered_since) // 30, _LONGEST_PROBE_PAUSE)

    def note_taken(self, now: int) -> None:
        self._taken_at, self._unanswered_since = now, self._unanswered_since or now


class Pusher(Background):
    """Exports to the OTLP/HTTP base URL `endpoint`, from `start` until `stop`."""

    def __init__(self, endpoint: str, stage: Stage, worker: Worker, reader: Reader) -> None:
        self._stage, self._worker, self._reader = stage, worker, reader
        self._since = stage.clock.now()
        identity = {"service.name": "otel-deadline", "service.instance.id": str(uuid.uuid4())}
        self._resource = Resource(identity).merge(OTELResourceDetector().detect())
        base = endpoint.rstrip("/")
        self._metrics = OTLPMetricExporter(
            f"{base}/v1/metrics", timeout=_TIMEOUT, max_export_batch_size=_POINTS_A_REQUEST
        )
        self._spans = OTLPSpanExporter(f"{base}/v1/traces", timeout=_TIMEOUT)
        self._probes = OTLPSpanExporter(f"{base}/v1/traces", timeout=_PROBE_TIMEOUT)
        self._spans_stuck = False
        self._probe_schedule = ProbeSchedule()
        tasks = (
            ("metrics", self._push_metrics, stage.settings.export_interval),
            ("verdict spans", self._push_spans, 0.5),
            ("probes", self._push_probe, PROBE_INTERVAL / SECOND),
        )
        super().__init__([(task[0], partial(self._repeat, *task)) for task in tasks], _LAST_CALL)

    def _repeat(self, what: str, push: Callable[[], bool], interval: float) -> None:
        working, last = True, False
        while not last:
            last = self._stopping.wait(interval)
            try:
                sent = push()
            except Unavailable:
                continue  # The worker reports the store's faults.
            except Exception:
                if working:
                    _log.exception("cannot export %s, and will keep trying", what)
                working = False
                continue
            if sent and not working:
                _log.info("exporting %s again", what)
            elif working and not sent:
                _log.warning("cannot export %s, and will keep trying: does the --export address take OTLP/HTTP?", what)
            working = sent

    def _push_metrics(self) -> bool:
        data = metrics_data(self._reader.snapshot(), self._resource, since=self._since, now=self._stage.clock.now())
        return self._metrics.export(data) is MetricExportResult.SUCCESS

    def _push_spans(self) -> bool:
        while leased := self._worker.call(self._lease).result():
            spans = [span for _, body in leased if (span := self._span(body))]
            if spans and self._spans.export(spans) is not SpanExportResult.SUCCESS:
                self._spans_stuck = True
                return False
            self._spans_stuck = False
            self._worker.call(partial(self._remove, [number for number, _ in leased], len(spans))).result()
        return not self._spans_stuck

    def _span(self, body: bytes) -> ReadableSpan | None:
        """None for a damaged row, which would otherwise block every span that is leased with it."""
        try:
            return verdict_span(unpack_announcement(body), self._resource)
        except Exception:
            _log.exception("a damaged verdict span is dropped")
            return None

    def _lease(self) -> list[tuple[int, bytes]]:
        now = self._stage.clock.now()
        return outbox.lease(self._stage.db, _SPANS_A_REQUEST, now=now, until=now + _LEASE)

    def _remove(self, numbers: list[int], delivered: int) -> None:
        with self._stage.db.transaction():
            outbox.remove(self._stage.db, numbers)
        self._stage.recorder.count(metrics.SPANS, "delivered", by=delivered)
        self._stage.recorder.count(metrics.SPANS, "dropped", by=len(numbers) - delivered)

    def _push_probe(self) -> bool:
        now, returning = self._stage.clock.now(), self._stage.watermark.probing
        if self._stopping.is_set() or not self._probe_schedule.is_due(now, returning=returning):
            return True
        if self._probes.export([probe_span(now, self._resource)]) is not SpanExportResult.SUCCESS:
            self._stage.watermark.probe_failed(self._stage.clock.now())
            return False
        self._probe_schedule.note_taken(now)
        self._worker.call(lambda: probes.note_sent(self._stage.db, now)).result()
        return True
