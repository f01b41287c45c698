"""The stage in this process, with no listeners and a clock that the test moves."""

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.settings import Settings
from otel_deadline_processor.engine.stage import Stage
from otel_deadline_processor.ingest import Batch
from otel_deadline_processor.store.postgres import PostgreSQL
from otel_deadline_processor.store.sqlite import SQLite
from otel_deadline_processor.store.units import Filter
from tests.judge.cases import ORIGIN, at, hex_id, receipts_of


class Time:
    """`now` is the time that has really passed since the cases' origin; `step` is the wall clock's error."""

    def __init__(self, monkeypatch):
        self.now = self.step = 0
        for engine in (SQLite, PostgreSQL):
            monkeypatch.setattr(engine, "now", lambda _: at(self.now + self.step))

    def monotonic(self):
        return at(self.now) - ORIGIN


class Rig:
    def __init__(self, time, **settings):
        self.time = time
        self.stage = Stage(Settings(**{"lateness": 0} | settings), time.monotonic)
        self.reader = Reader(self.stage)
        self.sweep()

    def close(self):
        self.reader.close()
        self.stage.db.close()

    def take(self, receipts, name="job"):
        """Acknowledge receipts, or the steps that describe them, without judging them."""
        if isinstance(receipts, str) or isinstance(receipts[0], dict):
            receipts = receipts_of(receipts)
        arrived = self.stage.clock.arrival()
        batch = Batch({hex_id(name, 32): [each._replace(arrived=each.arrived or arrived) for each in receipts]})
        self.stage.take([batch])
        return batch

    def send(self, receipts, name="job"):
        batch = self.take(receipts, name)
        self.sweep()
        return batch

    def sweep(self):
        while self.stage.sweep():
            pass

    def run_to(self, second, each_second=None):
        """Let time pass with the stage running. Unless there is something to do each second, it skips ahead."""
        while self.time.now < second:
            self.time.now = min(second, self.time.now + 1) if each_second or self.stage.watermark.holding else second
            if each_second:
                each_second()
            with self.stage.db.transaction():
                self.stage.db.query("UPDATE meta SET value = ? WHERE name = 'ticked'", self.stage.clock.now() - SECOND)
            self.sweep()

    def rows(self, **wanted):
        return self.reader.newest(Filter(**wanted), 100_000)

    def verdict(self, name="job", handoff=None):
        """As stored, and not as a fresh judgement would have it."""
        key = hex_id(name, 32), hex_id(handoff) or ""
        return next((f"{row.verdict}/{row.reason}" for row in self.rows() if row[1:3] == key), None)

    def operation(self, name="job"):
        return self.reader.operation(hex_id(name, 32))

    def history(self, name="job", handoff=None):
        return [each.verdict for each in self.operation(name).history if each.handoff == (hex_id(handoff) or "")]

    def points(self, metric, **labels):
        points = self.reader.snapshot().get(metric, {}).items()
        return [value for key, value in points if labels.items() <= dict(zip(metric.labels, key, strict=True)).items()]

    def metric(self, metric, **labels):
        """The sum of the matching series; of a histogram, its count and its total."""
        points = self.points(metric, **labels)
        if metric.kind == "histogram":
            return sum(sum(each.buckets) for each in points), sum(each.total for each in points)
        return sum(points)

    def count(self, table):
        return self.stage.db.query(f"SELECT count(*) FROM {table}")[0][0]
