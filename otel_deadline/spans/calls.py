"""A span as a call, and what several calls say together."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from otel_deadline.contract.endings import FINISHED, UNKNOWN, Ending
from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline.spans import keys, names, outcomes, payloads
from otel_deadline.spans.roles import Role, role_of
from otel_deadline.spans.view import Missing, SpanView

_NO_CALLS = Role.OTHER, Role.PENDING
_NO_CONTENT: tuple[object, object] = Missing.ABSENT, Missing.ABSENT
_STEPS_AT_DEFAULT_LIMIT: dict[str, int] = {keys.AGENT_FRAMEWORK: 41}
"""By scope. Agent Framework allows 40 rounds of tools, and then asks for an answer in a span like any other. A limit
that the application has set is on no span."""


@dataclass(slots=True)
class Call:
    """What a span says of a workflow, an agent, a tool call or a model call."""

    role: Role
    name: str | None = None
    """As a programmer chose it. None for a model that is not named yet, or a tool that is not known to exist."""
    raw_name: str = field(default="", repr=False)
    """The name under which a tool was called. A model may have made it up, so it is content."""
    call_id: str | None = None
    """The ID that the model gave a tool call."""
    input: object = field(default=Missing.ABSENT, repr=False)
    """A tool's arguments, or what an agent was asked, as plain data or `Missing`. Not read for a model."""
    output: object = field(default=Missing.ABSENT, repr=False)
    """A tool's result or an agent's answer. For a tool that failed and has no result, the class of its error."""
    failed: bool = False
    error: str | None = None
    """The class of the error."""
    ending: Ending = UNKNOWN
    """What this span alone shows. For an agent or a workflow, ask `how_it_ended`."""
    input_tokens: int | None = None
    """Read for a model only, since an agent's span repeats the sum."""
    output_tokens: int | None = None
    conversation: str | None = None
    """Read for an agent or a workflow only."""
    ends_agent: bool = False
    """The agent around this span has ended with it. OpenInference never ends the span of a smolagent that raises."""
    answered: bool = False
    """An agent's or a workflow's span has an answer, which is not just how its framework reports a failure."""
    steps_at_limit: int | None = None
    """How many model calls show that an agent has met its framework's default limit, where nothing else shows it."""

    @property
    def has_content(self) -> bool:
        """Whether both input and output are known. Only then may the call count as a repeat of another."""
        return not isinstance(self.input, Missing) and not isinstance(self.output, Missing)


def read(
    span: SpanView, parent: SpanView | None = None, *, with_content: bool = True, role: Role | None = None
) -> Call:
    """Everything that `span` says so far. Raises nothing.

    `parent` is its direct parent, if known. Without it, the step limits of smolagents and CrewAI are missed, and a
    CrewAI agent has no name. Without `with_content`, inputs and outputs are not parsed, and count as absent.
    Pass `role` if other spans have shown what this one is.
    """
    role = role or role_of(span, parent)
    if role in _NO_CALLS:
        return _between_calls(span, role)
    failed = span.failed or bool(span.text(keys.ERROR_TYPE)) or (role is Role.MODEL and outcomes.raised(span))
    error = outcomes.error_class(span) if failed else None
    ending = outcomes.of_failure(span, error) if failed else None
    if role is Role.MODEL:
        return Call(
            role,
            span.text(*keys.MODEL_NAME)[:LABEL_LIMIT] or None,
            input_tokens=span.number(*keys.INPUT_TOKENS),
            output_tokens=span.number(*keys.OUTPUT_TOKENS),
            failed=failed,
            error=error,
            ending=ending or outcomes.of_model(span, parent),
        )
    if role is Role.TOOL:
        raw_name, call_id = names.raw_tool_name(span), span.text(*keys.TOOL_CALL_ID) or None
        name = names.label(raw_name) if names.is_registered_tool(span) else ""
        arguments, result = payloads.of_tool(span) if with_content else _NO_CONTENT
        if failed and result is Missing.ABSENT:
            result = error or "error"
        return Call(role, name or None, raw_name, call_id, arguments, result, failed, error, ending or UNKNOWN)
    asked, answer = payloads.of_agent(span) if with_content else _NO_CONTENT
    return Call(
        role,
        names.agent_name(span, role, parent),
        input=asked,
        output=answer,
        failed=failed,
        error=error,
        # An agent of smolagents finishes by calling a tool, so its last reply always asks for one.
        ending=ending or (FINISHED if span.ended and span.scope == keys.SMOLAGENTS else outcomes.of_reason(span)),
        conversation=span.text(*keys.CONVERSATION)[:LABEL_LIMIT] or None,
        answered=not (
            failed or isinstance(answer, Missing) or answer in (None, "") or span.scope in keys.HIDE_FAILURES
        ),
        steps_at_limit=_STEPS_AT_DEFAULT_LIMIT.get(span.scope) if role is Role.AGENT else None,
    )


def _between_calls(span: SpanView, role: Role) -> Call:
    """Three kinds of span that are no calls tell how their agent ends, where the agent's own span does not."""
    if span.scope == keys.LANGCHAIN and outcomes.error_class(span) == "GraphInterrupt":
        return Call(role, ending=Ending("approval_required"))
    if span.scope == keys.SMOLAGENTS and (error := outcomes.error_class(span)) == "AgentGenerationError":
        return Call(role, failed=True, error=error, ending=outcomes.ERROR, ends_agent=True)
    if span.scope == keys.OPENAI_AGENTS and span.failed:
        return Call(role, ending=outcomes.of_failed_turn(span))
    return Call(role)


def merge_models(outer: Call, inner: Call) -> Call:
    """One call for a model span, `outer`, and a model span inside it, `inner`. Raises nothing.

    A framework and the client under it may each trace the same request, which must count as one step. What the outer
    span lacks is taken from the inner one, unless that failed and the outer one recovered.
    """
    if inner.failed and not outer.failed:
        return outer
    vague = outer.ending in (UNKNOWN, FINISHED, outcomes.ERROR) and outer.failed == inner.failed
    return replace(
        outer,
        name=outer.name or inner.name,
        error=outer.error or inner.error,
        ending=inner.ending if vague and inner.ending != UNKNOWN else outer.ending,
        input_tokens=outer.input_tokens or inner.input_tokens,
        output_tokens=outer.output_tokens or inner.output_tokens,
    )


def how_it_ended(agent: Call, last: Ending = UNKNOWN, steps: int = 0) -> Ending:
    """The ending of an agent or workflow whose span has ended. Raises nothing.

    `last` is the ending of its own last model call or, for a workflow, of its last agent. If a later span with the
    role OTHER has a cause, pass that one. `steps` is the number of its own model calls. The cause that is returned is
    None if the agent stopped while the model still asked for tools: a limit, a done tool and an approval all look like
    that.
    """
    if agent.ending == outcomes.ERROR:  # A framework's wrapper may hide an overflow that the model's span shows.
        return last if last.condition and last.cause in ("error", "token_limit") else agent.ending
    if agent.answered and last in (outcomes.ERROR, Ending("timeout")):  # It has got over that, as with a fallback.
        last = UNKNOWN
    for ending in (agent.ending, last):
        if ending.cause not in (None, FINISHED.cause):
            return ending
    if steps == agent.steps_at_limit:
        return outcomes.STEP_LIMIT
    if agent.ending == UNKNOWN and last.asks_for_tools:
        return last
    return agent.ending if agent.ending.asks_for_tools else FINISHED


def task_name(call: Call, hints: Iterable[str] = ()) -> str:
    """The task of an agent or workflow: its name, or for an unnamed one something like `LangGraph(search, fetch)`.

    `hints` are names that a programmer chose and that are the same in every run: `members_of` its span or its first
    model span, its first agent, the function that started it, or the service. Raises nothing.
    """
    return names.distinct_name(call.name or call.role.value, hints)
