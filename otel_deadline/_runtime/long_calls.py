"""Reports what a quiet run is in: its long steps, tool calls and model calls, and the function that each is at.

Beginning and ending a call only changes a dict. The watcher looks at the run when a call may have become long:

| It finds | It writes |
|---|---|
| A call that has been open for `patience` | `open`, with its name, its own timeout and its function |
| Tokens since the last report | `streaming`, dated at the last token |
| Another function than the last report's | `open` again. The more often that changes, the less often it is checked |
| A silence outside any call, wait or inline handoff | `open` with only a function, and `finished` once it moves |
| Such a silence in a workflow that `may_idle` | A wait named `idle`, which ends when it moves |

Short steps that stream, or that succeed within a timeout, are movement too. A run that reports nothing else reports
one of them every 30 s.

A call that was reported also reports its end. Each of these receipts is an execution of its own, with sequence 0,
because the first release of the stage refuses the event and must see no gap.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from otel_deadline._runtime import values
from otel_deadline._runtime.backend import NOWHERE
from otel_deadline._runtime.stacks import Place, Stacks, here
from otel_deadline._runtime.values import Attributes
from otel_deadline._runtime.writer import Writer, new_id
from otel_deadline.contract.names import SHORTEST_PAUSE
from otel_deadline.contract.reading import LONGEST
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.loops.drafts import Draft
from otel_deadline.loops.progress import Progress

_PATIENCE = 10 * SECOND
"""Shorter than the judge's grace, so a call is reported before it can be overdue, whatever its timeout."""
_SHORTEST_PATIENCE = SECOND // 100
_PATIENCE_OUTSIDE_CALLS = 30 * SECOND
_LOOK_FOR_A_SLEEP_AFTER = SECOND // 2


class OpenCall:
    """A step, tool call or model call in progress. With no `kind`, a silence outside any call."""

    turn = 0
    """The turn in which it began."""
    agents_before = 0
    is_work = True
    """False if the time in it may be a pause, as in a graph's node."""
    streamed_at = 0
    id: str | None = None
    """Set once the watcher means to report it."""
    reported = False
    reported_stream = 0
    function: str | None = None
    check_function_at = 0
    checks = changes = 0
    is_own_tool = False
    find_name: Callable[[], str | None] | None = None
    """For a call that is named only after it has begun, as on most spans."""
    may_be_made_up = False
    """Whether a model may have made up its name, which then must not leave the process."""

    def __init__(self, kind: str | None, name: str | None, timeout: int | None, began: int, place: Place) -> None:
        self.kind = kind
        self.name = name
        self.timeout = timeout
        self.began = began
        self.place = place

    def name_to_send(self) -> str | None:
        return None if self.may_be_made_up else self.name


class LongCalls:
    """The open calls of one run."""

    _patience = _PATIENCE
    _outside_patience = _PATIENCE_OUTSIDE_CALLS
    _due: float = 0
    _place: Place | None = None
    """Where the run began. None if its silences are not to be reported."""
    _silence: OpenCall | None = None
    may_idle = False
    """Whether a silence outside any call is a wait for work, as in a workflow around a server."""
    _idle_wait: str | None = None
    _sleeper: Place | None = None
    """Where to look for a sleep between two checks."""

    def __init__(self, run: object, writer: Writer, unit: UnitContext, span_id: int, progress: Progress) -> None:
        self._run: object = run
        self._writer = writer
        self._clock = clock = writer.clock
        self._unit = unit
        self._span_id = span_id
        self._progress = progress
        self._open: dict[OpenCall, bool] = {}
        if unit.stall_after:
            quarter = unit.stall_after // 4
            self._patience = max(min(_PATIENCE, quarter), _SHORTEST_PATIENCE)
            self._outside_patience = min(_PATIENCE_OUTSIDE_CALLS, max(quarter, 1))
        if parent := getattr(run, "_parent", None):  # Its long calls explain its parent's silence too.
            self._patience = min(self._patience, parent._calls._patience)
        self._is_watched = writer.backend is not NOWHERE
        if self._is_watched:
            self._place = here()
            self._due = progress.reported_at + self._patience
            clock.watcher.add(self)
            clock.watcher.wake_within(self._patience)

    # In the run's own threads.

    def begin(self, kind: str, name: str | None, timeout: int | None, now: int, *, is_work: bool = True) -> OpenCall:
        call, turns = OpenCall(kind, name, timeout, now, here()), self._progress.turns
        if self._idle_wait:
            self.wake()
        if not is_work:
            call.is_work = False
        elif kind == "step":
            turns.enter_step(call, name, now)
        else:
            call.turn, call.agents_before = turns.number, turns.agents
            turns.enter(call, now, is_agent=kind == "model")
        self._open[call] = True
        if now + self._patience < self._due and self._is_watched:
            self._due = now + self._patience
            self._clock.watcher.wake_within(self._patience)
        return call

    def end(self, call: OpenCall, state: str, *, has_result: bool = False, arguments: object = None) -> None:
        """End a call as `finished` or `failed`. `has_result` says that it is a tool call which ran to its end."""
        now, turns = self._clock.now(), self._progress.turns
        was_open = self._open.pop(call, False)
        if call.is_work and call.kind == "step":
            turns.leave_step(call, call.name, call.began, now)
        elif call.is_work:
            turns.leave(call, now)
        else:
            turns.ran_step(call.name, now - call.began)
        if has_result and call.name:
            if (took := now - call.began) >= SHORTEST_PAUSE:
                turns.used_tool(call.name, took, call.agents_before, failed=state == "failed", arguments=arguments)
            self._clock.watcher.note_tool(call.name, took)
        elif now - self._progress.reported_at >= self._outside_patience and was_open and state == "finished":
            self._report_movement(call, now)
        if call.id and was_open:
            with self._writer.lock:
                if call.reported and self._is_watched:
                    if call.streamed_at > call.reported_stream:
                        self._write(self._report(call, "streaming", call.streamed_at))
                    self._write(self._report(call, state, now))

    def _report_movement(self, call: OpenCall, now: int) -> None:
        """Have `end` report a call that shows the run to be moving, however short it was."""
        if call.streamed_at or call.timeout not in (None, LONGEST):
            with self._writer.lock:
                call.id, call.reported = call.id or new_id(8), True
                self._progress.reported_at = self._progress.moved_at = now

    def look_for_a_sleep(self) -> None:
        """Have the watcher see shortly whether the calling thread or task sleeps."""
        if self._is_watched and self._clock.watcher.sees_real_time:
            self._sleeper = here()
            self._due = min(self._due, self._clock.now() + _LOOK_FOR_A_SLEEP_AFTER)
            self._clock.watcher.wake_within(_LOOK_FOR_A_SLEEP_AFTER)

    def in_tool(self) -> bool:
        return any(call.kind == "tool" for call in self._open.copy())

    def in_own_tool(self, name: str) -> bool:
        """Whether the application has a `Run.tool` block of this name open."""
        return any(call.is_own_tool and call.name == name for call in self._open.copy())

    def wake(self) -> None:
        """Work begins, so the run is no longer idle."""
        if self._idle_wait:
            with self._writer.lock:
                wait_id, self._idle_wait = self._idle_wait, None
                if wait_id:
                    self._progress.close_wait(wait_id)
                    self._writer.write("resumed", {"wait.id": wait_id})

    def close(self) -> None:
        """Stop reporting. The judge ends a run's calls with the run."""
        self.wake()
        self._is_watched, self._place, self._silence, self._run = False, None, None, None
        self._clock.watcher.remove(self)

    # For the watcher.

    def time_until_due(self) -> float:
        return self._due - self._clock.now()

    def is_quiet(self) -> bool:
        """Whether it has nothing to follow up, so that an early look changes nothing but when the next is due."""
        return not (self._sleeper or self._silence or any(call.id for call in self._open.copy()))

    def forget(self) -> None:
        self._open.clear()
        self._place, self._silence, self._due = None, None, math.inf

    def was_suspended(self, length: int) -> None:
        """Report the last `length` nanoseconds as a wait, in which the run could not have moved."""
        writer, progress = self._writer, self._progress
        with writer.lock:
            began = self._clock.now() - length
            if self._is_watched and self._place and progress.began <= began:
                writer.release()
                facts: Attributes = {"wait.id": (wait_id := new_id(8)), "wait.kind": "dependency"}
                writer.held = [Draft("waiting", began, {**facts, "wait.name": "suspended"})]
                progress.waits.open(wait_id, began, None)
                progress.close_wait(wait_id)
                writer.write("resumed", {"wait.id": wait_id})

    def look(self, stacks: Stacks) -> None:
        now = self._clock.now()
        self._due = now + self._patience  # Any call that begins from here on is due later.
        if sleeper := self._sleeper:
            self._sleeper = None
            if self._progress.turns.is_between_calls() and stacks.is_asleep(sleeper, self._run):
                self._progress.turns.seen_asleep = True
        if self._silence and self._silence.began < self._quiet_since():
            ended, self._silence = self._silence, None
            if ended.reported:
                self._write(self._report(ended, "finished", self._quiet_since()))
        for call, due in self._candidates(now):
            if due > now:
                self._due = min(self._due, due)
                continue
            if call.kind is None and self.may_idle:
                self._begin_idling(due)
                continue
            if call.kind is None:
                self._silence = call
            self._look_at(call, due, now, stacks)

    def preview(self, until: int, stacks: Stacks, backend: Any) -> None:
        """Write to `backend` what would have been reported by `until` if nothing more happened, and change nothing."""
        now = self._clock.now()
        for call, due in self._candidates(now):
            if call.kind is None and self.may_idle:
                if due <= until:
                    self._writer.preview(_idling(due), backend)
            elif due <= until and (until > now or call.streamed_at > call.reported_stream):
                if call.find_name:
                    call.name = call.name or call.find_name()
                function = stacks.function_at(call.place, self._run, call.name)
                state = "streaming" if call.streamed_at > call.reported_stream else "open"
                if call.kind or function:
                    draft = self._report(call, state, call.streamed_at if state == "streaming" else max(due, now))
                    draft.facts["call.function"] = values.label("function", function)
                    self._write(draft, backend)

    def _begin_idling(self, since: int) -> None:
        writer, draft = self._writer, _idling(since)
        with writer.lock:
            if self._is_watched and not (self._open or self._progress.children):
                self._idle_wait = str(draft.facts["wait.id"])
                self._progress.waits.open(self._idle_wait, since, None)
                writer.held.append(draft)
                writer.release()

    def _quiet_since(self) -> int:
        return max(self._progress.reported_at, self._progress.turns.idle_since)

    def _candidates(self, now: int) -> Iterator[tuple[OpenCall, int]]:
        """The open calls or else the silence, each with the time at which it becomes long."""
        calls, progress = self._open.copy(), self._progress
        for call in calls:
            yield call, call.began + self._patience
        if self._place and not (calls or progress.children or progress.waits.any_open(now)):
            since, silence = self._quiet_since(), self._silence
            if silence is None or silence.began < since:
                silence = OpenCall(None, None, None, since, self._place)
            yield silence, since + self._outside_patience

    def _look_at(self, call: OpenCall, due: int, now: int, stacks: Stacks) -> None:
        if call.find_name:
            call.name = call.name or call.find_name()
        call.id = call.id or new_id(8)  # Before the test below, so that `end` knows to take the lock.
        streamed_at, has_moved = call.streamed_at, False
        is_streaming = streamed_at > call.reported_stream
        if now >= call.check_function_at:
            function = values.label("function", stacks.function_at(call.place, self._run, call.name))
            if has_moved := function is not None and function != call.function:
                call.function, call.changes = function, call.changes + 1
            call.checks += 1
            call.check_function_at = now + self._patience * max(min(call.checks, 6), 2 ** min(call.changes - 1, 6))
        if not (is_streaming or has_moved or (call.kind and not call.reported)):
            return
        with self._writer.lock:
            if self._is_watched and (call in self._open or call is self._silence):
                at = streamed_at if is_streaming else now if call.reported else due
                self._write(self._report(call, "streaming" if is_streaming else "open", at))
                call.reported, call.reported_stream = True, streamed_at
                if is_streaming:
                    self._progress.moved_at = max(self._progress.moved_at, streamed_at)

    def _report(self, call: OpenCall, state: str, at: int) -> Draft:
        is_first_of_tool = call.kind == "tool" and call.name and not call.reported
        facts: Attributes = {
            "call.id": call.id or new_id(8),
            "call.state": state,
            "call.kind": call.kind,
            "call.name": call.name_to_send(),
            "call.since": values.rfc3339(call.began),
            "call.timeout": None if call.timeout == LONGEST else values.seconds(call.timeout),
            "call.function": call.function,
            "call.longest": values.seconds(self._clock.watcher.longest_call(call.name or ""))
            if is_first_of_tool
            else None,
        }
        return Draft("call", at, facts)

    def _write(self, draft: Draft, backend: Any = None) -> None:
        writer = Writer(backend or self._writer.backend, self._clock, self._unit, self._writer.trace_id, self._span_id)
        writer.held = [draft]
        writer.release()


def _idling(since: int) -> Draft:
    return Draft("waiting", since, {"wait.id": new_id(8), "wait.kind": "dependency", "wait.name": "idle"})
