"""The scopes, attributes and events that the mapping reads."""

import importlib
from typing import Final

try:
    _conventions: object = importlib.import_module("opentelemetry.semconv._incubating.attributes.gen_ai_attributes")
except Exception:  # The module is private, and any release may move it.
    _conventions = None

_needed: set[str] = set()


def _key(key: str) -> str:
    _needed.add(key)
    return key


def _gen_ai(key: str) -> str:
    """The installed conventions' name for an attribute. A release that lacks it gets the name that is given here."""
    return _key(getattr(_conventions, key.upper().replace(".", "_"), key))


# Instrumentation scopes that need rules of their own.
ADK: Final = "gcp.vertex.agent"
AGENT_FRAMEWORK: Final = "agent_framework"
AGNO: Final = "openinference.instrumentation.agno"
AUTOGEN: Final = "openinference.instrumentation.autogen_agentchat"
CREWAI: Final = "openinference.instrumentation.crewai"
LANGCHAIN: Final = "openinference.instrumentation.langchain"
LLAMAINDEX: Final = "openinference.instrumentation.llama_index"
OPENAI_AGENTS: Final = "openinference.instrumentation.openai_agents"
PYDANTIC_AI: Final = "pydantic-ai"
SMOLAGENTS: Final = "openinference.instrumentation.smolagents"
STRANDS: Final = "strands.telemetry.tracer"
TRACELOOP: Final = "traceloop.tracer"
HIDE_FAILURES: Final = frozenset({OPENAI_AGENTS, ADK, AGNO, CREWAI, STRANDS})
"""An agent's or a workflow's span of these may end without an error though the last call in it failed."""

# What kind of span it is.
OPERATION: Final = _gen_ai("gen_ai.operation.name")
OPENINFERENCE_KIND: Final = _key("openinference.span.kind")
TRACELOOP_KIND: Final = _key("traceloop.span.kind")
TRACELOOP_REQUEST: Final = _key("llm.request.type")
VERCEL_OPERATION: Final = _key("ai.operationId")
LANGCHAIN_METADATA: Final = _key("metadata")

# Where one fact has several keys, the first that a span has counts.
_ENTITY_NAME: Final = _key("traceloop.entity.name")
WORKFLOW_NAME: Final = (_gen_ai("gen_ai.workflow.name"), _ENTITY_NAME)
AGENT_NAME: Final = (_ENTITY_NAME, _gen_ai("gen_ai.agent.name"), _key("agent.name"), _key("ai.telemetry.functionId"))
TOOL_NAME: Final = (_gen_ai("gen_ai.tool.name"), _key("tool.name"), _key("ai.toolCall.name"), _ENTITY_NAME)
MODEL_NAME: Final = (_gen_ai("gen_ai.request.model"), _key("llm.model_name"), _key("ai.model.id"))
TOOL_TYPE: Final = _gen_ai("gen_ai.tool.type")
TOOL_DESCRIPTION: Final = _gen_ai("gen_ai.tool.description")
TOOL_CALL_ID: Final = (_gen_ai("gen_ai.tool.call.id"), _key("tool.id"), _key("ai.toolCall.id"))
CONVERSATION: Final = (_gen_ai("gen_ai.conversation.id"), _key("session.id"))
TOOL_DEFINITIONS: Final = _gen_ai("gen_ai.tool.definitions")
TOOL_LISTS: Final = (TOOL_DEFINITIONS, _key("gen_ai.agent.tools"), _key("smolagents.tools_names"))
CREW_AGENTS: Final = _key("crew_agents")
CREW_INPUTS: Final = _key("crew_inputs")

ERROR_TYPE: Final = _key("error.type")
FINISH_REASON: Final = (
    _gen_ai("gen_ai.response.finish_reasons"),
    _key("llm.finish_reason"),
    _key("ai.response.finishReason"),
    _key("gen_ai.completion.0.finish_reason"),
)
INPUT_TOKENS: Final = (
    _gen_ai("gen_ai.usage.input_tokens"),
    _gen_ai("gen_ai.usage.prompt_tokens"),
    _key("llm.token_count.prompt"),
)
OUTPUT_TOKENS: Final = (
    _gen_ai("gen_ai.usage.output_tokens"),
    _gen_ai("gen_ai.usage.completion_tokens"),
    _key("llm.token_count.completion"),
)

# Content.
INPUT_VALUE: Final = _key("input.value")
INPUT: Final = (
    _gen_ai("gen_ai.tool.call.arguments"),
    INPUT_VALUE,
    _key("traceloop.entity.input"),
    _key("ai.toolCall.args"),
    _key("ai.prompt"),
)
OUTPUT: Final = (
    _gen_ai("gen_ai.tool.call.result"),
    _key("output.value"),
    _key("traceloop.entity.output"),
    _key("ai.toolCall.result"),
    _key("ai.response.text"),
    _key("final_result"),
)
ADK_ARGUMENTS: Final = _key("gcp.vertex.agent.tool_call_args")
ADK_RESULT: Final = _key("gcp.vertex.agent.tool_response")
INPUT_MESSAGES: Final = _gen_ai("gen_ai.input.messages")
OUTPUT_MESSAGES: Final = _gen_ai("gen_ai.output.messages")
VERCEL_MESSAGES: Final = _key("ai.prompt.messages")
PYDANTIC_MESSAGES: Final = _key("pydantic_ai.all_messages")
REPLY_TEXT: Final = (
    _key("llm.output_messages.0.message.content"),
    _key("llm.output_messages.0.message.contents.0.message_content.text"),
    _key("gen_ai.completion.0.content"),
)
FIRST_TOOL_CALL: Final = (
    _key("llm.output_messages.0.message.tool_calls.0.tool_call.function.name"),
    _key("gen_ai.completion.0.tool_calls.0.name"),
)

# OpenInference spreads a list over numbered keys that begin like this.
NUMBERED_MESSAGES: Final = "llm.input_messages."
NUMBERED_TOOLS: Final = "llm.tools."
# So does OpenLLMetry, in the releases that do not follow the GenAI conventions yet.
NUMBERED_PROMPT: Final = "gen_ai.prompt."

EXCEPTION_EVENT: Final = "exception"
CHOICE_EVENT: Final = "gen_ai.choice"
USER_EVENT: Final = "gen_ai.user.message"
ASSISTANT_EVENT: Final = "gen_ai.assistant.message"
TOOL_EVENT: Final = "gen_ai.tool.message"
DETAILS_EVENT: Final = "gen_ai.client.inference.operation.details"

EVENT_NAMES: Final = frozenset({EXCEPTION_EVENT, CHOICE_EVENT, USER_EVENT, ASSISTANT_EVENT, TOOL_EVENT, DETAILS_EVENT})
"""The only span events that the mapping reads."""

MARKER_KEYS: Final = frozenset({OPERATION, OPENINFERENCE_KIND, TRACELOOP_KIND, TRACELOOP_REQUEST, VERCEL_OPERATION})
"""A finished span that has none of these attributes is no agent span, unless it is named as a call."""


def is_needed(key: str) -> bool:
    """Whether the mapping may read the span attribute `key`. A reader of OTLP need not decode the others."""
    return key in _needed or key.startswith((NUMBERED_MESSAGES, NUMBERED_TOOLS, NUMBERED_PROMPT))
