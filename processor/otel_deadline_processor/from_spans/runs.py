"""Arranges the notes of one trace into runs.

An agent or workflow span with no other above it is a run, and those below it are its handoffs. A span comes only when
it ends, so the calls of a run that is still going have a parent that is missing. They make a run with no note of its
own. An operation's ID comes from the ID of its run's span, which the calls name, so it is the same before and after.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import accumulate
from operator import attrgetter

from msgspec.structs import replace

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.spans import Role, merge_models, outcomes
from otel_deadline_processor.from_spans.notes import WATCHED, Note

_MILLISECOND = SECOND // 1000
ROUNDING = 5 * _MILLISECOND
"""JavaScript dates a span to the millisecond, so two calls in a row may seem to overlap a little."""


@dataclass(slots=True, eq=False)
class Agent:
    """A run or a handoff, with the spans that are its own."""

    span: bytes
    note: Note | None
    """None while its span is missing."""
    parent: "Agent | None" = None
    in_tool: bool = False
    depth: int = 0
    tools: list[Note] = field(default_factory=list)
    models: dict[bytes, Note] = field(default_factory=dict)
    models_in_tools: dict[bytes, Note] = field(default_factory=dict)
    """These cost tokens, but are not the agent's steps."""
    others: list[Note] = field(default_factory=list)
    handoffs: list["Agent"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Run:
    trace: bytes
    agents: list[Agent]
    """The run itself first, and each parent before its handoffs."""
    traced_calls: Collection[bytes]
    """The ID of every tool call that has a span in the trace."""
    notes: list[Note] = field(default_factory=list)

    @property
    def operation(self) -> str:
        return operation_id(self.trace, self.agents[0].span)


def operation_id(trace: bytes, span: bytes) -> str:
    """Of the run whose agent has that span."""
    return blake2b(trace + span, digest_size=16).hexdigest()


def runs_in(trace: bytes, notes: dict[bytes, Note]) -> list[Run]:
    """The runs among `notes`, which are by span ID. There are none in a trace that has receipts of its own."""
    if WATCHED in notes:
        return []
    children: defaultdict[bytes, list[Note]] = defaultdict(list)
    for note in sorted(notes.values(), key=attrgetter("start", "span")):
        children[note.parent].append(note)
    _adopt_turns(notes, children)
    workflows = _chains_around_agents(notes)
    traced_calls = {note.call_id for note in notes.values() if note.role is Role.TOOL and note.call_id}

    runs: list[Run] = []
    # Each entry is a note, its run and agent, whether it is in a tool call, and the model call that it is in.
    queue: list[tuple[Note, Run, Agent, bool, bytes | None]] = []
    for parent, tops in children.items():
        if parent not in notes:
            for siblings in [tops] if parent else [[top] for top in tops]:
                runs.append(run := Run(trace, [Agent(parent or siblings[0].span, None)], traced_calls))
                queue += [(top, run, run.agents[0], False, None) for top in siblings]

    for note, run, agent, in_tool, model in queue:  # Grows as it goes.
        if note.span in workflows and not (agent.note or in_tool):
            note = replace(note, role=Role.WORKFLOW)
        if note.role is Role.MODEL:
            model = _add_model(agent.models_in_tools if in_tool else agent.models, note, model, notes.get(note.parent))
        elif note.role is Role.TOOL:
            if not in_tool:  # Two libraries may each trace one call.
                agent.tools.append(note)
            in_tool, model = True, None
        elif note.role is Role.OTHER:
            if note.ending.cause and not note.is_chain:
                agent.others.append(note)
        elif agent.note or in_tool:
            agent.handoffs.append(Agent(note.span, note, agent, in_tool, agent.depth + 1))
            agent, in_tool, model = agent.handoffs[-1], False, None
            run.agents.append(agent)
        else:
            agent, model = Agent(note.span, note), None
            runs.append(run := Run(trace, [agent], traced_calls))
        run.notes.append(note)
        for child in children.get(note.span, ()):
            queue.append((child, run, agent, in_tool, model))
    for run in runs:
        for agent in run.agents:
            agent.tools.sort(key=attrgetter("start", "end", "span"))
            _undo_rounding(agent)
    return [run for run in runs if run.notes]


def _undo_rounding(agent: Agent) -> None:
    """Move a model call whose start was rounded down into the tool call before it to that call's end.

    Otherwise the next tool call would seem to come with no model call in between, and would not count as a repeat.
    """
    rounded = [model for model in agent.models.values() if not model.start % _MILLISECOND]
    starts = [tool.start for tool in agent.tools] if rounded else []
    latest_ends = list(accumulate((tool.end for tool in agent.tools), max)) if rounded else []
    for model in rounded:
        if begun := bisect_right(starts, model.start):
            end = latest_ends[begun - 1]
            if model.start < end < min(model.start + ROUNDING, model.end):
                agent.models[model.span] = replace(model, start=end)


def _chains_around_agents(notes: dict[bytes, Note]) -> set[bytes]:
    found: set[bytes] = set()
    for note in notes.values():
        above = notes.get(note.parent) if note.role in (Role.AGENT, Role.WORKFLOW) else None
        while above and above.is_chain and above.span not in found and not note.may_be_model_call:
            found.add(above.span)
            above = notes.get(above.parent)
    return found


def _adopt_turns(notes: dict[bytes, Note], children: defaultdict[bytes, list[Note]]) -> None:
    """Give an agent that has no children the calls which ran during it, under spans that are not read.

    A framework may open a plain span for each turn, and only the times then show whose turn it was. Turns that overlap
    are those of several agents, and are left where they are.
    """
    turns = sorted(
        (calls[0].start, max(call.end for call in calls), parent)
        for parent, calls in children.items()
        if parent and parent not in notes and all(call.role in (Role.MODEL, Role.TOOL) for call in calls)
    )
    agents = [note for note in notes.values() if note.role is Role.AGENT and note.span not in children] if turns else []
    for agent in sorted(agents, key=lambda note: (note.end - note.start, note.span)):  # Inner agents choose first.
        own, busy_until = [], agent.start
        for index in range(bisect_left(turns, (agent.start,)), bisect_left(turns, (agent.end,))):
            start, end, parent = turns[index]
            if parent == agent.parent or parent not in children or children[parent][0].service != agent.service:
                continue
            if start < busy_until - ROUNDING or end > agent.end + ROUNDING:
                break
            own.append(parent)
            busy_until = end
        else:
            children[agent.span] = [call for parent in own for call in children.pop(parent)]


def _add_model(models: dict[bytes, Note], note: Note, inside: bytes | None, parent: Note | None) -> bytes:
    """Return the ID of the outermost span of this model call."""
    if inside is None:
        if parent and not note.failed and (parent.at_limit or (parent.in_crew and note.at_limit)):
            note = replace(note, ending=outcomes.LOOP_GUARD if note.by_loop_guard else outcomes.STEP_LIMIT)
        models[note.span] = note
        return note.span
    outer = models[inside]
    call, request = merge_models(outer.as_call(), note.as_call()), outer if outer.results else note
    models[inside] = replace(
        outer,
        error=call.error,
        ending=call.ending,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        members=outer.members or note.members,
        call_id=request.call_id,
        results=request.results,
    )
    return inside
