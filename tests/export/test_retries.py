import threading

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_deadline._export import lines
from otel_deadline._export.destination import Destination
from otel_deadline._export.report import Report
from otel_deadline._export.retries import LONGEST_PAUSE, LONGEST_THROTTLE, Retrier
from otel_deadline._export.spool import Spool
from otel_deadline._export.transport import Failure
from tests.export.helpers import PATIENCE, record, until, warnings


@pytest.mark.parametrize("status", [302, 400, 401, 403, 404, 413, 429, 500, 503])
def test_no_answer_loses_a_receipt(collector, pipelines, caplog, status):
    collector.answer = lambda _: status
    pipeline = pipelines()
    for sequence in range(6):
        pipeline.send(record(sequence))
        assert not pipeline.flush(PATIENCE)
    collector.answer = lambda _: 200
    until(lambda: pipeline.flush(PATIENCE))
    assert collector.sequences == list(range(6))
    assert warnings(caplog) == [
        f"Cannot deliver receipts to {collector.url} (HTTP {status}). They are kept and retried. "
        "Try `otel-deadline doctor`."
    ]


@pytest.mark.parametrize("way", ["own endpoint", "given exporter", "grpc"])
def test_a_receipt_that_is_always_refused_holds_back_no_other(collectors, pipelines, monkeypatch, caplog, way):
    collector = collectors(protocol="grpc" if way == "grpc" else "http")
    collector.answer = lambda receipts: 400 if any(receipt["sequence"] == 13 for receipt in receipts) else 200
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    if way == "own endpoint":
        monkeypatch.setenv("OTEL_DEADLINE_ENDPOINT", collector.url)
    pipeline = pipelines(OTLPSpanExporter(collector.url) if way == "given exporter" else None)
    for sequence in range(60):
        pipeline.send(record(sequence))
        if sequence % 20 == 19:
            assert not pipeline.flush(PATIENCE)
    until(lambda: len(collector.receipts) >= 59)
    assert collector.sequences == [sequence for sequence in range(60) if sequence != 13]
    assert len(warnings(caplog)) == 1


def test_an_exporter_that_raises_is_tried_again(pipelines, caplog):
    class Exporter(InMemorySpanExporter):
        broken = True

        def export(self, spans):
            if self.broken:
                raise ConnectionError("http://ann:hush@localhost")
            return super().export(spans)

    pipeline = pipelines(exporter := Exporter())
    pipeline.send(record())
    assert not pipeline.flush(PATIENCE)
    exporter.broken = False
    until(exporter.get_finished_spans)
    assert "ConnectionError" in caplog.text and "hush" not in caplog.text


def test_an_exporter_that_hangs_holds_up_neither_send_nor_flush_nor_close(pipelines, caplog):
    entered, release = threading.Event(), threading.Event()

    class Exporter(InMemorySpanExporter):
        def export(self, spans):
            entered.set()
            release.wait()

    pipeline = pipelines(Exporter())
    try:
        pipeline.send(record(0))
        assert entered.wait(PATIENCE)
        pipeline.send(record(1))
        assert not pipeline.flush(0.05)
        pipeline.close(0.05)
    finally:
        release.set()
    assert pipeline._report.dropped == {"shutdown": 2}
    assert len(warnings(caplog)) == 1


class Bench:
    """A retrier on a clock that the test moves, with a destination that answers as `answer` says."""

    def __init__(self, answer):
        self.now, self.answer, self.attempts, self.delivered = 0.0, answer, [], {}
        destination = Destination("", "somewhere", lambda: self)
        self.spool = Spool(destination, lambda: {"service.name": "shop"}, Report())
        self.retrier = Retrier(self.spool, destination, Report(), lambda: self.now)

    def export(self, resource, records):
        sequences = [one.attributes["sequence"] for one in records]
        self.attempts.append(self.now)
        failure = self.answer(sequences)
        if failure is None:
            self.delivered |= dict.fromkeys(sequences, self.now)
        return failure

    def run(self, seconds, *sequences):
        for sequence in sequences:
            self.spool.append(lines.line(record(sequence)))
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            self.retrier.send_due()


@pytest.fixture
def bench():
    yield (bench := Bench(lambda sequences: None))
    bench.spool.seal(last=True)


def test_a_long_outage_costs_few_requests_and_files_and_ends_promptly(bench, spool):
    bench.answer = lambda _: Failure("down")
    for sequence in range(600):
        bench.run(1, sequence)
    pauses = [after - before for before, after in zip(bench.attempts, bench.attempts[1:], strict=False)]
    assert LONGEST_PAUSE * 0.75 < min(pauses[10:]) <= max(pauses) < LONGEST_PAUSE + 0.2
    assert len(list(spool.glob("*/*"))) < 25
    bench.answer = lambda _: None
    bench.run(LONGEST_PAUSE + 0.3)
    assert sorted(bench.delivered) == list(range(600))


@pytest.mark.parametrize("refused", [True, False])
def test_batches_that_always_fail_do_not_delay_new_ones(bench, refused):
    bench.answer = lambda sequences: Failure("no", refused) if min(sequences) < 3 else None
    for sequence in range(3):
        bench.run(10, sequence)
    bench.run(10, 3)
    for sequence in range(4, 30):
        sent_at = bench.now
        bench.run(1.3, sequence)
        assert bench.delivered[sequence] - sent_at < 0.15


def test_many_bad_receipts_in_one_batch_are_all_singled_out(bench):
    bench.answer = lambda sequences: Failure("no", True) if any(n % 10 == 0 for n in sequences) else None
    bench.run(120, *range(200))
    assert sorted(bench.delivered) == [n for n in range(200) if n % 10]


def test_a_batch_too_large_for_the_destination_goes_in_parts(bench):
    bench.answer = lambda sequences: Failure("HTTP 413", True) if len(sequences) > 100 else None
    bench.run(3, *range(1500))
    assert len(bench.delivered) == 1500


@pytest.mark.parametrize("refused", [True, False])
def test_an_old_bad_batch_does_not_block_processes_that_live_for_one_round(refused):
    def answer(sequences):
        return Failure("no", refused) if 0 in sequences else None

    def process(answer, *sequences):
        bench = Bench(answer)
        bench.run(0.1, *sequences)
        bench.spool.seal(last=True)
        return list(bench.delivered)

    for sequence in 0, 1:
        process(lambda _: Failure("down"), sequence)
    until(lambda: process(answer) == [1])
    assert process(answer, 2) == [2]


@pytest.mark.parametrize("more", [False, True], ids=["one batch", "a steady stream"])
def test_a_destination_that_refuses_everything_gets_few_requests_and_loses_nothing(bench, more):
    bench.answer = lambda _: Failure("HTTP 400", refused=True)
    bench.run(0.1, *range(300))
    for sequence in range(300, 400):
        bench.run(0.1, *[sequence] * more)
    assert len(bench.attempts) <= 14
    bench.answer = lambda _: None
    bench.run(LONGEST_PAUSE + 0.2)
    assert sorted(bench.delivered) == list(range(400 if more else 300))


@pytest.mark.parametrize(("asked", "waited"), [(12, 12), (3600, LONGEST_THROTTLE)])
def test_nothing_is_sent_while_the_destination_asks_for_a_pause(bench, asked, waited):
    bench.answer = lambda _: Failure("HTTP 429", retry_after=asked)
    bench.run(0.1, 0)
    bench.answer = lambda _: None
    bench.run(waited - 0.2, 1)
    assert not bench.retrier.send_due(flush=True)
    assert len(bench.attempts) == 1
    bench.run(0.4)
    assert sorted(bench.delivered) == [0, 1]
