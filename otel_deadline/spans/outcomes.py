"""How one span ended: its error, its finish reason, or a limit that it shows."""

import re
from typing import Final

from otel_deadline.contract import endings
from otel_deadline.contract.endings import Ending
from otel_deadline.contract.vocabulary import LABEL_LIMIT
from otel_deadline.spans import keys
from otel_deadline.spans.messages import last_in, last_value, request_of, tool_results_in
from otel_deadline.spans.view import SpanView, items

ERROR: Final = Ending("error")
STEP_LIMIT: Final = Ending("step_limit")
LOOP_GUARD: Final = Ending("step_limit", "repeated_tool_calls")

# A span has only the name of an exception's class, so these go by how that name ends.
_CLASS_NAME_ENDS: Final = {
    STEP_LIMIT: ("GraphRecursionError", "MaxTurnsExceeded", "CallsLimitExceededError", "CallLimitExceededError"),
    Ending("timeout"): ("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired", "DeadlineExceeded"),
    Ending("cancelled"): ("CancelledError", "RunCancelled", "GeneratorExit", "KeyboardInterrupt", "AbortError"),
    Ending("budget_refused"): ("BudgetExhausted",),
    Ending("approval_required"): ("GraphInterrupt", "ApprovalRequired"),
}

# Where the class does not tell, the framework's own fixed words do. The text is compared, and goes no further.
_LIMIT_WORDS: Final = {
    keys.OPENAI_AGENTS: [(re.compile("Max turns exceeded"), STEP_LIMIT)],
    keys.LLAMAINDEX: [(re.compile(r"Max iterations of \d+ reached"), STEP_LIMIT)],
    keys.PYDANTIC_AI: [
        (re.compile(r"The next [a-z ()]+ would exceed the (request|tool_calls)_limit"), STEP_LIMIT),
        (
            re.compile(r"(The next request would exceed|Exceeded) the (\w+_tokens|`cost)_limit"),
            Ending("token_limit"),
        ),
    ],
}
_AGNO_REFUSAL: Final = "Tool call limit reached. Tool call "
"""At its limit, Agno gives this to the model in place of a tool's result, and then returns the model's answer."""
_CREWAI_LAST_CALL: Final = "you MUST give your absolute best final answer"
_CREWAI_WARNING: Final = "times in a row and got the same result"
"""CrewAI adds this to a tool's result, one call before its guard against loops stops the agent."""
_FAILED_TURNS: Final = [
    (re.compile(r"[\w ]*[Tt]ool not found"), Ending("error", "malformed_tool_call")),
    (re.compile("Invalid JSON"), Ending("error", "malformed_output")),
]

_CLASS_NAME: Final = re.compile(r"(?:[\w<>]+\.)*([A-Za-z_]\w*)", re.ASCII)


def error_class(span: SpanView) -> str | None:
    """The class of the span's error without its module. None if the span gives none, or gives free text."""
    for name in (span.in_event(keys.EXCEPTION_EVENT, "exception.type"), span.text(keys.ERROR_TYPE)):
        if isinstance(name, str) and (found := _CLASS_NAME.fullmatch(name)):
            return found[1][:LABEL_LIMIT]
    return None


def raised(span: SpanView) -> bool:
    """Whether a model span has an exception and no sign of a reply, whatever its status.

    The status OK is final, so a library that sets it before the call, as Agno's does, cannot mark a failure any more.
    """
    if not span.events or error_class(span) in (None, "GeneratorExit"):  # That only closes a stream.
        return False
    reply = (*keys.OUTPUT, keys.OUTPUT_MESSAGES, *keys.REPLY_TEXT, *keys.FIRST_TOOL_CALL, *keys.OUTPUT_TOKENS)
    return of_reason(span) == endings.UNKNOWN and not any(map(span.attributes.get, reply))


def of_failure(span: SpanView, error: str | None) -> Ending:
    """The ending of a failed span, whose `error_class` is `error`."""
    text = span.in_event(keys.EXCEPTION_EVENT, "exception.message") or span.status
    for words, ending in _LIMIT_WORDS.get(span.scope, ()):
        if isinstance(text, str) and words.match(text):
            return ending
    if span.scope == keys.PYDANTIC_AI and error == "UsageLimitExceeded":
        return Ending("step_limit", "usage_limit")  # Without content there is no text to say which limit it was.
    for ending, ends in _CLASS_NAME_ENDS.items():
        if error and error.endswith(ends):
            return ending
    known = map(endings.ending_of_error_type, (error or "", span.text(keys.ERROR_TYPE)))
    return next((ending for ending in known if ending.cause), ERROR)


def of_failed_turn(span: SpanView) -> Ending:
    """The OpenAI Agents SDK marks only the turn's span when it raises over a reply that it cannot use."""
    return next((ending for words, ending in _FAILED_TURNS if words.match(span.status)), endings.UNKNOWN)


def of_reason(span: SpanView) -> Ending:
    """The ending that the span's finish reason shows. Of several choices, the first counts."""
    reason = next(filter(None, map(span.attributes.get, keys.FINISH_REASON)), None)
    if reason := reason or span.in_event(keys.CHOICE_EVENT, "finish_reason"):
        return endings.ending_of_reason(next(iter(items(reason)), reason))
    return endings.UNKNOWN


def of_model(span: SpanView, parent: SpanView | None) -> Ending:
    """The ending of a model span that did not fail."""
    if parent and (limit := _limit_shown_by(span, parent)):
        return limit
    if span.scope == keys.AGNO and _AGNO_REFUSAL in span.text(keys.INPUT_VALUE):
        results = tool_results_in(span)
        if results and str(results[-1].output).startswith(_AGNO_REFUSAL):
            return STEP_LIMIT
    ending = of_reason(span)
    # Gemini and OpenAI's Responses API report a plain finish even when the reply calls tools.
    if ending in (endings.FINISHED, endings.UNKNOWN) and (
        span.text(*keys.FIRST_TOOL_CALL) or last_in(span, keys.OUTPUT_MESSAGES, None, "tool_call", "type")
    ):
        return endings.ASKS_FOR_TOOLS
    return ending


def _limit_shown_by(span: SpanView, parent: SpanView) -> Ending | None:
    """At their limit, smolagents and CrewAI ask the model once more for an answer, and then return as usual."""
    if parent.scope == keys.SMOLAGENTS:
        # It makes that call outside any step. So it does when it plans, but a plan is never an agent's last call.
        return STEP_LIMIT if parent.text(keys.OPENINFERENCE_KIND) == "AGENT" else None
    if parent.scope == keys.CREWAI and _CREWAI_LAST_CALL in span.text(keys.INPUT_VALUE):
        request = request_of(span)
        if _CREWAI_LAST_CALL in str(last_value(request[-1:], None, "text", "content")):
            return LOOP_GUARD if _CREWAI_WARNING in str(request[-6:]) else STEP_LIMIT
    return None
