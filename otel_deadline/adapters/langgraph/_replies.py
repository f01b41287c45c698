"""What a model's reply shows about how the agent ended, if no other reply follows.

Each provider's package puts the finish reason somewhere else in the message. `contract.endings` says what they mean.
"""

from langchain_core.messages import AIMessage

from otel_deadline.adapters._replies import PREAMBLE, broken
from otel_deadline.contract.endings import CONTENT_FILTER, REFUSAL, ending_of_reason
from otel_deadline.integration import Stop

_INVALID_CALL = Stop("error", "malformed_tool_call")
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status", "normalized_finish_reason")


def finish_reasons(reply: AIMessage) -> list[str]:
    """The most specific comes first."""
    metadata = reply.response_metadata
    reasons = [metadata[key] for key in _REASON_KEYS if key in metadata]
    if isinstance(details := metadata.get("incomplete_details"), dict):  # OpenAI's Responses API
        reasons.insert(0, details.get("reason"))
    # If several chunks of a stream carry the reason, LangChain joins them, as in "lengthlength".
    return [reason[: (reason * 2).index(reason, 1)] for reason in reasons if reason and isinstance(reason, str)]


def fault_in(reply: AIMessage, reasons: list[str]) -> Stop | None:
    """What is wrong with a reply, or None if it is a whole answer or a valid call of tools. It may be empty."""
    feedback = reply.response_metadata.get("prompt_feedback")  # Gemini gives no finish reason for a blocked prompt.
    if isinstance(feedback, dict) and (blocked := feedback.get("block_reason")) and "UNSPECIFIED" not in str(blocked):
        return broken(CONTENT_FILTER)
    wants_to_go_on = False
    for reason in reasons:
        if stop := broken(entry := ending_of_reason(reason)):
            return stop
        wants_to_go_on |= entry.asks_for_tools or reason == "pause_turn"
    if reply.additional_kwargs.get("refusal") or (
        isinstance(reply.content, list) and any(map(_refuses, reply.content))
    ):
        return broken(REFUSAL)
    if reply.tool_calls or "function_call" in reply.additional_kwargs:
        return None
    if reply.invalid_tool_calls:
        return _INVALID_CALL
    return PREAMBLE if wants_to_go_on else None


def _refuses(block: object) -> bool:
    if isinstance(block, dict) and block.get("type") == "non_standard":
        block = block.get("value")
    return isinstance(block, dict) and block.get("type") == "refusal"
