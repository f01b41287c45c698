"""The terms of a run or a handoff, checked when they are stated and fixed in time when the work begins."""

from datetime import datetime
from typing import NamedTuple, TypedDict

from otel_deadline._runtime.values import (
    Attributes,
    Duration,
    Ref,
    after,
    duration,
    earliest,
    instant,
    label,
    ref,
    rfc3339,
    seconds,
)
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import NOTHING_EXPECTED, SECOND

_LARGEST_DEFAULT_MARGIN = 15 * SECOND


class TermArguments(TypedDict, total=False):
    """The keyword arguments that `run` and `delegate` share."""

    ref: Ref
    timeout: Duration | None
    deadline: datetime | None
    estimate: Duration | None
    margin: Duration | None
    stall_after: Duration | None
    verify_within: Duration | None
    estimate_version: str | None
    policy_version: str | None


class CheckedTerms(NamedTuple):
    """Valid terms, in nanoseconds. The timeout is still a length of time: `start_at` makes it a deadline."""

    task: str
    timeout: int | None
    deadline: int | None
    margin: int | None
    stall_after: int | None
    facts: Attributes
    """The terms that the SDK only passes on to the stage, as a receipt's attributes."""

    @classmethod
    def check(cls, task: str, expect: str | None, stated: TermArguments) -> "CheckedTerms":
        for name in stated:
            if name not in TermArguments.__optional_keys__:
                raise TypeError(f"unexpected keyword argument {name!r}")
        if expect is not None and not isinstance(expect, str):
            raise TypeError(f"expect must be a label or None, not {type(expect).__name__}")
        if expect == "":
            raise ValueError("expect must not be empty: pass None if there is nothing to check")
        facts: Attributes = {"outcome.expected": label("expect", expect) or NOTHING_EXPECTED}
        if not stated:
            return cls(label("task", task) or "unnamed", None, None, None, None, facts)
        facts |= {
            "ref": ref(stated.get("ref")),
            "estimate": seconds(duration("estimate", stated.get("estimate"))),
            "verify_within": seconds(duration("verify_within", stated.get("verify_within"))),
            "estimate.version": label("estimate_version", stated.get("estimate_version")),
            "policy.version": label("policy_version", stated.get("policy_version")),
        }
        return cls(
            label("task", task) or "unnamed",
            duration("timeout", stated.get("timeout")),
            instant("deadline", stated.get("deadline")),
            duration("margin", stated.get("margin")),
            duration("stall_after", stated.get("stall_after")),
            facts,
        )

    def start_at(self, now: int, within: UnitContext, handoff: str | None = None) -> tuple[UnitContext, Attributes]:
        """The unit that begins `now` under these terms, inside `within`, and its first receipt's attributes."""
        deadline = earliest(within.deadline, self.deadline, after(now, self.timeout))
        margin = self.margin
        if margin is None and deadline is not None:
            margin = _default_margin(now, deadline, within)
        unit = UnitContext(within.operation, within.key, self.task, handoff, deadline, margin or 0, self.stall_after)
        return unit, {
            "task": self.task,
            "deadline": rfc3339(deadline),
            "margin": seconds(margin),
            "stall_after": seconds(self.stall_after),
            **self.facts,
        }


def _default_margin(now: int, deadline: int, within: UnitContext) -> int:
    if deadline == within.deadline:
        return within.margin
    tenth = min(max(deadline - now, 0) // 10, _LARGEST_DEFAULT_MARGIN)
    # A part of the work must not run on into the margin of the whole.
    return tenth if within.deadline is None else max(tenth, within.margin - (within.deadline - deadline))
