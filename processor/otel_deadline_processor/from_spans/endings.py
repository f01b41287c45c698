"""How an agent ended. Where its spans cannot tell, the cause is None, and the verdict `uncertain`."""

from collections.abc import Mapping

from otel_deadline.contract.endings import FINISHED, UNKNOWN, Ending
from otel_deadline.contract.vocabulary import PAUSES, SECOND
from otel_deadline.spans import how_it_ended
from otel_deadline_processor.from_spans.notes import Note
from otel_deadline_processor.from_spans.runs import Agent

_WINDING_UP = SECOND
"""If an agent goes on for longer after its last known span, a later span may be missing."""
_AT_ONCE = SECOND // 20
"""Too short for a model call, so no reply can be missing after the last one that is known."""
_FAILURES = ("error", "timeout", "cancelled", "budget_refused")


def last_span(agent: Agent) -> Note | None:
    """The span whose end is the agent's: its own, or a step that shows that its own will never come."""
    return agent.note or next((note for note in agent.others if note.ends_agent), None)


def ending_of(agent: Agent, own: Note, ended: Mapping[Agent, Ending], *, looping: bool) -> Ending:
    """`own` is the agent's `last_span`, and `ended` has the endings of its handoffs."""
    steps = [(note, note.ending) for note in (*agent.models.values(), *agent.others)]
    caught_failures = not (own.failed or own.hides_failures)
    for each in agent.handoffs:
        if each.note and not each.in_tool and each in ended:
            got_over = each.note.failed and ended[each].cause in _FAILURES and caught_failures
            steps.append((each.note, UNKNOWN if got_over else ended[each]))
    last_step, last = max(steps, key=lambda step: (step[0].end, step[0].span), default=(own, UNKNOWN))
    if last_step.failed and last.cause in _FAILURES and caught_failures and not _shows_answers(agent, own):
        return own.ending if own.ending.cause else UNKNOWN  # It may have given a fallback answer.
    end, call = last_step.end, own.as_call()
    ending = how_it_ended(call, last, len(agent.models))
    unexplained = own.end - max([end, *(tool.end for tool in agent.tools)])
    if unexplained > _WINDING_UP and not own.failed:
        if ending != how_it_ended(call) and own.ending == UNKNOWN:
            return UNKNOWN
        ending = how_it_ended(call)
    # A limit, a done tool and an approval all end an agent whose model still asks for tools.
    if unexplained <= _AT_ONCE:
        has_no_answer = own.ending.asks_for_tools or _shows_answers(agent, own)
        at_limit = looping or (has_no_answer and _ended_on_a_usual_tool(agent))
    else:
        at_limit = looping and own.ending.asks_for_tools
    if ending.asks_for_tools and own.answered and not (looping or own.ending.asks_for_tools):
        return FINISHED  # A tool's result was its answer.
    if ending.asks_for_tools and at_limit:
        return Ending("step_limit")
    if ending.asks_for_tools and _handed_over(agent, own):
        return FINISHED
    if ending.cause in PAUSES or (ending == FINISHED and last.condition in PAUSES):
        return Ending(None, ending.cause or last.condition)  # Its answer and its next part come in another trace.
    return ending


def _ended_on_a_usual_tool(agent: Agent) -> bool:
    """The last reply's tools ran, so no approval was due. The agent had gone on after them before, so none ends it."""
    asked = max((model.start for model in agent.models.values()), default=0)
    earlier = {tool.name for tool in agent.tools[:-1] if tool.start <= asked and not tool.failed}
    latest = {tool.name for tool in agent.tools if tool.start >= asked}
    return bool(latest) and None not in latest and latest <= earlier


def _shows_answers(agent: Agent, own: Note) -> bool:
    """Whether its span would have an answer if it gave one. That takes a framework that records content."""
    return not own.hides_failures and any(note.fingerprint or note.outcome for note in (own, *agent.tools))


def _handed_over(agent: Agent, own: Note) -> bool:
    """Another agent went on in its place, inside its span or after it."""
    if agent.models and any(not handoff.in_tool for handoff in agent.handoffs):
        return True
    last = agent.parent.handoffs[-1] if agent.parent else agent
    return not (agent.in_tool or last.in_tool) and last.note is not None and last.note.start > own.start
