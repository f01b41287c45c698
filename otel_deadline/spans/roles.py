"""Which part a span plays in an agent's work.

A finished span says so in an attribute. Most libraries set that only after the span has started, so an open span is
also recognised by its scope and name.
"""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Final

from otel_deadline.spans import keys
from otel_deadline.spans.view import SpanView, parsed


class Role(Enum):
    WORKFLOW = "workflow"
    AGENT = "agent"
    TOOL = "tool"
    MODEL = "model"
    OTHER = "other"
    """Not a call. It may still stand between an agent and its calls, as the span of one turn does."""
    PENDING = "pending"
    """Not known yet. Only an open span has this role."""


_OPERATIONS: Final = {
    "invoke_workflow": Role.WORKFLOW,
    "invoke_graph": Role.WORKFLOW,  # Strands
    "invoke_swarm": Role.WORKFLOW,
    "invoke_agent": Role.AGENT,
    "execute_tool": Role.TOOL,
    "chat": Role.MODEL,
    "generate_content": Role.MODEL,
    "text_completion": Role.MODEL,
}
_KINDS: Final = {"workflow": Role.WORKFLOW, "agent": Role.AGENT, "tool": Role.TOOL, "llm": Role.MODEL}
_VERCEL_OPERATIONS: Final = {
    "ai.generateText": Role.AGENT,
    "ai.streamText": Role.AGENT,
    "ai.toolCall": Role.TOOL,
    "ai.generateText.doGenerate": Role.MODEL,
    "ai.streamText.doStream": Role.MODEL,
    "ai.generateObject.doGenerate": Role.MODEL,
    "ai.streamObject.doStream": Role.MODEL,
}
_LLAMAINDEX_MODEL_METHODS: Final = {
    f"{prefix}{method}" for prefix in ("", "a", "stream_", "astream_") for method in ("chat", "complete")
}

CALL_NAMES: Final = tuple(f"{operation} " for operation in _OPERATIONS)
"""How the GenAI conventions begin the name of a call's span."""
NAME_PREFIXES: Final = ("invoke_", "execute_tool", "chat", "generate_content", "text_completion")
SCOPE_PREFIXES: Final = (
    "openinference.",
    "opentelemetry.instrumentation.openai",
    "opentelemetry.instrumentation.anthropic",
    "opentelemetry.instrumentation.genai",
    keys.TRACELOOP,
    keys.STRANDS,
    keys.ADK,
    keys.AGENT_FRAMEWORK,
    keys.PYDANTIC_AI,
)


def may_be_agent_span(name: str, scope: str) -> bool:
    """The cheapest test, from a span's name and its scope's name alone. Raises nothing.

    It passes the spans of the known Python libraries, and any that is named as the GenAI conventions ask. A span that
    only its attributes mark, such as one of an application's own OpenInference tracer, needs `has_agent_keys`.
    """
    return scope.startswith(SCOPE_PREFIXES) or name.startswith(NAME_PREFIXES)


def has_agent_keys(attribute_keys: Iterable[str]) -> bool:
    """Whether one of a span's `attribute_keys` is in `MARKER_KEYS`. Raises nothing."""
    return not keys.MARKER_KEYS.isdisjoint(attribute_keys)


def role_of(span: SpanView, parent: SpanView | None = None) -> Role:
    """The role of `span`. `parent` is its direct parent, if known, and matters only while open. Raises nothing."""
    if span.scope == keys.LANGCHAIN:
        return _in_langchain(span, parent)
    if span.scope == keys.LLAMAINDEX:
        return _in_llamaindex(span)
    if kind := span.text(keys.OPENINFERENCE_KIND, keys.TRACELOOP_KIND).lower():
        if span.scope == keys.CREWAI and kind == "chain" and span.name.endswith(".kickoff"):
            return Role.WORKFLOW
        if span.scope == keys.OPENAI_AGENTS and kind == "agent":  # The span of a whole `trace()` has this kind too.
            nested = not span.ended and parent is not None and parent.scope == span.scope
            return Role.AGENT if nested or span.text(*keys.AGENT_NAME) else Role.WORKFLOW
        return _KINDS.get(kind, Role.OTHER)
    if span.scope == keys.ADK and span.name.startswith("execute_tool (merged"):  # Sums up calls that have own spans.
        return Role.OTHER
    if operation := span.text(keys.VERCEL_OPERATION):
        return _VERCEL_OPERATIONS.get(operation, Role.OTHER)
    if operation := span.text(keys.OPERATION):
        return _OPERATIONS.get(operation, Role.OTHER)
    if span.text(keys.TRACELOOP_REQUEST) in ("chat", "completion"):
        return Role.MODEL
    if not span.ended:
        return _by_name(span)
    return _OPERATIONS[span.name.partition(" ")[0]] if is_named_as_a_call(span) else Role.OTHER


def is_own_chain(span: SpanView) -> bool:
    """Whether the application has made this an OpenInference chain. It is a workflow once an agent begins in it.

    Without an agent it may be a prompt and a parser, or one turn of a loop, so `role_of` does not make it a call.
    """
    return span.text(keys.OPENINFERENCE_KIND).upper() == "CHAIN" and not span.scope.startswith(SCOPE_PREFIXES)


def is_named_as_a_call(span: SpanView) -> bool:
    """Whether a finished span with no marker is a call by its name, such as `invoke_agent clerk`. Raises nothing."""
    if not span.name.startswith(CALL_NAMES) or span.scope.startswith(SCOPE_PREFIXES):
        return False
    is_model = _OPERATIONS[span.name.partition(" ")[0]] is Role.MODEL  # `chat room` is the application's own.
    return not is_model or any(key.startswith("gen_ai.") for key in span.attributes)


def _by_name(span: SpanView) -> Role:
    if span.scope == keys.TRACELOOP:
        return _KINDS.get(span.name.rpartition(".")[2], Role.OTHER)
    known_library = span.scope.startswith(SCOPE_PREFIXES)
    if role := _OPERATIONS.get(span.name.partition(" ")[0]):
        # An application may well call a span of its own `chat`, or `invoke_agent` after the function that it wraps.
        return role if known_library or (role is not Role.MODEL and " " in span.name) else Role.PENDING
    return Role.PENDING if known_library and span.scope not in (keys.STRANDS, keys.ADK) else Role.OTHER


def _in_langchain(span: SpanView, parent: SpanView | None) -> Role:
    if span.name in ("LangGraph", "AgentExecutor"):
        return Role.AGENT
    if not span.ended:
        in_tool_node = parent is not None and (parent.scope, parent.name) == (span.scope, "tools")
        return Role.TOOL if in_tool_node else Role.PENDING
    # The kind AGENT tells nothing here: any node, tool or parser gets it if its name has "agent" in it.
    kind = span.text(keys.OPENINFERENCE_KIND)
    if kind == "TOOL" or span.text(*keys.TOOL_NAME):
        return Role.TOOL
    if kind == "LLM":
        return Role.MODEL
    metadata = parsed(span.attributes.get(keys.LANGCHAIN_METADATA))
    if not isinstance(metadata, Mapping):
        return Role.OTHER
    in_graph = metadata.get("ls_integration") in ("langgraph", "langchain_create_agent", "deepagents")
    outermost = in_graph and "langgraph_node" not in metadata
    return Role.AGENT if outermost or metadata.get("lc_agent_name") == span.name else Role.OTHER


def _in_llamaindex(span: SpanView) -> Role:
    """Its spans are named `Class.method`, and have no attributes until they end."""
    owner, _, method = span.name.rpartition(".")
    if method == "run":
        return Role.AGENT if "Agent" in owner else Role.WORKFLOW
    if span.ended:
        role = _KINDS.get(span.text(keys.OPENINFERENCE_KIND).lower())
    else:
        role = Role.TOOL if owner.endswith("Tool") else None if "Engine" in owner else Role.MODEL
    if role is Role.TOOL and method in ("call", "acall"):
        return role
    # A model's other methods, such as the one that prepares a request, have the kind LLM too.
    return role if role is Role.MODEL and method in _LLAMAINDEX_MODEL_METHODS else Role.OTHER
