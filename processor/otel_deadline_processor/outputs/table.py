"""Units as a table for the terminal. It is plain text, so that nothing in a label can be taken for markup."""

import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells, set_cell_size

from otel_deadline_processor.outputs.wording import RANK, deployment, needs_person, printable

_ID_WIDTH = 32
_VERDICT_WIDTH = 28
"""All but a few verdicts fit, with their reason. Those few take room from the task in their own row."""
_INDENT = "    "


def line_width() -> int:
    """The terminal's width. In a pipe, lines are left unwrapped so that `grep` finds them."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000


def verdict_of(unit: Mapping[str, Any]) -> str:
    return printable(f"{unit['verdict']}/{unit['reason']}")


def table(units: Sequence[Mapping[str, Any]], width: int | None = None, *, beside: Sequence[str] = ()) -> str:
    """Lay out what `views.describe` gives, in the order given, and close with a count and next action by verdict.

    IDs are always whole. Findings, `remarks` and a task too long for its column go on lines beneath their unit.
    `beside` is one more column, before the verdict: its heading, then a cell for each unit.
    """
    width = width or shutil.get_terminal_size().columns
    return "\n".join((*_rows(units, width, beside), "", *_summary(units, width)))


def _rows(units: Sequence[Mapping[str, Any]], width: int, beside: Sequence[str]) -> Iterator[str]:
    beside_width = max(map(len, beside), default=-2) + 2
    heading, *extras = [cell.ljust(beside_width) for cell in beside] or [""] * (len(units) + 1)
    tasks = [printable(unit["task"] or "-") for unit in units]
    shared = width - _ID_WIDTH - 4 - beside_width
    task_width = max(min(max(map(cell_len, tasks), default=0), shared - _VERDICT_WIDTH), len("TASK"))
    yield f"{'OPERATION':{_ID_WIDTH}}  {'TASK':{task_width}}  {heading}VERDICT"
    operation = None
    for unit, task, extra in zip(units, tasks, extras, strict=True):
        previous, operation = operation, printable(unit["operation_id"])
        name = operation
        if unit["handoff_id"]:
            if operation != previous:
                yield operation
            name = f"  handoff {printable(unit['handoff_id'])}"
        verdict = verdict_of(unit)
        column = max(min(task_width, shared - len(verdict)), len("TASK"))
        fits = cell_len(task) <= column
        cell = set_cell_size(task, column) if fits else set_cell_size(task, column - 2) + ".."
        yield f"{name:{_ID_WIDTH}}  {cell}  {extra}{verdict}"
        if not fits:
            yield from (_INDENT + part for part in chop_cells(f"task: {task}", max(width - len(_INDENT), 8)))
        if whose := _whose(unit):
            yield from wrapped(printable(whose), width, _INDENT, _INDENT)
        if unit["findings"]:
            yield from wrapped(printable("findings: " + ", ".join(unit["findings"])), width, _INDENT, _INDENT)
        for remark in unit.get("remarks", ()):
            yield from wrapped(remark, width, _INDENT, _INDENT)


def _whose(unit: Mapping[str, Any]) -> str:
    parts = {"ref": unit.get("ref"), "on": deployment(unit), "resolved": unit.get("resolved_at")}
    return "; ".join(f"{name}: {value}" for name, value in parts.items() if value)


def _summary(units: Sequence[Mapping[str, Any]], width: int) -> Iterator[str]:
    counts = Counter(
        (unit["verdict"], "resolved" if unit.get("resolved_at") else unit["next_action"], needs_person(unit))
        for unit in units
    )
    digits = len(str(max(counts.values(), default=0)))
    for verdict, action, urgent in sorted(counts, key=lambda key: (not key[2], RANK.get(key[0], -1))):
        text = printable(f"{verdict}: {action}" if action else verdict)
        yield from wrapped(text, width, f"{counts[verdict, action, urgent]:{digits}} ", " " * (digits + 3))


def wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    if len(first) + len(text) <= width:
        return [first + text]
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False)
