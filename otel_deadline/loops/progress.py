"""Tells progress from repetition, counts the repeats, and coalesces bursts of reports.

A report is new if its fingerprint is not among the run's recent ones. Anything new ends the streak of repeats. Tool
calls and handoffs add to the streak, and their reports carry its length. Plain progress does neither.

A run also looks into its inline handoffs, whose fingerprints it remembers by task:

| A handoff | For its parent that is |
|---|---|
| Reports what the parent has not seen, or passes a check | New. A receipt says so only before or after a repeat |
| Ends with nothing new, having called tools or had a known input | One repeat, which is counted |
| Ends with nothing new, having reported only plain progress | One repeat, which only time can show to be a loop |
| Ends having reported nothing | New, unless it ran inside a tool call, whose result then decides |

Handoffs that overlap count as one. A handoff may take its parent's lock while it holds its own, but never the reverse.

The first report after a quiet interval is written at once. Those that follow within the interval are held and merged,
so a tight loop costs few receipts. A report that begins or ends a loop is never held.
"""

from collections.abc import Hashable, Iterator
from enum import IntEnum

from otel_deadline.contract.names import LONG_PAUSE
from otel_deadline.contract.reading import LONGEST
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import LOOP_REPEATS, SECOND, goes_only_deeper
from otel_deadline.loops.drafts import HOLD_SECONDS, Attributes, Draft, DraftWriter
from otel_deadline.loops.estimate import Pace
from otel_deadline.loops.polling import Turns
from otel_deadline.loops.repeats import Recent, Streak, Waits

_FEWEST_RETURNS = 2
_HOLD = round(HOLD_SECONDS * SECOND)


class Shown(IntEnum):
    """How much a handoff has shown of its work."""

    NOTHING = 0
    STATES = 1
    CALLS = 2


class Progress:
    """One run's reports. The methods take the run's lock."""

    has_remote_handoffs = False
    """Such a handoff may be moving unseen, so time alone cannot show a loop here."""
    _shown = Shown.NOTHING
    _has_changed = False
    _has_counted = False
    """Whether it, or a handoff of its own, has done work that is new whatever it looks like, such as `done=`."""
    _news = 0
    """How many new things there have been, its handoffs' included."""
    _has_unreported_news = False
    _brought_news = False
    """Whether anything of this handoff's was new to its parent."""
    _handoff_counted_in = -1
    """The latest turn in which a handoff added to the streak."""
    _handoff_repeats = 0
    _news_at_hand_over = 0
    _begins_loop = False
    _last_failed: str | None = None

    def __init__(
        self, writer: DraftWriter, unit: UnitContext, began: int, fresh: bool, parent: "Progress | None"
    ) -> None:
        self._writer = writer
        self._unit = unit
        self._interval = min(_HOLD, unit.stall_after // 4) if unit.stall_after else _HOLD
        self._pace = Pace(fresh)
        self.began = self.reported_at = self.moved_at = began
        self._recent = Recent()
        self._of_others = Recent()
        """The fingerprints of handoffs, of inputs and of failures."""
        self._streak = Streak(began, 0, 0)
        self.turns = Turns(began)
        self.waits = Waits()
        self._shortest_turns: dict[str, int | None] = {}
        """By the ID of an open wait, how long it must last to be someone else's turn."""
        self.children: dict[Progress, None] = {}
        """The inline handoffs that are open."""
        self._closed = False
        self._parent = parent
        if parent:
            with parent._writer.lock:
                parent.children[self] = None
                parent.moved_at = began
                parent.turns.enter(self, began, is_agent=True, is_handoff=True)
                self._parent_had = parent._news, parent._handoff_repeats

    # The run's own reports. Each returns whether it was new.

    def report(self, fingerprint: str | None, estimate: float | None, done: float | None, total: float | None) -> bool:
        """Plain progress."""
        with self._writer.lock:
            now = self._writer.clock.now()
            worked = now - self.began - self.waits.spent(now)
            if done is None:
                self._pace.begins_after = worked
            else:
                observed = self._pace.work_left(worked, done, total)
                estimate = observed if estimate is None else estimate
            facts: Attributes = {
                "progress.changed": False,
                "progress.fingerprint": fingerprint,
                "estimate": None if estimate is None else min(LONGEST, estimate) / SECOND,
            }
            if fingerprint is None:
                self._write(now, facts)
                return False
            self._shown = self._shown or Shown.STATES
            if self._recent.see(fingerprint, self.turns.number) is not None:
                self._note_repeat(now)
                self._write(now, facts)
                return False
            self._advance(now, facts)
            self._tell_ancestors(fingerprint if done is None else None)  # Every handoff counts from 1 again.
            return True

    def report_call(
        self,
        fingerprint: str,
        name: str | None,
        *,
        failure: str | None = None,
        began_in: int | None = None,
        is_node: bool = False,
    ) -> bool:
        """A call has ended. `failure` is a fingerprint of how it failed, and `began_in` the turn in which it began."""
        with self._writer.lock:
            now, turns = self._writer.clock.now(), self.turns
            turns.end(now)
            self._pace.begins_after = now - self.began - self.waits.spent(now)
            self._shown = Shown.CALLS
            before = self._recent.see(fingerprint, turns.number)
            if failure is not None:
                before = self._see_failure(fingerprint, failure, before, alone=began_in == turns.number - 1)
            facts: Attributes = {"progress.changed": False, "progress.fingerprint": fingerprint, "progress.repeats": 0}
            if before is None:
                self._advance(now, facts)
                self._tell_ancestors(fingerprint)
                return True
            self._note_repeat(now)
            streak = self._streak
            if is_node and name not in streak.nodes:  # A later node of this lap may still bring something new.
                streak.nodes |= {name or ""}
            elif began_in is not None and self._handoff_counted_in > began_in and streak.count:
                streak.rename_last(name)  # A sub-agent inside this tool has been counted already.
            else:
                self._count(now, name, before, began_in)
            self._write_repeat(now, facts)
            return False

    def _see_failure(self, fingerprint: str, failure: str, before: int | None, *, alone: bool) -> int | None:
        """When a failed call was last made or, if the run keeps going back to failed calls, when one last failed so.

        A batch whose items fail alike retries an item at once. Only a run that is stuck goes back to older ones.
        """
        failed_before = self._of_others.see(failure, self.turns.number)
        is_retry, self._last_failed = fingerprint == self._last_failed, fingerprint
        if before is not None and alone and not is_retry:
            self._streak.returns += 1
        is_stuck = self._streak.returns >= _FEWEST_RETURNS and not self._has_unreported_news
        return failed_before if before is None and is_stuck else before

    def report_unseen(self) -> None:
        """A call has ended whose content is not known. It is movement, and can be no part of a loop."""
        with self._writer.lock:
            now = self._writer.clock.now()
            self.turns.end(now)
            self._advance(now, {"progress.repeats": 0, "loops.unseen": True})
            self._tell_ancestors(None)

    def report_input(self, fingerprint: str) -> None:
        """What an agent call was asked. A new question ends the streak, but costs no receipt by itself."""
        with self._writer.lock:
            self._shown = Shown.CALLS
            if self._of_others.see(fingerprint) is None:
                self._hear_news()
                self._tell_ancestors(fingerprint)

    def report_output(self, fingerprint: str) -> None:
        """What a sub-agent answered. Only its parent can tell whether that is new."""
        self._shown = self._shown or Shown.STATES
        self._tell_ancestors(fingerprint)

    def report_hand_over(self, giver: str, taker: str, name: str | None) -> None:
        """One agent gives way to another. That is a repeat if it has happened before, and the giver did nothing new."""
        with self._writer.lock:
            now = self._writer.clock.now()
            self.turns.end(now)
            self._shown = Shown.CALLS
            before = self._of_others.see((giver, taker, "hand-over"), self.turns.number)
            had_news, self._news_at_hand_over = self._news > self._news_at_hand_over, self._news
            if before is not None and not had_news:
                self._note_repeat(now)
                self._count(now, name, before)
                self._write_repeat(now, {"progress.changed": False})
                self._news_at_hand_over = self._news

    def report_passed_check(self) -> None:
        self._tell_ancestors(None)

    def open_wait(self, wait_id: str, runs_out: int | None, shortest_turn: int | None) -> None:
        """A wait begins. If it lasts for `shortest_turn`, someone else has acted in it."""
        with self._writer.lock:
            self._shortest_turns[wait_id] = shortest_turn
            self.waits.open(wait_id, self._writer.clock.now(), runs_out)

    def close_wait(self, wait_id: str) -> None:
        with self._writer.lock:
            now = self._writer.clock.now()
            length = now - self.waits.close(wait_id, now)
            shortest_turn = self._shortest_turns.pop(wait_id, LONG_PAUSE)
            if shortest_turn is not None and length >= shortest_turn:
                self.turns.pause()
                self._streak.restart_timing(now, self.waits.spent(now))
            else:
                self.turns.waited(length, is_retry=shortest_turn is None)
            self.reported_at = self.moved_at = now

    def may_be_polling(self) -> bool:
        """Whether it would help to know that the run sleeps between its calls."""
        return 1 < self._streak.count < LOOP_REPEATS and not (self.turns.shows_models or self.turns.seen_asleep)

    def everything_reported(self) -> list[str]:
        """All that a remote handoff has shown of its work, or nothing if that cannot tell it from another."""
        if self._has_counted or self.has_remote_handoffs or not (self._recent or self._of_others):
            return []
        return sorted(map(str, [*self._recent, *self._of_others]))

    # Inline handoffs.

    def close(self, *, is_judged: bool, inside_tool: bool) -> None:
        """The run has ended. `is_judged` is False for a handoff that has only paused, or that handed over."""
        self._closed = True
        if (parent := self._parent) is None:
            return
        with parent._writer.lock:
            now = parent._writer.clock.now()
            parent.children.pop(self, None)
            parent.turns.leave(self, now)
            parent.reported_at = parent.moved_at = now
            parent._shown = max(parent._shown, self._shown)
            self.turns.end(now)
            if self.turns.last_paused > 0:
                parent.turns.pause()
            if parent._closed or self._brought_news or not is_judged:
                return
            if self._shown:
                if self._parent_had == (parent._news, parent._handoff_repeats):
                    parent._repeat_handoff(now, self._unit.task, counts=self._shown is Shown.CALLS)
            elif not inside_tool:
                self._tell_ancestors(None)

    def _repeat_handoff(self, now: int, task: str, *, counts: bool) -> None:
        self._handoff_repeats += 1
        self.turns.end(now)
        before = self._of_others.see((task,), self.turns.number)
        self._note_repeat(now)
        if counts and self._count(now, task, before or 0):
            self._handoff_counted_in = self.turns.number
        self._write_repeat(now, {"progress.changed": False})

    def _tell_ancestors(self, fingerprint: str | None) -> None:
        """Pass on what was new here, as far up as it is new. None is new to all."""
        key: Hashable = self._unit.task, fingerprint
        child = self
        if fingerprint is None:
            self._has_counted = True
        while (parent := child._parent) and not parent._closed:
            with parent._writer.lock:
                if fingerprint is not None and parent._of_others.see(key) is not None:
                    return
                child._brought_news = True
                parent._has_counted |= fingerprint is None
                parent._hear_news()
            child = parent

    def _hear_news(self) -> None:
        self.moved_at = now = self._writer.clock.now()
        if self._streak.has_repeats:
            self._advance(now, {"progress.repeats": 0})
        else:
            self._news += 1
            self._has_unreported_news = True

    # Loops.

    def is_looping(self) -> bool:
        """Whether the run or one of its open inline handoffs loops, by the rules of `judge.loops`."""
        now, runs = self._writer.clock.now(), [self]
        for run in runs:  # Grows as it goes.
            if run._streak.count >= LOOP_REPEATS or run._loops_by_time(now):
                return True
            if not run.children and goes_only_deeper(list(run._idle_chain())):
                return True
            runs += run.children.copy()
        return False

    def _loops_by_time(self, now: int) -> bool:
        still_for = 0 if self.children or self.waits.any_open(now) else now - self.moved_at
        return not self.has_remote_handoffs and self._streak.loops_by_time(self._unit, self.began, still_for)

    def _idle_chain(self) -> Iterator[str]:
        run: Progress | None = self
        while run and not (run._has_changed or run._closed):
            yield run._unit.task
            run = run._parent

    def _advance(self, now: int, facts: Attributes) -> None:
        ends_loop = self._streak.count >= LOOP_REPEATS
        self._streak = Streak(now, self.waits.spent(now), self.turns.number)
        self._news += 1
        self.turns.seen_asleep = False
        self._has_changed, self._has_unreported_news, self.moved_at = True, False, now
        facts["progress.changed"] = True
        self._write(now, facts, at_once=ends_loop)

    def _note_repeat(self, now: int) -> None:
        if self._has_unreported_news:  # Else the judge would time the repeats from the run's own last change.
            self._advance(now, {"progress.repeats": 0})
        self._streak.has_repeats = True
        if not self.waits.any_open(now):
            self._streak.time_repeat(now, self.waits.spent(now))

    def _count(self, now: int, name: str | None, last_seen: int, began_in: int | None = None) -> bool:
        """Add a repeat to the streak unless it is polling: in a wait, or after a pause since it was last seen."""
        turns, streak = self.turns, self._streak
        paused = turns.last_paused
        if self.waits.any_open(now) or (paused > last_seen and paused >= streak.turn):
            return False
        if turns.is_code_polling(last_seen):
            return False
        same_round = began_in is not None and began_in < streak.round_began
        if began_in is not None and not same_round and turns.is_unasked(streak.round_began):
            same_round = not (turns.is_unasked(last_seen) and streak.spins())
        was_looping = streak.count >= LOOP_REPEATS
        streak.add(name, turns.number, same_round=same_round)
        self._begins_loop = not was_looping and streak.count >= LOOP_REPEATS
        return True

    # Receipts.

    def _write_repeat(self, now: int, facts: Attributes) -> None:
        facts["progress.repeats"], facts["progress.tool"] = self._streak.count, self._streak.name
        at_once, self._begins_loop = self._begins_loop, False
        self._write(now, facts, at_once=at_once)

    def _write(self, now: int, facts: Attributes, *, at_once: bool = False) -> None:
        writer, self.reported_at = self._writer, now
        latest = Draft("progress", now, facts)
        drafts = _merged(writer.held, latest) if writer.held else [latest]
        if now < writer.quiet_from and not at_once:
            writer.hold(drafts)
        else:
            writer.quiet_from, writer.held = now + self._interval, drafts
            writer.release()


def _merged(held: list[Draft], latest: Draft) -> list[Draft]:
    """Keep what a verdict can turn on: the last report, count, change and estimate, each at its own time."""
    kept, facts = [latest], latest.facts
    has_change = facts["progress.changed"]
    if has_change and len(held) == 1 and held[0].facts.get("estimate") is None:  # As in a burst of healthy calls.
        return kept
    has_count, has_estimate = "progress.repeats" in facts, facts.get("estimate") is not None
    for draft in reversed(held):
        facts = draft.facts
        changed, counted = facts["progress.changed"], "progress.repeats" in facts
        estimated = facts.get("estimate") is not None
        if (not has_change and (changed or (counted and not has_count))) or (estimated and not has_estimate):
            kept.insert(0, draft)
            has_change, has_count, has_estimate = has_change or changed, has_count or counted, has_estimate or estimated
    return kept
