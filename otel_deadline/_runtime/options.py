"""What a user can tell an adapter, in code or in the environment."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict, Unpack

from otel_deadline._guard import warn_once
from otel_deadline._runtime import values
from otel_deadline._runtime.terms import CheckedTerms, TermArguments
from otel_deadline._runtime.values import Duration
from otel_deadline.contract.ticket import Ticket

Fields = Collection[str] | Callable[[Any], object] | None


@dataclass(frozen=True, kw_only=True)
class Tool:
    """How to read the calls of one tool, or of one node of a graph."""

    arguments: Fields = None
    """What tells one call from another: field names, or a function of the arguments. By default all of them."""
    result: Fields = None
    """The same for the result. By default all but its IDs and timings."""
    polling: bool | Duration = False
    """A repeated answer counts as waiting, and not as a loop: for this long or, if True, until the deadline."""
    needs: Duration | None = None
    """An enforced run refuses the call if less time is available."""
    timeout: Duration | None = None
    """How long a call may take. Within that it is not stalled, and past it it is. Nothing is interrupted."""

    def __post_init__(self) -> None:
        for name in ("arguments", "result"):
            chosen = getattr(self, name)
            if isinstance(chosen, str) or not (chosen is None or callable(chosen) or isinstance(chosen, Collection)):
                raise TypeError(f"{name} must be a list of field names or a function, not {type(chosen).__name__}")
        if not isinstance(self.polling, bool):
            values.duration("polling", self.polling)
        values.duration("needs", self.needs)
        values.duration("timeout", self.timeout)


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A decision that an agent has stopped for. None of it but `name` leaves the process."""

    agent: str
    """The name of the agent that stopped."""
    name: str
    """The tool, or the graph's node."""
    id: str
    """The framework's ID for the tool call or the interrupt."""
    request: Any = field(repr=False)
    """The framework's own object for it."""
    ticket: Ticket = field(repr=False)
    """Store it with the framework's state, and go on inside `od.resume(ticket)`."""


@dataclass(frozen=True, kw_only=True)
class Route:
    """Who decides an approval, and by when."""

    owner: str
    """A label for the person or team that must decide."""
    until: datetime | Duration
    """When the decision is due: an instant, or a time from now."""
    resume_ref: object = None
    """Where the paused work is kept; only a digest is sent. By default the approval's ID."""

    def __post_init__(self) -> None:
        values.label("owner", self.owner)
        values.due("until", self.until, 0)


class OptionArguments(TypedDict, total=False):
    """The keyword arguments of `instrument`."""

    ref: values.RefOption
    timeout: Duration | None
    margin: Duration | None
    estimate: Duration | None
    stall_after: Duration | None
    enforce: bool | None
    stop_loops: bool | None
    model_needs: Duration | None
    tools: Mapping[str, Tool]
    route: Callable[[Approval], Route | None] | None


class Options:
    """An adapter's options, checked once and shared by all of its agent calls.

    Args:
        timeout, margin, estimate, stall_after: As for `otel_deadline.run`. They apply to a run that the adapter opens.
            `timeout` is by default `OTEL_DEADLINE_TIMEOUT`.
        ref: Your own ID for such a run: a value, or a function that takes the call's arguments by name. By default
            the conversation's ID, if the framework's spans export one.
        enforce: True to hold such a run to its budget. By default `OTEL_DEADLINE_ENFORCE`, or else False.
        stop_loops: True to refuse the next call of a looping run, enforced or not. It then stops as `cancelled`,
            with the condition `loop`. By default `OTEL_DEADLINE_STOP_LOOPS`, or else False.
        model_needs: An enforced run refuses a model call if less time than this is available.
        tools: How to read each tool's calls, by its name.
        route: Takes an `Approval`, and returns its `Route` or None.

    Raises:
        TypeError, ValueError: An option is unknown, of the wrong type, or out of range.
    """

    def __init__(self, **given: Unpack[OptionArguments]) -> None:
        self.enforce = _switch(given.pop("enforce", None), "OTEL_DEADLINE_ENFORCE", "Runs are only observed.")
        self.stop_loops = _switch(given.pop("stop_loops", None), "OTEL_DEADLINE_STOP_LOOPS", "Loops are not stopped.")
        self.model_needs = given.pop("model_needs", None)
        values.duration("model_needs", self.model_needs)
        self.tools = dict(given.pop("tools", {}))
        for name, tool in self.tools.items():
            if not isinstance(tool, Tool):
                raise TypeError(f"tools[{name!r}] must be a Tool, not {type(tool).__name__}")
        self.route = given.pop("route", None)
        if self.route is not None and (not callable(self.route) or inspect.iscoroutinefunction(self.route)):
            raise TypeError("route must be a plain function, and not async")
        self.ref = given.pop("ref", None)
        if not callable(self.ref):
            values.ref(self.ref)
        if "timeout" not in given:
            given["timeout"] = _timeout_from_environment()
        self.terms: TermArguments = given  # type: ignore[assignment]
        """The terms of a run that the adapter opens."""
        CheckedTerms.check("agent", None, self.terms)


def _timeout_from_environment() -> float | None:
    text = os.environ.get("OTEL_DEADLINE_TIMEOUT", "").strip()
    try:
        if not text:
            return None
        if (seconds := float(text)) > 0:
            return seconds
    except ValueError:
        pass
    warn_once(f"OTEL_DEADLINE_TIMEOUT must be a positive number of seconds, and is {text!r}. Runs get no deadline.")
    return None


def reads_spans(given: bool | None) -> bool:
    return _switch(given, "OTEL_DEADLINE_READ_SPANS", "Spans are read.", default=True)


def _switch(given: bool | None, variable: str, otherwise: str, *, default: bool = False) -> bool:
    """An option that is `given` in code, or else in `variable`. `otherwise` says what a wrong value leads to."""
    if given is not None:
        return given
    text = os.environ.get(variable, "").strip().lower()
    if text not in ("", "true", "false"):
        warn_once(f"{variable} must be true or false, and is {text!r}. {otherwise}")
    return text != "false" if default else text == "true"
