"""Writes a run's receipts, by playing its spans in the order of time through the SDK's loop rule.

A call may have been lost on the way, and its neighbours must not then look like a streak. So each of these counts as
something new, as does a call without content:

- a request shows the result of a call whose span is missing, and differs from the calls that are known;
- a request follows a call that no span and no other request has shown;
- two requests come with no tool call between them, or overlap, as those of separate conversations do.
"""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from operator import attrgetter, countOf, itemgetter
from typing import Any

from otel_deadline.contract.endings import FINISHED, Ending
from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import FINISHES, LOOP_REPEATS, NOTHING_EXPECTED, PAUSES
from otel_deadline.loops.drafts import Draft
from otel_deadline.loops.progress import Progress
from otel_deadline.spans import Call, Role, task_name
from otel_deadline_processor.from_spans.endings import ending_of, last_span
from otel_deadline_processor.from_spans.notes import Note
from otel_deadline_processor.from_spans.runs import ROUNDING, Agent, Run

_END, _START = 0, 1
_CALL_ID = attrgetter("call_id")

_Moment = tuple[int, int, int, Callable[[Note], None], Note]
"""A time, two numbers that order the moments at one time, what to do then, and with which span."""


def receipts_of(run: Run, arrived: int | None = None) -> list[Receipt]:
    """All the receipts of `run`, dated as having `arrived` then. There are none if it has nothing to tell yet."""
    top = run.agents[0]
    # Calls whose parent is missing may be no agent's. They are a run once they loop, fail for good or delegate.
    if not (last_span(top) or top.handoffs or _may_loop(top)):
        return []
    play = _Play(run, arrived)
    moments: list[_Moment] = []
    for agent in run.agents:
        if not _is_lone_model_call(agent):
            play.writers[agent] = writer = _Writer(play, agent)
            moments += writer.moments()
    for play.time, _, _, act, note in sorted(moments, key=itemgetter(0, 1, 2)):
        act(note)
    return play.receipts if last_span(top) or len(play.writers) > 1 or play.has_looped else []


def _may_loop(agent: Agent) -> bool:
    """Whether any call comes twice, without which there is no need to play the calls."""
    calls = [tool.fingerprint for tool in agent.tools if tool.fingerprint]
    calls += [each.fingerprint for model in agent.models.values() for each in model.results if each.fingerprint]
    return len(calls) >= LOOP_REPEATS and len(set(calls)) < len(calls)


def _is_lone_model_call(agent: Agent) -> bool:
    note, models = agent.note, agent.models.values()
    if note is None or not note.may_be_model_call or note.ending.asks_for_tools:
        return False
    return not (agent.tools or agent.handoffs or len(models) > 1 or any(model.members for model in models))


class _Play:
    """What the agents of one run share, the clock included."""

    def __init__(self, run: Run, arrived: int | None) -> None:
        self.run, self.arrived = run, arrived
        self.time = 0
        self.receipts: list[Receipt] = []
        self.writers: dict[Agent, _Writer] = {}
        self.ended: dict[Agent, Ending] = {}
        self.has_looped = False

    def now(self) -> int:
        return self.time


class _Writer:
    """One agent's execution. It is the `DraftWriter` of its own `Progress`."""

    lock = nullcontext()
    quiet_from = 0
    _progress: Progress

    def __init__(self, play: _Play, agent: Agent) -> None:
        self.clock = self._play = play
        self.held: list[Draft] = []
        self._agent = agent
        self._parent = play.writers[agent.parent] if agent.parent else None
        self._first = agent.note or min(play.run.notes, key=lambda note: (note.start, note.span))
        self._start: int = max(self._first.start, self._parent._start if self._parent else 0)
        self._execution = agent.span.hex()
        self._context = play.run.trace + agent.span + (agent.note.parent if agent.note else b"")
        self._sequence = 0
        self._open_tools: dict[bytes, tuple[int, int]] = {}
        """For each, the turn in which it began, and how many model calls and handoffs had begun."""
        self._own_calls = {tool.call_id for tool in agent.tools}
        self._shown_calls = {result.call_id for model in agent.models.values() for result in model.results}
        in_requests = self._shown_calls | {model.call_id for model in agent.models.values()}
        self._ids_agree = bool((self._own_calls & in_requests) - {b""})
        self._reported_calls: set[bytes] = set()
        self._last_model: Note | None = None
        self._tools_since_model: list[Note] = []

    def moments(self) -> list[_Moment]:
        agent, depth = self._agent, 2 * self._agent.depth
        moments: list[_Moment] = [(self._start, _START, depth, self._open, self._first)]
        own = last_span(agent)
        latest = max(self._start + 1, own.end if own else LATEST)
        kinds: tuple[tuple[Collection[Note], Callable[[Note], None], Callable[[Note], None]], ...] = (
            (agent.models.values(), self._begin_step, self._leave),
            (agent.models_in_tools.values(), self._enter, self._leave),
            (agent.tools, self._begin_tool, self._end_tool),
        )
        for notes, begin, finish in kinds:
            for note in notes:
                start = note.start if note.start > self._start else self._start
                end = note.end if note.end > start else start + 1
                if end > latest:
                    latest = end
                moments += (start, _START, depth + 1, begin, note), (end, _END, -depth - 1, finish, note)
        moments.append((latest, _END, -depth, self._stop if own else self._leave_open, own or self._first))
        return moments

    def hold(self, drafts: list[Draft]) -> None:
        self.held = drafts

    def release(self) -> None:
        for draft in self.held:
            repeats = draft.facts.get("progress.repeats")
            self._play.has_looped |= isinstance(repeats, int) and repeats >= LOOP_REPEATS
            self._write(draft.event, draft.facts, draft.time)
        self.held = []

    def _write(self, event: str, facts: dict[str, Any], time: int | None = None) -> None:
        play, first = self._play, self._first
        handoff = self._execution if self._parent else None
        deployment = first.deployment if event in ("started", "delegated", "accepted") else None
        facts = {name: value for name, value in facts.items() if value is not None}
        fields = (time or play.time, self._execution, self._sequence, event, handoff, facts, first.service)
        play.receipts.append(Receipt(*fields, self._context, play.arrived, True, deployment))
        self._sequence += 1

    def _open(self, first: Note) -> None:
        agent, parent, note = self._agent, self._parent, self._agent.note
        members = next((each.members for each in (note, *agent.models.values()) if each and each.members), ())
        first_agent = [each.note.name for each in agent.handoffs[:1] if each.note and each.note.name]
        task = task_name(note.as_call() if note else Call(Role.AGENT), members or first_agent or [first.service])
        facts = {
            "task": task,
            "outcome.expected": NOTHING_EXPECTED,
            "from_spans": True,
            "ref": note and note.conversation,
            "loops.unseen": any(tool.fingerprint is None for tool in agent.tools) or None,
        }
        if parent:
            above = parent._execution if parent._parent else None
            self._write("delegated", facts | {"handoff.inline": True, "handoff.parent_id": above})
            self._write("accepted", {})
        else:
            self._write("started", facts)
        above_progress = parent._progress if parent else None
        self._progress = Progress(self, UnitContext("", "", task), self._start, True, above_progress)
        if parent and first.fingerprint:
            self._progress.report_input(first.fingerprint)

    def _stop(self, own: Note) -> None:
        agent, progress = self._agent, self._progress
        ending = self._play.ended[agent] = ending_of(agent, own, self._play.ended, looping=progress.is_looping())
        if ending.cause in FINISHES and own.outcome:
            progress.report_output(own.outcome)
        self.release()
        models = [*agent.models.values(), *agent.models_in_tools.values()]
        failed = [each.error for each in (own, *reversed(agent.models.values())) if each.error]
        facts = {
            "stop.cause": ending.cause,
            "stop.condition": ending.condition,
            "stop.error": failed[0] if failed and (own.failed or ending.cause == "error") else None,
            "steps.count": len(agent.models) or None,
            "tokens.input": min(sum(model.input_tokens or 0 for model in models), LATEST) or None,
            "tokens.output": min(sum(model.output_tokens or 0 for model in models), LATEST) or None,
        }
        self._write("stopped", facts)
        progress.close(is_judged=ending.condition not in PAUSES, inside_tool=agent.in_tool)

    def _leave_open(self, _: Note) -> None:
        """An answer from the model ends a loop, even if the agent's own span never comes."""
        if (last := self._last_model) and last.ending == FINISHED and not self._tools_since_model:
            self._play.time = max(last.end, self._progress.reported_at)
            self._progress.report_call(f"{last.span.hex()}0000", None)
        self.release()

    def _enter(self, model: Note) -> None:
        self._progress.turns.enter(model.span, self._play.time, is_agent=True)

    def _leave(self, call: Note) -> None:
        self._progress.turns.leave(call.span, self._play.time)

    def _begin_tool(self, tool: Note) -> None:
        turns = self._progress.turns
        self._open_tools[tool.span] = turns.number, turns.agents
        self._tools_since_model.append(tool)
        turns.enter(tool.span, self._play.time, is_agent=False)

    def _end_tool(self, tool: Note) -> None:
        turn, agents_before = self._open_tools.pop(tool.span)
        self._leave(tool)
        if tool.waits:
            self._progress.turns.pause()
        self._progress.turns.used_tool(tool.name, self._play.time - tool.start, agents_before, failed=tool.failed)
        self._progress.report_call(tool.fingerprint or tool.span.hex(), tool.name, failure=tool.outcome, began_in=turn)

    def _begin_step(self, model: Note) -> None:
        """Report the results in its request that no tool's span has, as for a tool that the model made up."""
        previous, tools = self._last_model, self._tools_since_model
        self._last_model, self._tools_since_model = model, []
        results = [each for each in model.results if not each.call_id or each.call_id not in self._own_calls]
        is_retry = bool(previous and previous.failed)
        # Where tool spans lack the requests' call IDs, only their number can be compared with that of the results.
        unmatched = countOf(map(_CALL_ID, tools), b"") if self._ids_agree else len(tools)
        if previous and (
            model.start < previous.end - ROUNDING
            or not (model.results or tools or is_retry)
            or (model.call_id and model.call_id not in self._own_calls and model.call_id not in self._shown_calls)
            or 0 < unmatched < len(results)
        ):
            self._progress.report_call(model.span.hex(), None)
        for number, result in enumerate(results):
            is_known = result.call_id in self._reported_calls if result.call_id else is_retry
            self._reported_calls.add(result.call_id)
            if not (is_known or unmatched):
                if result.waits:
                    self._progress.turns.pause()
                fingerprint = None if result.call_id in self._play.run.traced_calls else result.fingerprint
                self._progress.report_call(fingerprint or f"{model.span.hex()}{number:x}", None)
        self._enter(model)
