"""The names that a receipt may carry. Validation and the reference tables in the docs both come from here."""

from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

SCOPE: Final = "otel_deadline"
"""The instrumentation scope of receipts. No other span may use it."""

PREFIX: Final = "agent_run."
"""Stands before every event and attribute name on the wire."""

SECOND: Final = 1_000_000_000
"""Once read, every instant and duration is a whole number of nanoseconds."""

LABEL_LIMIT: Final = 128

NOTHING_EXPECTED: Final = "none"

FAILURES: Final = ("tool_error", "error")
PAUSES: Final = ("approval_required", "retrying")
"""The execution ends, but the unit goes on in a later one."""
LIMITS: Final = ("timeout", "cancelled", "budget_refused", "token_limit", "step_limit")
FINISHES: Final = ("done_tool", "natural_finish")

STOP_CAUSES: Final = (*FAILURES, *PAUSES, *LIMITS, *FINISHES)
"""Why an execution can end. If several apply, the first in this list counts: it is the strongest."""

LOOP_REPEATS: Final = 6
"""So many calls in a row that bring nothing new are a loop."""

FEWEST_REPEATS: Final = 3
"""To be a loop by time. One or two repeats beside a long silence say more of the silence."""

HEARTBEAT: Final = "otel_deadline.heartbeat"
"""The name of the span by which a process says that it is alive. It is no receipt, and has no sequence number.

It lacks `PREFIX` so that a stage which knows no heartbeats passes over it in silence.
"""
HEARTBEAT_INTERVAL: Final = 10 * SECOND
WORKER_LOST_AFTER: Final = 35 * SECOND
"""A process that has not been heard from for this long is given up: it has missed three heartbeats."""


def goes_only_deeper(tasks: Sequence[str]) -> bool:
    """Whether a chain of open handoffs, none of which has reported anything new, repeats its tasks like a loop."""
    return len(tasks) - len(set(tasks)) >= LOOP_REPEATS


def default_repeat_window(began: int, deadline: int, since: int) -> int:
    """How long a unit that states no `stall_after` may only repeat itself, after something new at `since`.

    The default shrinks so that a loop shows before the deadline: to half of the time that was left, but to no less
    than a quarter of all that the unit was allowed.
    """
    return min(DEFAULT_TERMS["stall_after"], max((deadline - since) // 2, (deadline - began) // 4))


Kind = Literal["id32", "id16", "count", "flag", "instant", "seconds", "label", "digest", "choice"]


class Attribute(NamedTuple):
    kind: Kind
    meaning: str
    choices: tuple[str, ...] = ()


class Event(NamedTuple):
    writer: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


ATTRIBUTES: Final = {
    "operation.id": Attribute("id32", "The job that a user was promised"),
    "execution.id": Attribute("id16", "One stretch of work by one writer"),
    "sequence": Attribute("count", "0, 1, 2… within the execution"),
    "handoff.id": Attribute("id16", "The handoff that the receipt is about; absent for the run"),
    "task": Attribute("label", "The kind of work"),
    "deadline": Attribute("instant", "When the result is due"),
    "estimate": Attribute("seconds", "Work left"),
    "estimate.version": Attribute("label", "Where the estimate came from"),
    "margin": Attribute("seconds", "Time held back for cleanup and verification"),
    "stall_after": Attribute("seconds", "The longest healthy time without movement"),
    "verify_within": Attribute("seconds", "How soon after finishing the check must come"),
    "accept_within": Attribute("seconds", "How soon a recipient must accept"),
    "outcome.expected": Attribute("label", "What must exist at the end, or `none` if there is nothing to check"),
    "policy.version": Attribute("label", "Where the terms came from"),
    "handoff.parent_id": Attribute("id16", "The handoff that delegated this one; absent if the run did"),
    "handoff.replaces": Attribute("id16", "The earlier sibling that this handoff retries"),
    "handoff.inline": Attribute("flag", "The sender runs it itself and takes its result"),
    "reason": Attribute("label", "Why the handoff was rejected, or the check failed"),
    "progress.changed": Attribute("flag", "False for a fingerprint seen before"),
    "progress.fingerprint": Attribute(
        "digest", "Of the state that the work has reached. On `stopped`, of all a handoff's states"
    ),
    "progress.thinned": Attribute("flag", "Set by the stage: it dropped earlier progress at its cap, which is no gap"),
    "wait.id": Attribute("label", "Names one wait; never reused"),
    "wait.kind": Attribute("choice", "What is waited for", ("approval", "dependency")),
    "wait.name": Attribute("label", "The thing waited for"),
    "wait.owner": Attribute("label", "Who must decide"),
    "wait.until": Attribute("instant", "When the answer is due"),
    "wait.resume_ref": Attribute("digest", "Of whatever lets the work go on"),
    "stop.cause": Attribute("choice", "Why the loop ended, from the code that ran it", STOP_CAUSES),
    "stop.condition": Attribute("label", "The stop condition that fired"),
    "steps.count": Attribute("count", "Steps taken"),
    "steps.limit": Attribute("count", "Steps allowed"),
    "steps.done_at": Attribute("count", "The step that called the done tool"),
    "outcome.verified": Attribute("flag", "Whether the check passed"),
    "outcome.source": Attribute("choice", "Who was asked", ("destination", "validator", "human")),
    "outcome.evidence": Attribute("digest", "Of what the check saw"),
    "effect.key": Attribute("digest", "Of the side effect's idempotency key"),
    "effect.state": Attribute("choice", "How far the effect got", ("started", "committed", "absent")),
    "effect.idempotent": Attribute("flag", "Doing it twice is harmless"),
}

FIRST_ATTRIBUTES: Final = frozenset(ATTRIBUTES)
"""Those that every release knows, and that a receipt's first signature covers. New attributes go below."""

ATTRIBUTES.update(
    {
        "worker.id": Attribute("id16", "The process that runs the execution, which promises heartbeats under this ID"),
        "worker.exited": Attribute("flag", "On a heartbeat: the process has ended with runs still open"),
        "handoff.queue": Attribute("label", "Stands for the queue that it waits in, if other kinds of task share that"),
        "handoff.delay": Attribute("seconds", "How long the queue holds it back. A stated `accept_within` includes it"),
        "progress.repeats": Attribute("count", "How many calls in a row have brought nothing new"),
        "progress.tool": Attribute("label", "The tool or handoff that was repeated, if every repeat was of one"),
        "call.id": Attribute("id16", "Names one long call, in each report about it"),
        "call.state": Attribute("choice", "How the call stands", ("open", "streaming", "finished", "failed")),
        "call.kind": Attribute(
            "choice", "What is called; absent for silence outside any call", ("step", "tool", "model")
        ),
        "call.name": Attribute("label", "The step's, tool's or model's name"),
        "call.since": Attribute("instant", "When the call began"),
        "call.timeout": Attribute("seconds", "How long the call itself was allowed"),
        "call.longest": Attribute("seconds", "The longest earlier call of this tool in its process, after 20 or more"),
        "call.function": Attribute("label", "The innermost function of the application that it is in"),
        "stop.error": Attribute("label", "The class of the exception that ended it"),
        "ref": Attribute("label", "The application's own ID for the job, to find it by"),
        "caller.operation.id": Attribute("id32", "The operation in another service that called this one"),
        "caller.handoff.id": Attribute("id16", "The handoff in that operation that made the call, if not its run"),
        "caller.trace.id": Attribute("id32", "If only a span link names the caller: the trace of that span"),
        "caller.span.id": Attribute("id16", "And the span, which is a run's or a handoff's own"),
        "tokens.input": Attribute("count", "Tokens that this execution's own model calls read"),
        "tokens.output": Attribute("count", "Tokens that this execution's own model calls wrote"),
        "loops.unseen": Attribute("flag", "Its tool calls are watched without their content, so no loop can be seen"),
        "resolved.verdict": Attribute("label", "Set by the stage: the verdict that a person resolved"),
        "resolved.findings": Attribute("label", "Set by the stage: the findings then, separated by spaces"),
        "resolved.executions": Attribute("count", "Set by the stage: how many executions the unit had then"),
        "resolved.last_movement": Attribute("instant", "Set by the stage: when the unit had last moved"),
        "from_spans": Attribute("flag", "Set by the stage: it is read from finished spans, so silence shows nothing"),
    }
)

IDENTITY: Final = ("operation.id", "execution.id", "sequence")
"""On every receipt. A second receipt with the same identity changes nothing."""

TERMS: Final = (
    "deadline",
    "estimate",
    "estimate.version",
    "margin",
    "stall_after",
    "verify_within",
    "outcome.expected",
    "policy.version",
)

CALLER: Final = ("caller.operation.id", "caller.handoff.id", "caller.trace.id", "caller.span.id")

DEFAULT_TERMS: Final = {
    "margin": 0,
    "stall_after": 600 * SECOND,
    "verify_within": 30 * SECOND,
    "accept_within": 120 * SECOND,
}

EVENTS: Final = {
    "started": Event("the run", ("task",), (*TERMS, "worker.id", "ref", *CALLER, "loops.unseen", "from_spans")),
    "delegated": Event(
        "the sender",
        ("handoff.id", "task"),
        (
            *TERMS,
            "accept_within",
            "handoff.parent_id",
            "handoff.replaces",
            "handoff.inline",
            "handoff.queue",
            "handoff.delay",
            "ref",
            "loops.unseen",
            "from_spans",
        ),
    ),
    "accepted": Event("the recipient", ("handoff.id",), ("deadline", "estimate", "worker.id")),
    "rejected": Event("the recipient", ("handoff.id",), ("reason",)),
    "progress": Event(
        "the worker",
        ("progress.changed",),
        ("progress.fingerprint", "estimate", "progress.thinned", "progress.repeats", "progress.tool", "loops.unseen"),
    ),
    "waiting": Event(
        "the worker", ("wait.id", "wait.kind"), ("wait.name", "wait.owner", "wait.until", "wait.resume_ref")
    ),
    "resumed": Event("anyone", ("wait.id",)),
    "stopped": Event(
        "the worker",
        (),
        (
            "stop.cause",
            "stop.condition",
            "stop.error",
            "progress.fingerprint",
            "steps.count",
            "steps.limit",
            "steps.done_at",
            "tokens.input",
            "tokens.output",
        ),
    ),
    "outcome_checked": Event("a verifier", ("outcome.verified", "outcome.source"), ("outcome.evidence", "reason")),
    "cancel_requested": Event("the sender"),
    "effect": Event("the worker", ("effect.key", "effect.state"), ("effect.idempotent",)),
    # The first release refuses this event. So each is an execution of its own, where it can leave no gap.
    "call": Event(
        "the worker",
        ("call.id", "call.state", "call.since"),
        ("call.kind", "call.name", "call.timeout", "call.longest", "call.function"),
    ),
}

RESOLVED: Final = "resolved"
STAGE_EVENTS: Final = {
    RESOLVED: Event(
        "the stage",
        ("resolved.verdict", "resolved.executions", "resolved.last_movement"),
        ("resolved.findings", "reason"),
    ),
}
"""What only the stage writes, and an export carries. From a sender, these are unknown events."""
