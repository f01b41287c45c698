"""For your own tests: a fake clock, the receipts that your code writes, and the real judge's verdicts on them."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from opentelemetry.trace import TracerProvider

from otel_deadline._export import Record
from otel_deadline._runtime import backend as _backend
from otel_deadline._runtime import values
from otel_deadline._runtime.base_run import Handoff
from otel_deadline._runtime.clock import Cancel, Clock
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.values import Duration
from otel_deadline._runtime.writer import release_held
from otel_deadline.contract.reading import read_receipt
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.ticket import Ticket, read
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import Unit, judge

__all__ = ["Capture", "capture"]

Subject = Run | Handoff | Ticket | str | None


class _FakeClock(Clock):
    def __init__(self, start: int) -> None:
        self.time = start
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
        for name, (at, callback) in timers.items():
            if at <= self.time and self._timers.pop(name, None) is not None:
                callback()


class _Recorder(_backend.Backend):
    def __init__(self, start: int, provider: TracerProvider | None, secret: str | bytes) -> None:
        super().__init__(provider, secret)
        self.fake = _FakeClock(start)
        self.records: list[Record] = []
        self._made_at: Counter[int] = Counter()
        self._lock = threading.RLock()

    def clock(self) -> Clock:
        return self.fake

    def send(self, record: Record) -> None:
        with self._lock:
            # While the clock stands still, a nanosecond between receipts keeps them in the order that they were made.
            self.records.append(record._replace(time=record.time + self._made_at[record.time]))
            self._made_at[record.time] += 1


class Capture:
    """What `capture` gives. Each receipt is validated as the stage would validate it."""

    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder
        self._clock = recorder.fake
        self._start = recorder.fake.time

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

    def _end(self, seconds: Duration) -> int:
        return self._clock.time + (values.duration("seconds", seconds) or 0)

    @property
    def receipts(self) -> list[dict[str, Any]]:
        """Each has its `event`, its `time` in seconds since the capture began, and its attributes, unprefixed."""
        return [
            {"event": record.event, "time": round((record.time - self._start) / SECOND, 3), **record.attributes}
            for record, _, _ in self._read()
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
            after: Judge it as if this much time had passed with no further receipt.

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
        """Every run and handoff, judged as if the time `after` had passed with no further receipt."""
        return list(self._judge(after).values())

    def _judge(self, after: Duration) -> dict[tuple[str, str | None], Unit]:
        operations: dict[str, list[Receipt]] = {}
        now = self._clock.time + (values.duration("after", after) or 0)
        for _, operation, receipt in self._read():
            operations.setdefault(operation, []).append(receipt)
            now = max(now, receipt.time)
        return {
            (operation, handoff): unit
            for operation, receipts in operations.items()
            for handoff, unit in judge(receipts, now).units.items()
        }

    def _read(self) -> list[tuple[Record, str, Receipt]]:
        release_held(self._recorder)
        records = self._recorder.records[:]
        return [(record, *read_receipt(record.event, record.time, record.attributes)) for record in records]


@contextmanager
def capture(
    *, start: datetime | None = None, tracer_provider: TracerProvider | None = None, secret: str | bytes = "testing"
) -> Iterator[Capture]:
    """Keep the receipts of the runs that begin in this block, in any thread, and give those runs a fake clock.

    Args:
        start: Where the clock stands until it is moved. By default the present.
        tracer_provider: Where runs open their spans. By default where they otherwise would.
        secret: Stands in for `OTEL_DEADLINE_SECRET`.

    Raises:
        TypeError, ValueError: `start` is not a `datetime` with a time zone.
    """
    began = values.instant("start", start) or Clock().now() // 1000 * 1000
    recorder = _Recorder(began, tracer_provider or _backend.active().provider(), secret)
    captured, before = Capture(recorder), _backend.own_capture.get()
    _backend.captures.append(recorder)
    _backend.own_capture.set(recorder)
    try:
        yield captured
        captured._read()
    finally:
        _backend.captures.remove(recorder)
        _backend.own_capture.set(before)  # Not reset: a fixture may be torn down in another context.
