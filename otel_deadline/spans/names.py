"""The names that a programmer chose. They leave the process, so they hold no ID, and nothing of a model or a user."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline.spans import keys
from otel_deadline.spans.roles import Role
from otel_deadline.spans.view import SpanView, items, parsed

# A UUID, or eight or more hex digits that are not all letters, with the separator before it.
_ID = re.compile(
    r"[-_ :#.]?(?<![a-z\d])(?:[a-f\d]{8}(?:[-_][a-f\d]{4}){3}[-_][a-f\d]{12}|(?=[a-f]*\d)[a-f\d]{8,})(?![a-z\d])",
    re.IGNORECASE,
)

DEFAULT_NAMES = frozenset(
    {
        *("agent", "workflow", "graph", "swarm", "Agent", "Agent workflow", "Strands Agents", "WorkflowBuilder"),
        *("LangGraph", "AgentExecutor", "Crew", "Flow", "CodeAgent", "ToolCallingAgent"),
        *("FunctionAgent", "ReActAgent", "CodeActAgent", "AgentWorkflow"),
    }
)
"""What frameworks call an agent or workflow that was given no name."""


def label(text: str) -> str:
    """`text` without IDs, cut to the length of a label."""
    return _without_ids(text[: 2 * LABEL_LIMIT])


@lru_cache(maxsize=256)
def _without_ids(name: str) -> str:
    return _ID.sub("", name).strip(" -_")[:LABEL_LIMIT]


def distinct_name(name: str, hints: Iterable[str]) -> str:
    """`name` or, if it is only a framework's default, that name with the `hints` in brackets and without their IDs."""
    if name in DEFAULT_NAMES and (known := ", ".join(filter(None, map(label, hints)))):
        return f"{name}({known[: LABEL_LIMIT - len(name) - 2]})"
    return name


def agent_name(span: SpanView, role: Role, parent: SpanView | None) -> str:
    """The name of an agent or workflow span, or else one of `DEFAULT_NAMES`."""
    name = span.text(*(keys.AGENT_NAME if role is Role.AGENT else keys.WORKFLOW_NAME)) or _in_span_name(span)
    if span.name.endswith("._execute_core") and not _is_fixed_role(name, parent):
        name = ""
    return label(name) or role.value


def raw_tool_name(span: SpanView) -> str:
    """The name under which a tool was called, which a model may have made up. Empty if the span has none yet."""
    if span.scope == keys.OPENAI_AGENTS and span.name.startswith("handoff"):
        return span.name
    return span.text(*keys.TOOL_NAME) or ("" if span.scope == keys.LLAMAINDEX else _in_span_name(span))


def is_registered_tool(span: SpanView) -> bool:
    """Whether the span shows that its tool exists. Strands and ADK, for two, open a span for any name a model sends."""
    if span.scope == keys.ADK and span.text(keys.TOOL_TYPE) == "BaseTool":  # Its stand-in for an unknown tool.
        return False
    return (
        span.scope.startswith(("openinference.", keys.TRACELOOP, keys.PYDANTIC_AI))  # They trace real tools only.
        or bool(span.text(keys.TOOL_TYPE, keys.TOOL_DESCRIPTION, keys.VERCEL_OPERATION))
        or (span.ended and not span.failed and not span.text(keys.ERROR_TYPE))
    )


def members_of(span: SpanView) -> list[str]:
    """The sorted names of the tools that an agent or model span was given, or of a crew's agents. Raises nothing.

    They are the same in every run of one program, so `task_name` can tell unnamed agents apart by them.
    """
    return sorted({label(name) for name in _members(span)} - {"", "final_answer"})


def _members(span: SpanView) -> Iterator[str]:
    tools = [tool for key in keys.TOOL_LISTS for tool in items(span.attributes.get(key))]
    while schema := span.text(f"{keys.NUMBERED_TOOLS}{len(tools)}.tool.json_schema"):
        tools.append(parsed(schema))
    for tool in tools:
        match tool:
            case str(name) | {"name": str(name)} | {"function": {"name": str(name)}} if name.isidentifier():
                yield name
    for agent in items(span.attributes.get(keys.CREW_AGENTS)):
        match agent:
            case {"role": str(role)} if _is_fixed_role(role, span):
                yield role


def _in_span_name(span: SpanView) -> str:
    operation, _, rest = span.name.partition(" ")
    if operation.startswith(("invoke_", "execute_tool")):
        if not rest:
            return operation.partition("invoke_")[2]
        return "" if rest == span.text(*keys.MODEL_NAME) else rest  # For want of a name, Vercel puts the model's.
    if span.text(keys.VERCEL_OPERATION):
        return ""
    if span.scope in (keys.AUTOGEN, keys.CREWAI, keys.SMOLAGENTS, keys.LLAMAINDEX):
        return span.name.partition(".")[0]  # What follows is a method, and in CrewAI perhaps the text of a task.
    return span.name.rpartition(".")[0] if span.scope == keys.TRACELOOP else span.name


def _is_fixed_role(role: str, crew: SpanView | None) -> bool:
    """CrewAI fills a crew's inputs into roles such as "{topic} researcher". Only the crew's span shows if it did."""
    inputs = parsed(crew.attributes.get(keys.CREW_INPUTS)) if crew else None
    if isinstance(inputs, Mapping):
        # The role may have been cut at a full stop, so it is enough that it holds the start of an input.
        starts = (str(value).partition(".")[0].strip() for value in inputs.values())
        return not any(start and start in role for start in starts)
    return inputs == ""
