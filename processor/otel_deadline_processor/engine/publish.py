"""What follows from a unit's verdict: its row, its place in the gauges, its history, its span and its measurements."""

from dataclasses import dataclass, field

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import Judgement, Unit, needs_person
from otel_deadline.judge.surroundings import place_in_queue
from otel_deadline_processor import metrics
from otel_deadline_processor.engine.labels import LabelSets
from otel_deadline_processor.engine.policy.learning import bucket, series
from otel_deadline_processor.engine.policy.observing import observe
from otel_deadline_processor.engine.quota import Quota
from otel_deadline_processor.engine.summary import summarize
from otel_deadline_processor.engine.surroundings import Lookups
from otel_deadline_processor.engine.watermark import Backlog
from otel_deadline_processor.recorder import Measurements
from otel_deadline_processor.store import search, totals
from otel_deadline_processor.store.operations import Writes
from otel_deadline_processor.store.records import (
    NEVER,
    Announcement,
    Labels,
    OperationRow,
    Published,
    State,
    UnitRow,
    pack,
)

LINGER = 900 * SECOND
"""How long the gauges go on counting a unit that has settled."""


@dataclass(slots=True)
class Publisher:
    """Gathers one sweep's changes. Nothing is visible until `writes` is committed and `measured` recorded."""

    now: int
    watermark: int
    backlog: Backlog | None
    label_sets: LabelSets
    announcing: bool
    """Whether each transition also goes to the outbox, to be exported as a span."""
    lookups: Lookups
    search_period: int
    writes: Writes = field(default_factory=Writes)
    measured: Measurements = field(default_factory=Measurements)
    full: dict[str, Quota] = field(default_factory=dict)
    """The operations that were found at a limit."""

    def publish(self, operation: OperationRow, state: State, unit: Unit) -> None:
        """Gather whatever has changed about `unit` since `state`, which is updated, last recorded it."""
        published = state.published_units.get(unit.handoff_id or "")
        old = published.row if published else None
        row = UnitRow.of(operation.operation, unit, self._current_until(unit, published))
        if published is None:
            published = state.published_units[row.handoff] = Published(row)
        elif row == old and not unit.waits and published.measured == _milestones(unit):
            return

        same_labels = old is not None and old.task == row.task and old.service == row.service
        labels = (same_labels and published.labels) or self.label_sets.of(row, self.measured)
        if row != old:
            self._move(published, old, row, labels)
            if old is None or (old.verdict, old.reason, old.findings) != (row.verdict, row.reason, row.findings):
                self._transition(operation, state, unit, old, row, labels)
                self._tell_destinations(state, old, row)
            elif old.resolved_at != row.resolved_at:
                self._tell_destinations(state, old, row)
        self._measure(state, published, unit, labels)
        if unit.settled_at is not None and not published.observed and labels[1] == row.task:
            published.observed = True
            self._observe(unit, labels[1])

    def report(self, state: State, judgement: Judgement, at: int) -> None:
        """Once the units are published, update the report's totals, and count the tokens of a run that has settled."""
        run, published = judgement.units.get(None), state.published_units.get("")
        if run is None or published is None or run.task is None:
            return
        summary = summarize(published.row, judgement, at, state.summary)
        if summary != state.summary:
            totals.count(self.writes.totals, state.summary, -1)
            totals.count(self.writes.totals, summary, 1)
            state.summary = summary
        (read, written), before = (summary.input_tokens, summary.output_tokens), state.measured_tokens
        if run.settled_at is not None and (read > before[0] or written > before[1]):
            state.measured_tokens = max(read, before[0]), max(written, before[1])
            labels = published.labels or self.label_sets.of(published.row, Measurements())
            self.measured.counts[metrics.TOKENS, (*labels, run.verdict, "input")] += max(read - before[0], 0)
            self.measured.counts[metrics.TOKENS, (*labels, run.verdict, "output")] += max(written - before[1], 0)

    def watch(self, operation: str, state: State, workers: frozenset[str]) -> None:
        """Have the operation woken when the status of one of `workers` changes, and no longer for any other."""
        if workers != state.watching:
            for worker in workers - state.watching:
                self.writes.watched[worker, operation] = self.lookups.worker(worker)
            self.writes.unwatched += [(worker, operation) for worker in state.watching - workers]
            state.watching = workers

    def uncount(self, published: Published) -> None:
        """Take the unit out of the gauges."""
        if published.labels:
            self.writes.tally(published.labels, published.row, -1)
            published.labels = None

    def withdraw(self, published: Published) -> None:
        """Take the unit out of the gauges, and remove its row."""
        self.uncount(published)
        self.writes.removed_units.append(published.row)

    def retract(self, row: OperationRow, state: State) -> None:
        """Take a whole operation out of the units, the gauges, the report's totals and the search index."""
        for published in state.published_units.values():
            self.withdraw(published)
        if state.troubled:
            self.writes.notices.setdefault(row.operation, False)
        self.watch(row.operation, state, frozenset())
        totals.count(self.writes.totals, state.summary, -1)
        self.writes.removed_search_keys += search.rows_of(row.operation, state.search_period, state.search_keys)

    def _current_until(self, unit: Unit, published: Published | None) -> int:
        """When the gauges stop counting the unit. Alerts come from them, so they do not count a resolved one."""
        if unit.resolved_at is not None:
            return 0
        if unit.settled_at is None:
            return NEVER
        until = unit.settled_at + LINGER
        if published and published.row.resolved_at is not None:
            return max(until, self.now + LINGER)
        if published and published.row.verdict == unit.verdict and published.row.current_until != NEVER:
            return max(until, published.row.current_until)
        # A verdict that an outage delayed still gets its full time in the gauges, or its alert would be lost.
        is_news = until > self.watermark or (published and published.labels and published.row.verdict != unit.verdict)
        return max(until, self.now + LINGER) if is_news else until

    def _move(self, published: Published, old: UnitRow | None, row: UnitRow, labels: Labels) -> None:
        """Replace the unit's row, and move its count from the old verdict's gauge to the new one's."""
        if old and old.began != row.began:
            self.withdraw(published)
        else:
            self.uncount(published)
        counted = row.current_until > self.watermark
        self.writes.tally(labels, row, int(counted))  # A change of 0 still creates the label set's series.
        self.writes.units.append(row)
        published.row, published.labels = row, labels if counted else None

    def _transition(
        self, operation: OperationRow, state: State, unit: Unit, old: UnitRow | None, row: UnitRow, labels: Labels
    ) -> None:
        number = state.transitions
        state.transitions += 1
        self.writes.transitions.append(
            (operation.born, row.operation, number, row.handoff, self.now, row.verdict, row.reason, row.findings)
        )
        if old is None or old.verdict != row.verdict:
            self.measured.counts[metrics.TRANSITIONS, (*labels, row.verdict, row.reason)] += 1
        if self.announcing:
            previous = old.verdict if old else None
            announcement = Announcement(row, number, self.now, previous, unit.explain(), *_sides(unit))
            self.writes.outbox.append((row.operation, 0, pack(announcement)))

    def _tell_destinations(self, state: State, old: UnitRow | None, row: UnitRow) -> None:
        if self.writes.destinations:
            troubled = _troubled(row)
            state.troubled = state.troubled or troubled or (old is not None and _troubled(old))
            if state.troubled:
                is_news = troubled and row.current_until > self.watermark
                self.writes.notices[row.operation] = is_news or self.writes.notices.get(row.operation, False)

    def _measure(self, state: State, published: Published, unit: Unit, labels: Labels) -> None:
        """Each acceptance, stop and closed wait is measured once, however often the unit is judged."""
        samples = self.measured.samples
        was_accepted, last_stop = published.measured
        accepted, stop = _milestones(unit)
        published.measured = accepted or was_accepted, max(stop, last_stop)
        if accepted and not was_accepted and unit.handoff_id and unit.accepted_at:
            samples[metrics.ACCEPT_DURATION, labels].append(_seconds(unit.began_at, unit.accepted_at))
            if unit.task and not unit.inline:
                delegation = next(each for each in unit.receipts if each.event in ("started", "delegated"))
                queue, due = place_in_queue(delegation._replace(time=unit.began_at))
                self.writes.served.append((queue, due, min(unit.accepted_at, self.now)))
        if stop > last_stop and (unit.task, stop) not in state.measured_as_runs:
            self.measured.counts[metrics.STOPS, (*labels, unit.stop_cause or "unknown")] += 1
            samples[metrics.DURATION, labels].append(_seconds(unit.accepted_at or unit.began_at, stop))
            if unit.deadline is not None and unit.deadline > unit.began_at:
                used = _seconds(unit.began_at, stop) / _seconds(unit.began_at, unit.deadline)
                samples[metrics.BUDGET_USED, labels].append(used)
        if unit.waits:
            closed = sorted((wait.closed_at, wait.opened_at) for wait in unit.waits if wait.closed_at is not None)
            for closed_at, opened_at in closed[published.measured_waits :]:
                samples[metrics.WAIT_DURATION, labels].append(_seconds(opened_at, closed_at))
            published.measured_waits = max(published.measured_waits, len(closed))

    def _observe(self, unit: Unit, task: str) -> None:
        for measure, value, cut_off in observe(unit):
            key = task, series(measure, unit.service), bucket(value)
            self.writes.observed.setdefault(key, [0, 0, unit.began_at])[cut_off] += 1


def _troubled(row: UnitRow) -> bool:
    """Whether the unit may need a person. The notifier decides, with the whole operation before it."""
    return needs_person(row.verdict, row.findings.split())


def _milestones(unit: Unit) -> tuple[bool, int]:
    """Whether the unit was accepted, and when it stopped (0 if it has not). Neither counts until its task is known."""
    if unit.task is None or unit.accepted_at is None:
        return False, 0
    return True, unit.stopped_at or 0


def _seconds(start: int, end: int) -> float:
    return (end - start) / SECOND if end > start else 0


def _sides(unit: Unit) -> tuple[bytes, bytes]:
    """The trace contexts of the verdict span's parent and of its link: where the unit ran, and where it was sent."""
    delegated = next((receipt.context for receipt in unit.receipts if receipt.event == "delegated"), b"")
    for receipt in reversed(unit.receipts):
        if receipt.event in ("started", "accepted", "rejected"):
            return receipt.context, delegated
    return delegated or (unit.receipts[0].context if unit.receipts else b""), b""
