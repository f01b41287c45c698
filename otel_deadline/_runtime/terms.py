"""The terms of a run or a handoff, checked when they are stated and fixed in time when the work begins."""

from datetime import datetime
from typing import Any, NamedTuple, TypedDict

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
        if expect is not None and not isinstance(expect, str):
            raise TypeError(f"expect must be a label or None, not {type(expect).__name__}")
        if expect == "":
            raise ValueError("expect must not be empty: pass None if there is nothing to check")
        facts: Attributes = {"outcome.expected": (expect and label("expect", expect)) or NOTHING_EXPECTED}
        times: dict[str, int | None] = {}
        value: Any
        for name, value in stated.items():
            if name not in TermArguments.__optional_keys__:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if value is None:
                continue
            if name in ("timeout", "margin", "stall_after"):
                times[name] = duration(name, value)
            elif name == "deadline":
                times[name] = instant(name, value)
            elif name == "ref":
                facts[name] = ref(value)
            elif name in ("estimate", "verify_within"):
                facts[name] = seconds(duration(name, value))
            else:
                facts[name.replace("_", ".")] = label(name, value)
        time = times.get
        task = label("task", task) or "unnamed"
        return cls(task, time("timeout"), time("deadline"), time("margin"), time("stall_after"), facts)

    def start_at(self, now: int, within: UnitContext, handoff: str | None = None) -> tuple[UnitContext, Attributes]:
        """The unit that begins `now` under these terms, inside `within`, and its first receipt's attributes."""
        task, timeout, deadline, margin, stall_after, facts = self
        deadline = earliest(within.deadline, deadline if timeout is None else earliest(deadline, after(now, timeout)))
        if margin is None and deadline is not None:
            margin = within.margin if deadline == within.deadline else _default_margin(now, deadline, within)
        unit = UnitContext(within.operation, within.key, task, handoff, deadline, margin or 0, stall_after)
        return unit, {
            "task": task,
            "deadline": rfc3339(deadline),
            "margin": None if margin is None else margin / SECOND,
            "stall_after": None if stall_after is None else stall_after / SECOND,
            **facts,
        }


def _default_margin(now: int, deadline: int, within: UnitContext) -> int:
    tenth = min(max(deadline - now, 0) // 10, _LARGEST_DEFAULT_MARGIN)
    # A part of the work must not run on into the margin of the whole.
    return tenth if within.deadline is None else max(tenth, within.margin - (within.deadline - deadline))
