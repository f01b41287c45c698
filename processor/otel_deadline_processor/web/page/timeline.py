"""An operation laid out against time. Every position is a percentage of the width."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_deadline.contract.vocabulary import PAUSES, SECOND
from otel_deadline.judge import Unit
from otel_deadline_processor.engine.reader import Operation
from otel_deadline_processor.outputs.repeats import is_repeat, streaks
from otel_deadline_processor.outputs.wording import call_name, repeated, span

_SQUEEZED_FROM = 78
_RESOLUTION = 0.4
"""Marks and gaps closer than this run together, which bounds a row's size however many receipts it has."""
_TICK_WIDTH = 8
_MOST_CALLS = 4
_MOST_STREAKS = 2
_SHORTEST_STREAK = 2
_STEPS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200)
_MARKS = {"stopped": "stop", "rejected": "stop", "cancel_requested": "cancel"}


class Bar(NamedTuple):
    kind: str
    start: float
    end: float


class Note(NamedTuple):
    """Words under a row's bars, about the stretch from `start` to `end`."""

    kind: str
    start: float
    end: float
    text: str


class Track(NamedTuple):
    bars: list[Bar]
    changes: list[float]
    repeats: list[float]
    marks: list[tuple[str, float]]
    deadline: float | None
    """Its own, if that is not the operation's."""
    notes: list[Note]

    def kinds(self) -> set[str]:
        """What the legend must explain."""
        present = {"change": self.changes, "repeat": self.repeats, "own": self.deadline is not None}
        drawn = (
            {each.kind for each in self.bars} | {each.kind for each in self.notes} | {kind for kind, _ in self.marks}
        )
        return drawn | {kind for kind in present if present[kind]}


class Timeline:
    """Linear from the first receipt on, except that a long empty stretch at the end is squeezed."""

    def __init__(self, operation: Operation) -> None:
        units = list(operation.judgement.units.values())
        self._judged_at = operation.judged_at
        self._start = min(min(unit.began_at, unit.accepted_at or unit.began_at) for unit in units)
        # A receipt from a clock that runs ahead must not set the end of the axis, or all else would be too small.
        heard = [unit.receipts[-1] for unit in units if unit.receipts]
        last = max([self._start, *(min(receipt.time, receipt.arrived or receipt.time) for receipt in heard)])
        self._now = max(operation.judged_at, last)
        self._deadline = units[0].deadline
        running = [unit for unit in units if _ended_at(unit) is None]

        busy = min(self._now, self._deadline or self._now)
        if last - self._start >= SECOND:  # If all receipts fall within a second, the silence keeps its true width.
            busy = min(busy, last + 9 * (last - self._start))
        busy = max(last, busy)
        busy = max(busy if running else last, self._start + SECOND // 100)
        self._end = max(busy, self._deadline or 0, self._now if running else 0)
        due = max([self._end, *(self._needed_until(unit) or 0 for unit in running)])
        self._end = min(due, self._end + (self._end - self._start) // 2)
        self._knee = busy + (busy - self._start) // 20
        self.squeezed_from = _SQUEEZED_FROM if self._end - self._start > 3 * (busy - self._start) else None
        self.now = self.place(self._now) if running else None
        self.deadline = None if self._deadline is None else self.place(self._deadline)
        self.allowed = None if self._deadline is None else span(max(self._deadline - self._start, 0) / SECOND)

    def place(self, instant: int) -> float:
        at = min(max(instant, self._start), self._end)
        if self.squeezed_from is None:
            return round(100 * (at - self._start) / (self._end - self._start), 2)
        if at <= self._knee:
            return round(_SQUEEZED_FROM * (at - self._start) / (self._knee - self._start), 2)
        return round(_SQUEEZED_FROM + (100 - _SQUEEZED_FROM) * (at - self._knee) / (self._end - self._knee), 2)

    def ticks(self) -> list[tuple[float, str]]:
        length = ((self._knee if self.squeezed_from else self._end) - self._start) / SECOND
        step = next((step for step in _STEPS if length / step < 5), 86_400 * (length // (5 * 86_400) + 1))
        ticks = [(self.place(self._start + int(n * step * SECOND)), n * step) for n in range(int(length / step) + 1)]
        lines = [line for line in (self.now, self.deadline) if line is not None]
        clear = [tick for tick in ticks if tick[0] < 90 and not any(0 < line - tick[0] < _TICK_WIDTH for line in lines)]
        return [(place, span(seconds)) for place, seconds in clear]

    def track(self, unit: Unit) -> Track:
        progress: dict[bool, list[int]] = {True: [], False: []}
        marks: dict[tuple[str, int], float] = {}
        for receipt in unit.receipts:
            facts, kind = receipt.facts, _MARKS.get(receipt.event)
            if receipt.event == "progress" and (facts["progress.changed"] or is_repeat(receipt)):
                progress[facts["progress.changed"]].append(receipt.time)
            elif receipt.event == "outcome_checked":
                kind = "passed" if facts["outcome.verified"] else "refuted"
            elif facts.get("stop.cause") in PAUSES:
                kind = "pause"
            if kind:
                place = self.place(receipt.time)
                marks[kind, int(place)] = place
        if unit.lost_since is not None:
            marks["gone", 0] = self.place(unit.lost_since)
        if self._overrun(unit):
            marks["beyond", 0] = 100
        own_deadline = None if unit.deadline in (None, self._deadline) else self.place(unit.deadline or 0)
        return Track(
            self._merged(self._spells(unit)),
            self._thinned(progress[True]),
            self._thinned(progress[False]),
            [(kind, place) for (kind, _), place in marks.items()],
            own_deadline,
            [Note(kind, self.place(start), self.place(end), text) for kind, start, end, text in self._notes(unit)],
        )

    def _notes(self, unit: Unit) -> Iterator[tuple[str, int, int, str]]:
        """The open and the longest calls, the latest streaks of repeats, and what else a bar alone cannot say."""
        end = _ended_at(unit) or unit.lost_since or self._now
        calls = [(call, max(call.ended_at or end, call.began_at)) for call in unit.calls]
        calls.sort(key=lambda pair: (pair[0].ended_at is None, pair[1] - pair[0].began_at))
        for call, ended_at in sorted(calls[-_MOST_CALLS:], key=lambda pair: pair[0].began_at):
            if call.kind:
                text = f"{call_name(call.kind, call.name)}, {span((ended_at - call.began_at) / SECOND)}"
                so_far = call.ended_at is None and unit.lost_since is None
                yield "call", call.began_at, ended_at, f"{text} so far" if so_far else text
        long_enough = [streak for streak in streaks(unit.receipts) if streak.size >= _SHORTEST_STREAK]
        for streak in long_enough[-_MOST_STREAKS:]:
            yield "repeats", streak.began_at, streak.ended_at, repeated(streak.size, streak.tool)
        if unit.lost_since is not None:
            yield "gone-since", end, end, f"worker lost after {span(max(end - self._start, 0) / SECOND)}"
        if overrun := self._overrun(unit):
            yield "overrun", self._end, self._end, f"needs {span(overrun / SECOND)} more than is drawn"

    def _overrun(self, unit: Unit) -> int:
        """How much of the work left lies past the end of the axis."""
        return max((self._needed_until(unit) or 0) - self._end, 0)

    def _spells(self, unit: Unit) -> Iterator[tuple[str, int, int]]:
        """Later kinds are drawn over earlier ones."""
        end = _ended_at(unit) or self._now
        if unit.handoff_id:
            yield "queued", unit.began_at, unit.accepted_at or end
        worked_since = current = None
        for receipt in unit.receipts:
            if receipt.event in ("started", "accepted"):
                worked_since, current = worked_since or receipt.time, receipt.execution
            elif receipt.event == "stopped" and worked_since and receipt.execution == current:
                yield "working", worked_since, receipt.time
                worked_since = None
        if worked_since:
            yield "working", worked_since, end
        if unit.lost_since is None and _stands_still(unit):
            yield "unmoved", unit.last_movement, end
        for wait in unit.waits:
            yield "waiting", wait.opened_at, wait.closed_at or end
        if unit.lost_since is not None:
            yield "lost", unit.lost_since, end
        if needed_until := self._needed_until(unit):
            yield "needed", self._now, needed_until

    def _needed_until(self, unit: Unit) -> int | None:
        if unit.reason not in ("on_track", "budget_short"):
            return None
        return self._judged_at + (unit.work_left or 0) + unit.margin

    def _merged(self, spells: Iterator[tuple[str, int, int]]) -> list[Bar]:
        bars: list[Bar] = []
        for kind, start, end in spells:
            bar = Bar(kind, self.place(start), self.place(max(start, end)))
            if bars and bars[-1].kind == kind and bar.start - bars[-1].end < _RESOLUTION:
                bars[-1] = bars[-1]._replace(end=max(bar.end, bars[-1].end))
            else:
                bars.append(bar)
        return bars

    def _thinned(self, instants: list[int]) -> list[float]:
        return list({place // (2 * _RESOLUTION): place for place in map(self.place, instants)}.values())


def _stands_still(unit: Unit) -> bool:
    """Whether the time since its last movement counts against it. A missed deadline must not hide a stall."""
    if unit.verdict == "stalled":
        return unit.reason != "handoff"
    return unit.reason == "running" or not {"no_movement", "looped"}.isdisjoint(unit.findings)


def _ended_at(unit: Unit) -> int | None:
    """A unit that was rejected, replaced or cancelled may end without a stop."""
    if unit.stopped_at is None and unit.verdict in ("failed", "bounded_stop", "complete"):
        return unit.receipts[-1].time
    return unit.stopped_at
