"""How a Pydantic AI agent ended, read from its exception or from the model's last reply.

Older releases raise a plain `UnexpectedModelBehavior` where newer ones have a class for each fault. So the last reply
and the framework's own wording decide here, which all supported releases share.
"""

import re

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse

from otel_deadline.adapters._replies import MALFORMED_OUTPUT, broken
from otel_deadline.contract.endings import REFUSAL, ending_of_error, ending_of_reason
from otel_deadline.integration import Stop

_LIMIT = re.compile(r"the `?(\w+_limit)`? of (\d+)?")
"""Every usage limit raises the same exception, and only its message tells which."""
_STEP_LIMITS = ("request_limit", "tool_calls_limit")
_TOOL_RETRIES = re.compile(r"Tool .* exceeded max retries")
_OUTPUT_RETRIES = "Exceeded maximum output retries"


def limit_in(error: exceptions.UsageLimitExceeded) -> Stop:
    """The usage limit that was reached."""
    name, limit = found.groups() if (found := _LIMIT.search(error.message)) else (None, None)
    return Stop("step_limit", name, limit=int(limit)) if name in _STEP_LIMITS and limit else Stop("token_limit", name)


def fault_in_reply(reply: ModelResponse) -> Stop | None:
    """The stop for an agent that ends on `reply`, or None if the provider found nothing wrong with it.

    The provider's own reason comes first, because Pydantic AI's merges a refusal with a filter, and an overflow with
    a reply that is too long.
    """
    details = reply.provider_details or {}
    if stop := broken(ending_of_reason(details.get("finish_reason") or details.get("block_reason"))):
        return stop
    if reply.finish_reason == "content_filter" and details.get("refusal"):
        return broken(REFUSAL)
    return broken(ending_of_reason(reply.finish_reason))


def fault_in_error(error: BaseException, reply: ModelResponse | None) -> Stop | None:
    """The stop for an error of the model's, or None for any other. `reply` is the answer to the last request."""
    if isinstance(error, exceptions.UnexpectedModelBehavior):
        if reply and (stop := fault_in_reply(reply)):
            return stop
        if error.message.startswith(_OUTPUT_RETRIES):
            return MALFORMED_OUTPUT
    if isinstance(error, exceptions.FallbackExceptionGroup):  # It counts if every model failed in the same way.
        stops = {fault_in_error(one, None) for one in error.exceptions}
        return stops.pop() if len(stops) == 1 else None
    return broken(ending_of_error(error))


def used_up_tool_retries(error: BaseException) -> bool:
    """Whether a tool call failed, or was invalid, more often than the tool allows."""
    return isinstance(error, exceptions.UnexpectedModelBehavior) and bool(_TOOL_RETRIES.match(error.message))


def is_from_a_model(reply: ModelResponse) -> bool:
    """Tell a model's reply from one that an error handler made up, which has no provider and used no tokens."""
    return bool(reply.provider_name or reply.provider_response_id or reply.usage.output_tokens)
