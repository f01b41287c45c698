"""Every ending that the tests drive, by its name in scenarios.mjs."""

from typing import NamedTuple

INTERFACES = ["generateText", "streamText", "agent.generate", "agent.stream"]


class Ending(NamedTuple):
    how: str
    cause: str | None
    verdict: str
    reason: str
    condition: str | None = None


NEVER_CHECKED = "false_complete", "never_checked"
VERIFIED = "complete", "verified"
ERROR = "error", "failed", "error"

ENDINGS = {
    "natural": Ending("Natural finish, outcome verified", "natural_finish", *VERIFIED, "isLoopFinished"),
    "naturalUnchecked": Ending("Natural finish, no outcome", "natural_finish", *NEVER_CHECKED, "isLoopFinished"),
    "done": Ending("Done tool, outcome verified", "done_tool", *VERIFIED, "hasToolCall"),
    "doneMissing": Ending("Done tool, outcome missing", "done_tool", "false_complete", "check_failed", "hasToolCall"),
    "stepLimit": Ending("Step limit", "step_limit", "bounded_stop", "step_limit", "isStepCount"),
    "tokenBudget": Ending("Token budget", "token_limit", "bounded_stop", "token_limit", "hasUsedTokens"),
    "routed": Ending("Approval, routed", "approval_required", "waiting", "approval"),
    "unrouted": Ending("Approval, unrouted", "approval_required", "waiting_unrouted", "no_route"),
    "toolError": Ending("Tool error that ends the loop", "tool_error", "failed", "tool_error", "hasToolError"),
    "timeout": Ending("Timeout, after some progress", "timeout", "bounded_stop", "timeout"),
    "abort": Ending("User abort", "cancelled", "bounded_stop", "cancelled"),
    "recovered": Ending("Tool error that the model recovers from", "natural_finish", *VERIFIED),
    "doneThrows": Ending("Done tool that throws", "tool_error", "failed", "tool_error", "hasToolCall"),
    "doneBesideError": Ending("Done tool beside another that throws", "done_tool", *VERIFIED, "hasToolCall"),
    "doneNoExecute": Ending("Done tool that has no `execute`", "done_tool", *VERIFIED, "hasToolCall"),
    "lastStep": Ending("Natural finish on the last step allowed", "natural_finish", *VERIFIED),
    "defaultLimit": Ending("The default step limit", "step_limit", "bounded_stop", "step_limit", "isStepCount"),
    "cutOff": Ending(
        "Reply cut off at `maxOutputTokens`", "token_limit", "bounded_stop", "token_limit", "max_output_tokens"
    ),
    "modelError": Ending("Model error", "error", "failed", "error"),
    "badPrompt": Ending("Call that the AI SDK refuses", "error", "failed", "error"),
    "halfRouted": Ending("Two approvals, one unrouted", "approval_required", "waiting_unrouted", "no_route"),
    "deaf": Ending("Timeout in a tool that ignores the signal", "timeout", "bounded_stop", "timeout"),
    "ownTimeout": Ending("The AI SDK's own `timeout`", "timeout", "bounded_stop", "timeout"),
    "looping": Ending("Timeout while repeating the same calls", "timeout", "stalled", "timeout_without_progress"),
    "unnamed": Ending("Condition that is not from this file", None, "uncertain", "no_stop_cause"),
    "filtered": Ending("Content filter", *ERROR, "content_filter"),
    "refusal": Ending("Refusal", *ERROR, "refusal"),
    "malformed": Ending("Tool call that the provider calls malformed", *ERROR, "malformed_tool_call"),
    "overflow": Ending("Context overflow", "token_limit", "bounded_stop", "token_limit", "context_overflow"),
    "invalidCall": Ending("Call that no tool takes, then an empty reply", *ERROR, "invalid_tool_call"),
    "invalidDone": Ending("Done tool with invalid arguments", *ERROR, "invalid_tool_call"),
    "invalidRecovered": Ending("Invalid call that the model corrects", "natural_finish", *VERIFIED),
    "rerouted": Ending("Invalid call that a repair sends to the done tool", *ERROR, "invalid_tool_call"),
    "respelled": Ending("Done tool whose name a repair corrects", "done_tool", *VERIFIED, "hasToolCall"),
    "preamble": Ending("Reply that announces a tool call and makes none", *ERROR, "preamble"),
    "empty": Ending("Empty reply after a tool that worked", "natural_finish", *VERIFIED),
    "emptyAfterError": Ending("Empty reply after a tool error", "tool_error", "failed", "tool_error", "empty_reply"),
    "structured": Ending("Structured answer", "natural_finish", *VERIFIED),
    "unstructured": Ending("Structured answer that is missing", *ERROR, "missing_structured_output"),
    "loopToLimit": Ending("Step limit while looping", "step_limit", "bounded_stop", "step_limit", "isStepCount"),
    "loopStopped": Ending("Loop that `stopLoops` ends", "cancelled", "bounded_stop", "cancelled", "loop"),
}
