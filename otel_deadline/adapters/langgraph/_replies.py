"""What a model's reply shows about how the agent ended, if no other reply follows.

Each provider's package puts the finish reason somewhere else in the message. `contract.endings` says what they mean.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage

from otel_deadline.adapters._replies import broken
from otel_deadline.contract.endings import CONTENT_FILTER, REFUSAL, ending_of_reason
from otel_deadline.integration import Stop

PREAMBLE = Stop("error", "preamble")
_INVALID_CALL = Stop("error", "malformed_tool_call")
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status", "normalized_finish_reason")


def finish_reasons(metadata: Mapping[str, Any]) -> Iterator[str]:
    """The most specific comes first."""
    details = metadata.get("incomplete_details")  # OpenAI's Responses API
    for reason in (details.get("reason") if isinstance(details, dict) else None, *map(metadata.get, _REASON_KEYS)):
        if reason and isinstance(reason, str):
            # If several chunks of a stream carry the reason, LangChain joins them, as in "lengthlength".
            yield reason[: (reason * 2).index(reason, 1)]


def fault_in(reply: AIMessage) -> Stop | None:
    """What is wrong with a reply, or None if it is a whole answer or a valid call of tools. It may be empty."""
    feedback = reply.response_metadata.get("prompt_feedback")  # Gemini gives no finish reason for a blocked prompt.
    if isinstance(feedback, dict) and (blocked := feedback.get("block_reason")) and "UNSPECIFIED" not in str(blocked):
        return broken(CONTENT_FILTER)
    wants_to_go_on = False
    for reason in finish_reasons(reply.response_metadata):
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
