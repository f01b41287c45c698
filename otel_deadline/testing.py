"""For your own tests: a fake clock, the receipts that your code writes, and the real judge's verdicts on them."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, ClassVar
from weakref import WeakSet

from opentelemetry.trace import TracerProvider

from otel_deadline import _phoenix
from otel_deadline._export import Record
from otel_deadline._runtime import backend as _backend
from otel_deadline._runtime import values
from otel_deadline._runtime.base_run import BaseRun, Handoff, open_runs
from otel_deadline._runtime.clock import Cancel, Clock
from otel_deadline._runtime.options import reads_spans
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.stacks import Stacks
from otel_deadline._runtime.values import Duration
from otel_deadline._runtime.watcher import Watcher
from otel_deadline._runtime.writer import release_held
from otel_deadline._span_reader import SpanReader
from otel_deadline.contract.reading import read_receipt
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.ticket import Ticket, read
from otel_deadline.contract.vocabulary import SECOND, WORKER_LOST_AFTER
from otel_deadline.judge import Queues, Unit, WorkerStatus, judge
from otel_deadline.processor import Stamper

__all__ = ["Capture", "capture"]

Subject = Run | Handoff | Ticket | str | None


class _FakeClock(Clock):
    is_real = False

    def __init__(self, start: int) -> None:
        self.time = start
        self.watcher = Watcher()
        self._timers: dict[object, tuple[int, Callable[[], object]]] = {}

    def now(self) -> int:
        return self.time

    def call_in_loop(self, at: int, callback: Callable[[], None], loop: asyncio.AbstractEventLoop) -> Cancel:
        posted: list[asyncio.Handle] = []

        def post() -> None:
            with suppress(RuntimeError):  # The loop is closed.
                posted.append(loop.call_soon_threadsafe(callback))

        def cancel() -> None:
            forget()
            for handle in posted:
                handle.cancel()

        forget = self.call_in_thread(at, post)
        return cancel

    def call_in_thread(self, at: int, callback: Callable[[], None]) -> Cancel:
        name = object()
        if at <= self.time:
            callback()
        else:
            self._timers[name] = at, callback
        return partial(self._timers.pop, name, None)

    def move_towards(self, end: int) -> None:
        """Go to the next timer, or to `end` if none comes before."""
        timers = self._timers.copy()
        self.time = max(self.time, min([end, *(at for at, _ in timers.values())]))
        self.watcher.look()
        for name, (at, callback) in timers.items():
            if at <= self.time and self._timers.pop(name, None) is not None:
                callback()


class _Recorder(_backend.Backend):
    def __init__(self, start: int, provider: TracerProvider | None, secret: str | bytes) -> None:
        super().__init__(provider, secret)
        self.fake = _FakeClock(start)
        self.records: list[Record] = []
        self.killed: dict[object, int] = {}
        """When each killed execution died, by its ID."""
        self._unborn: set[object] = set()
        """The inline handoffs that killed executions went on to begin."""
        self._made_at: Counter[int] = Counter()
        self._lock = threading.RLock()

    def clock(self) -> Clock:
        return self.fake

    def send(self, record: Record) -> None:
        with self._lock:
            facts = record.attributes
            if facts["execution.id"] in self.killed or facts.get("handoff.id") in self._unborn:
                if facts.get("handoff.inline"):
                    self._unborn.add(facts["handoff.id"])
                return
            # While the clock stands still, a nanosecond between receipts keeps them in the order that they were made.
            self.records.append(record._replace(time=record.time + self._made_at[record.time]))
            self._made_at[record.time] += 1


class _SpansInCaptures(Stamper):
    """Reads spans for a test that has installed no processor. It stays in the provider, idle outside captures."""

    _providers: ClassVar[WeakSet[Any]] = WeakSet()

    @classmethod
    def add_to(cls, provider: Any) -> None:
        if hasattr(provider, "add_span_processor") and provider not in cls._providers:
            cls._providers.add(provider)
            _phoenix.keep_default_exporter(Stamper)
            provider.add_span_processor(cls())

    def __init__(self) -> None:
        self._own_reader = SpanReader()

    @property
    def _reader(self) -> SpanReader | None:  # type: ignore[override]
        is_on = _backend.captures and all(backend.reads_spans for backend in _backend.installed[-1:])
        return self._own_reader if is_on and reads_spans(None) else None

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if self._reader:
            super().on_start(span, parent_context)


class _Surroundings:
    """What the stage would know besides an operation's receipts. A killed execution's ID stands for its worker's."""

    def __init__(self, operations: dict[str, list[Receipt]], killed: dict[object, int], now: int) -> None:
        self._operations = operations
        self._killed = killed
        self._now = now

    @cached_property
    def _queues(self) -> Queues:
        return Queues(self._operations.values())

    def worker(self, worker_id: str) -> WorkerStatus | None:
        died = self._killed.get(worker_id)
        return WorkerStatus(lost_since=died) if died is not None and self._now > died + WORKER_LOST_AFTER else None

    def queue_moved_at(self, handoff_id: str, task: str, delegated_at: int) -> int | None:
        return self._queues.moved_at(task, delegated_at)


class Capture:
    """What `capture` gives. Each receipt is validated as the stage would validate it."""

    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder
        self._clock = recorder.fake
        self._start = recorder.fake.time
        self._validated: dict[int, tuple[str, Receipt]] = {}
        """By their place among the records."""

    @property
    def now(self) -> datetime:
        return values.to_datetime(self._clock.time)

    def advance(self, seconds: Duration) -> None:
        """Move the clock by `seconds`. An `async with` block whose budget ends is interrupted at its next `await`."""
        end = self._end(seconds)
        while self._clock.time < end:
            self._clock.move_towards(end)

    async def sleep(self, seconds: Duration) -> None:
        """Stand in for a call that takes `seconds`: move the clock, but stop where a budget interrupts the caller."""
        end = self._end(seconds)
        await asyncio.sleep(0)
        while self._clock.time < end:
            self._clock.move_towards(end)
            await asyncio.sleep(0)

    def kill(self, run: Run) -> None:
        """Act as if the process of `run` had been killed: its heartbeats stop, and nothing more of it is written.

        That takes in the runs that it is inline in, and their other inline handoffs. The code itself goes on.
        """
        release_held(self._recorder)
        for each in filter(None, (ref() for ref in open_runs.valuerefs())):
            if _outermost(each) is _outermost(run):
                self._recorder.killed.setdefault(each._writer._identity["execution.id"], self._clock.time)
                each._calls.close()

    def _end(self, seconds: Duration) -> int:
        return self._clock.time + (values.duration("seconds", seconds) or 0)

    @property
    def receipts(self) -> list[dict[str, Any]]:
        """Each has its `event`, its `time` in seconds since the capture began, and its attributes, unprefixed.

        Reports of a silence outside any call are left out, since they only say where the test moved the clock.
        """
        return [
            {"event": record.event, "time": round((record.time - self._start) / SECOND, 3), **record.attributes}
            for record, _, _ in self._read()
            if record.event != "call" or "call.kind" in record.attributes
        ]

    @property
    def events(self) -> list[str]:
        """The name of each receipt's event, in order."""
        return [receipt["event"] for receipt in self.receipts]

    def verdict(self, subject: Subject = None, *, after: Duration = 0) -> str:
        """The verdict of `unit(subject, after=after)`."""
        return self.unit(subject, after=after).verdict

    def unit(self, subject: Subject = None, *, after: Duration = 0) -> Unit:
        """How the stage would judge a unit: its `verdict`, `reason`, `findings` and more.

        Args:
            subject: Its run, handoff, ticket or task's name. By default the run of the only operation.
            after: Judge it as if this much time had passed in silence, but for the reports of what it is in.

        Raises:
            LookupError: No unit matches, or several do.
        """
        units = self._judge(after)
        if subject is None:
            found = [unit for (_, handoff), unit in units.items() if handoff is None]
        elif isinstance(subject, str):
            found = [unit for unit in units.values() if unit.task == subject]
        else:
            named = subject._unit if isinstance(subject, Run | Handoff) else read(subject)
            found = [unit for key, unit in units.items() if named and key == (named.operation, named.handoff)]
        if len(found) != 1:
            tasks = [unit.task for unit in units.values()]
            raise LookupError(f"{len(found)} of the captured units match, where one is needed; their tasks are {tasks}")
        return found[0]

    def units(self, *, after: Duration = 0) -> list[Unit]:
        """Every run and handoff, judged as if the time `after` had passed in silence."""
        return list(self._judge(after).values())

    def _judge(self, after: Duration) -> dict[tuple[str, str | None], Unit]:
        operations: dict[str, list[Receipt]] = {}
        now = self._clock.time + (values.duration("after", after) or 0)
        release_held(self._recorder)
        killed, preview, stacks = self._recorder.killed, _Recorder(now, None, ""), Stacks()
        for run in self._clock.watcher.runs():
            run.preview(now, stacks, preview)
        for operation, receipt in [*(each[1:] for each in self._read()), *map(_validate, preview.records)]:
            if receipt.execution in killed and receipt.event in ("started", "accepted"):
                receipt = receipt._replace(facts={**receipt.facts, "worker.id": receipt.execution})
            operations.setdefault(operation, []).append(receipt)
            now = max(now, receipt.time)
        surroundings = _Surroundings(operations, killed, now)
        return {
            (operation, handoff): unit
            for operation, receipts in operations.items()
            for handoff, unit in judge(receipts, now, surroundings=surroundings).units.items()
        }

    def _read(self) -> list[tuple[Record, str, Receipt]]:
        release_held(self._recorder)
        records = self._recorder.records[:]
        for place in range(len(self._validated), len(records)):
            self._validated[place] = _validate(records[place])
        return [(record, *self._validated[place]) for place, record in enumerate(records)]


def _outermost(run: BaseRun) -> BaseRun:
    while run._parent:
        run = run._parent
    return run


def _validate(record: Record) -> tuple[str, Receipt]:
    return read_receipt(record.event, record.time, record.attributes)


@contextmanager
def capture(
    *, start: datetime | None = None, tracer_provider: TracerProvider | None = None, secret: str | bytes = "testing"
) -> Iterator[Capture]:
    """Keep the receipts of the runs that begin in this block, in any thread, and give those runs a fake clock.

    That includes the runs that are read from the tracer provider's agent spans, with or without a span processor.

    Args:
        start: Where the clock stands until it is moved. By default the present.
        tracer_provider: Where runs open their spans. By default where they otherwise would.
        secret: Stands in for `OTEL_DEADLINE_SECRET`.

    Raises:
        TypeError, ValueError: `start` is not a `datetime` with a time zone.
    """
    began = values.instant("start", start) or Clock().now() // 1000 * 1000
    recorder = _Recorder(began, tracer_provider or _backend.active().provider(), secret)
    _SpansInCaptures.add_to(recorder.provider())
    captured, before = Capture(recorder), _backend.own_capture.get()
    _backend.captures.append(recorder)
    _backend.own_capture.set(recorder)
    try:
        yield captured
        captured._read()
    finally:
        release_held(recorder)
        _backend.captures.remove(recorder)
        _backend.own_capture.set(before)  # Not reset: a fixture may be torn down in another context.
