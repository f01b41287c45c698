"""What a model's finish reason, or its provider's exception, says about how an agent ended.

The adapters and the span reader share these tables. A condition always comes from a table and never from the reply,
so it may leave the process.
"""

from enum import Enum
from typing import Final, NamedTuple


class Ending(NamedTuple):
    """How an agent ended, if this reply or exception was its last."""

    cause: str | None
    """One of `vocabulary.STOP_CAUSES`, or None if it tells nothing about the end."""
    condition: str | None = None
    """The kind of error or limit."""
    asks_for_tools: bool = False
    """The model wanted to go on. Only the framework knows whether a limit, a done tool or an approval ended it."""


UNKNOWN: Final = Ending(None)
FINISHED: Final = Ending("natural_finish")
ASKS_FOR_TOOLS: Final = Ending(None, asks_for_tools=True)
OUTPUT_LIMIT: Final = Ending("token_limit", "max_output_tokens")
CONTEXT_OVERFLOW: Final = Ending("token_limit", "context_overflow")
CONTENT_FILTER: Final = Ending("error", "content_filter")
REFUSAL: Final = Ending("error", "refusal")

# The reasons of OpenAI, Anthropic, Gemini and Bedrock, those to which the GenAI conventions, the Vercel AI SDK and
# LiteLLM normalise them, and those that Strands adds for a whole agent. Left out on purpose, since they show no fault:
# `other`, `unknown`, `incomplete` without its reason, and those after which the caller is meant to go on, such as
# `pause_turn`, `compaction` and `steered`.
FINISH_REASONS: Final = {
    FINISHED: ("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token"),
    ASKS_FOR_TOOLS: ("tool_calls", "tool_call", "tool_use", "function_call"),
    OUTPUT_LIMIT: ("length", "max_tokens", "max_output_tokens", "continuation"),
    CONTEXT_OVERFLOW: ("model_context_window_exceeded", "model_length"),
    Ending("step_limit", "max_messages"): ("max_messages",),
    Ending("timeout", "provider_timeout"): ("server_timeout", "reasoning_deadline_exceeded"),
    Ending("cancelled"): ("cancelled",),
    Ending("step_limit"): ("limit_turns",),
    Ending("token_limit"): ("limit_output_tokens", "limit_total_tokens"),
    Ending("approval_required"): ("interrupt",),
    Ending("error", "missing_structured_output"): ("limit_structured_output_attempts",),
    CONTENT_FILTER: (
        "content_filter",
        "content_filtered",
        "safety",
        "blocklist",
        "prohibited_content",
        "spii",
        "jailbreak",
        "escalation",
        "pup_limited_disabled",
        "image_safety",
        "image_prohibited_content",
        "error_toxic",
        "sensitive",
    ),
    REFUSAL: ("refusal",),
    Ending("error", "recitation"): ("recitation", "image_recitation"),
    Ending("error", "guardrail"): ("guardrail_intervened", "model_armor"),
    Ending("error", "unsupported_language"): ("language",),
    Ending("error", "malformed_tool_call"): ("malformed_function_call", "malformed_tool_use"),
    Ending("error", "unexpected_tool_call"): ("unexpected_tool_call", "too_many_tool_calls"),
    Ending("error", "malformed_output"): (
        "malformed_model_output",
        "malformed_response",
        "schema_enforcement_failed",
        "no_image",
    ),
    Ending("error", "model_error"): ("error", "failed", "network_error", "missing_thought_signature"),
}

_CLASS_NAME_PARTS: Final = {
    "ContextOverflow": CONTEXT_OVERFLOW,  # LangChain
    "ContextWindowOverflow": CONTEXT_OVERFLOW,  # Strands
    "ContextWindowExceeded": CONTEXT_OVERFLOW,  # LiteLLM, Pydantic AI
    "ContextLengthExceeded": CONTEXT_OVERFLOW,  # CrewAI
    "RequestTooLarge": CONTEXT_OVERFLOW,  # Anthropic
    "LengthFinishReason": OUTPUT_LIMIT,  # OpenAI
    "MaxTokensReached": OUTPUT_LIMIT,  # Strands
    "ContentFilter": CONTENT_FILTER,  # OpenAI, Pydantic AI, Microsoft Agent Framework
    "ContentPolicyViolation": CONTENT_FILTER,  # LiteLLM
    "RefusalError": REFUSAL,  # LangChain, the OpenAI Agents SDK
}

_ERROR_CODES: Final = {
    "context_length_exceeded": CONTEXT_OVERFLOW,
    "context_window_exceeded": CONTEXT_OVERFLOW,
    "model_context_window_exceeded": CONTEXT_OVERFLOW,
    "exceed_context_size_error": CONTEXT_OVERFLOW,
    "request_too_large": CONTEXT_OVERFLOW,
    "content_filter": CONTENT_FILTER,
    "content_policy_violation": CONTENT_FILTER,
}

_BY_REASON: Final = {reason: ending for ending, reasons in FINISH_REASONS.items() for reason in reasons}


def ending_of_reason(reason: object) -> Ending:
    """Look up a finish reason. Raises nothing: a reason that is not in the table gives `UNKNOWN`.

    `reason` is text in any letter case, an enum member, or a member's text such as `FinishReason.STOP`. For OpenAI's
    Responses API, pass `incomplete_details.reason` if there is one, and otherwise `status`. That API and Gemini report
    a finish even when the reply calls tools, so the caller must also look at the reply.
    """
    if isinstance(reason, Enum):
        reason = reason.value if isinstance(reason.value, str) else reason.name
    if not isinstance(reason, str):
        return UNKNOWN
    return _BY_REASON.get(reason.rpartition(".")[2].strip().lower().replace("-", "_"), UNKNOWN)


def ending_of_error_type(name: str) -> Ending:
    """Look up an exception's class name, or a provider's error code: what a span has as `error.type`.

    Gives `UNKNOWN` unless `name` shows an overflow, a content filter or a refusal. Raises nothing.
    """
    for part, ending in _CLASS_NAME_PARTS.items():
        if part in name:
            return ending
    return _ERROR_CODES.get(name.lower(), UNKNOWN)


def ending_of_error(error: BaseException) -> Ending:
    """Tell an overflow, a content filter or a refusal from other exceptions, which give `UNKNOWN`. Raises nothing.

    It goes by the class names and error code of `error`, and of the exceptions that it was raised from, since
    frameworks wrap their client's. The status 413 counts only from a model's client: it may also answer an upload.
    The message is never read, so an overflow that a provider reports as a bare 400 stays unknown.
    """
    link: BaseException | None = error
    for _ in range(8):  # A chain of causes can be a circle.
        if link is None:
            break
        fields = vars(link)  # Unlike `getattr`, this runs no property that could raise or warn.
        body = fields.get("body")
        codes = fields.get("code"), fields.get("type"), body.get("code") if isinstance(body, dict) else None
        classes = [kind.__name__ for kind in type(link).__mro__]
        for name in (*classes, *codes):
            if isinstance(name, str) and (ending := ending_of_error_type(name)).cause:
                return ending
        if fields.get("status_code") == 413 and not {"APIStatusError", "ModelHTTPError"}.isdisjoint(classes):
            return CONTEXT_OVERFLOW
        link = link.__cause__
    return UNKNOWN
