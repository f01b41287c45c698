"""The policy file.

The vocabulary is imported inside functions: it loads the whole SDK, and `--help` imports this module and must be quick.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, NamedTuple, Self

from otel_deadline_processor.durations import read_duration
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.toml import read_toml

TermValues = dict[str, Any]
"""Terms by name, as in a receipt's facts, except that a `timeout` takes the place of the deadline."""


def _nanoseconds(value: object) -> int:
    from otel_deadline.contract.vocabulary import SECOND

    return round(read_duration(value) * SECOND)


def _window(value: object) -> int:
    if nanoseconds := _nanoseconds(value):
        return nanoseconds
    raise ValueError("must be above 0, or every unit would be accused at once")


def _label(value: object) -> str:
    from otel_deadline.contract.vocabulary import LABEL_LIMIT

    if isinstance(value, str) and 0 < len(value) <= LABEL_LIMIT:
        return value
    raise ValueError(f"must be text in quotes, of 1 to {LABEL_LIMIT} characters")


def _tool_timeouts(value: object, place: str) -> dict[str, int]:
    table, timeouts = _table(value, place), {}
    if len(table) > MOST_TOOLS:
        raise ValueError(f"{place}: names {len(table):,} tools; the limit is {MOST_TOOLS}")
    for tool, given in table.items():
        its_place = f"{place}.{_key(tool)}"
        if isinstance(given, dict):
            raise ValueError(f"{its_place}: must be a duration; put a tool's name in quotes if it has a dot")
        timeouts[_at(its_place, _label, tool)] = _at(its_place, _window, given)
    return timeouts


class Setting(NamedTuple):
    term: str
    read: Callable[[object], object]


SETTINGS: Final = {
    "timeout": Setting("timeout", _window),
    "estimate": Setting("estimate", _nanoseconds),
    "margin": Setting("margin", _nanoseconds),
    "stall_after": Setting("stall_after", _window),
    "accept_within": Setting("accept_within", _window),
    "verify_within": Setting("verify_within", _window),
    "expect": Setting("outcome.expected", _label),
}
"""Named as the SDK names its arguments."""

MOST_TOOLS: Final = 200
"""In one table of timeouts. Every unit keeps a copy of those that apply to it."""

_SECTIONS: Final = ("version", "learn", "defaults", "tasks")


@dataclass(frozen=True)
class PolicyFile:
    version: str | None = None
    learn: bool = True
    defaults: TermValues = field(default_factory=dict)
    tasks: Mapping[str, TermValues] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file at `path`. Raises `SetupError`, naming the place of any fault."""
        try:
            return cls.read(read_toml(path))
        except ValueError as error:
            raise SetupError(f"{path}: {error}") from None

    @classmethod
    def read(cls, document: Mapping[str, Any]) -> Self:
        """Read a parsed TOML `document`. Raises `ValueError`, whose message begins with the place of the fault."""
        for name in document:
            if name not in _SECTIONS:
                raise ValueError(f"{_key(name)}: unknown; the top level takes {', '.join(_SECTIONS)}")
        version, learn = document.get("version"), document.get("learn", True)
        if version is None:
            raise ValueError('version: missing; begin the file with a line such as version = "1"')
        if not isinstance(learn, bool):
            raise ValueError("learn: must be true or false")
        tasks = _table(document.get("tasks", {}), "tasks")
        return cls(
            _at("version", _label, version if isinstance(version, dict | list | bool) else str(version)),
            learn,
            _terms(document.get("defaults", {}), "defaults"),
            {_at(f"tasks.{_key(task)}", _label, task): _terms(tasks[task], f"tasks.{_key(task)}") for task in tasks},
        )


def write_task(task: str, terms: TermValues) -> str:
    """The TOML table that gives `task` these `terms`, which must all be durations."""
    from otel_deadline.contract.vocabulary import SECOND

    return f"[tasks.{_key(task)}]\n" + "".join(f"{name} = {value / SECOND:.10g}\n" for name, value in terms.items())


def _terms(value: object, place: str) -> TermValues:
    from otel_deadline.judge import TOOL_TIMEOUTS

    terms: TermValues = {}
    for name, given in _table(value, place).items():
        if name == TOOL_TIMEOUTS:
            if timeouts := _tool_timeouts(given, f"{place}.{name}"):
                terms[name] = timeouts
        elif name in SETTINGS:
            terms[SETTINGS[name].term] = _at(f"{place}.{name}", SETTINGS[name].read, given)
        else:
            hint = "; put a task's name in quotes if it has a dot" if isinstance(given, dict) else ""
            raise ValueError(
                f"{place}.{_key(name)}: unknown; the terms are {', '.join(SETTINGS)}, {TOOL_TIMEOUTS}{hint}"
            )
    return terms


def _table(value: object, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place}: must be a table, headed [{place}]")
    return value


def _at(place: str, read: Callable[[object], Any], value: object) -> Any:
    try:
        return read(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _key(name: str) -> str:
    """`name` as a TOML key, with control characters escaped so that it is safe to print."""
    if re.fullmatch("[A-Za-z0-9_-]+", name):
        return name
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(name, ensure_ascii=False))
