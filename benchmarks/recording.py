"""Adding up a sweep's measurements, beside doing the same with the OpenTelemetry metrics SDK. Times are CPU time."""

import time
from collections.abc import Callable, Iterator

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from benchmarks import Row
from otel_deadline_processor import metrics
from otel_deadline_processor.recorder import Measurements, Recorder

_STOPS = [(("service", f"task-{number % 20}", "run"), number % 300) for number in range(4_000)]
"""One sweep's worth: each stop has its labels and its duration."""


def _microseconds(sweep: Callable[[], None]) -> float:
    began = time.process_time()
    sweep()
    return (time.process_time() - began) / len(_STOPS) * 1e6


def measure() -> Iterator[Row]:
    recorder = Recorder()
    meter = MeterProvider([InMemoryMetricReader()]).get_meter("benchmark")
    stops = meter.create_counter("stops")
    durations = meter.create_histogram("durations", explicit_bucket_boundaries_advisory=metrics.DURATION.bounds)

    def ours() -> None:
        measured = Measurements()
        for labels, seconds in _STOPS:
            measured.counts[metrics.STOPS, (*labels, "natural_finish")] += 1
            measured.samples[metrics.DURATION, labels].append(seconds)
        recorder.record(measured)

    def theirs() -> None:
        for labels, seconds in _STOPS:
            attributes = dict(zip(metrics.UNIT_LABELS, labels, strict=True))
            stops.add(1, {**attributes, "cause": "natural_finish"})
            durations.record(seconds, attributes)

    best = [min(_microseconds(sweep) for _ in range(5)) for sweep in (ours, theirs)]
    yield Row("Counting a stop and its duration in the stage", best[0], "µs", "the metrics SDK", best[1])
