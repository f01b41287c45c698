"""Every ending that the tests drive, and what each must give."""

from typing import NamedTuple


class Ending(NamedTuple):
    how: str
    cause: str | None
    """None while the run is still going."""
    verdict: str
    reason: str
    conditions: tuple[str | None, ...] = (None,) * 4
    """One for each framework, in the order of `drivers.FRAMEWORKS`."""


VERIFIED = "complete", "verified"
SUBMIT = ("submit",) * 4
STEP_LIMITS = "request_limit", "max_turns", "ModelCallLimitMiddleware", "recursion_limit"

ENDINGS = {
    "natural": Ending("Natural finish, outcome verified", "natural_finish", *VERIFIED),
    "natural_unchecked": Ending("Natural finish, no outcome", "natural_finish", "false_complete", "never_checked"),
    "done": Ending("Done tool, outcome verified", "done_tool", *VERIFIED, SUBMIT),
    "done_missing": Ending("Done tool, outcome missing", "done_tool", "false_complete", "check_failed", SUBMIT),
    "step_limit": Ending("Step limit", "step_limit", "bounded_stop", "step_limit", STEP_LIMITS),
    "token_limit": Ending(
        "Token limit", "token_limit", "bounded_stop", "token_limit", ("total_tokens_limit", *["max_tokens"] * 3)
    ),
    "routed": Ending("Approval, routed", "approval_required", "waiting", "approval"),
    "unrouted": Ending("Approval, unrouted", "approval_required", "waiting_unrouted", "no_route"),
    "resumed": Ending("Routed approval, then resume", "natural_finish", *VERIFIED),
    "resumed_unrouted": Ending("Unrouted approval, then resume", "natural_finish", *VERIFIED),
    "tool_error": Ending("Tool error that ends the run", "tool_error", "failed", "tool_error"),
    "recovered": Ending("Tool error that the model recovers from", "natural_finish", *VERIFIED),
    "model_error": Ending("Model error", "error", "failed", "error"),
    "timeout": Ending("Timeout, after some progress", "timeout", "bounded_stop", "timeout", ("timeout", *[None] * 3)),
    "cancel": Ending("User cancel", "cancelled", "bounded_stop", "cancelled"),
    "handoff": Ending("Handoff", "natural_finish", *VERIFIED),
    "sub_agent": Ending("Sub-agent in a tool", "natural_finish", *VERIFIED),
    "parallel": Ending("Parallel tool calls", "natural_finish", *VERIFIED),
    "loop": Ending("Same calls, same results", None, "stalled", "looping"),
    "batch": Ending("Same tool, same result, other items", None, "working", "on_track"),
    "polling": Ending("Polling, in a tool marked so", None, "waiting", "dependency"),
}
