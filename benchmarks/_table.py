"""The results as Markdown, and their place in docs/performance.md."""

import os
import platform
import re
import sqlite3
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import Row

PAGE = Path(__file__).parents[1] / "docs/performance.md"
HEADER = ("| Module | Path | Ours | Beside | Theirs | Ours ÷ theirs |", "|---|---|---|---|---|---|")

_PUBLISHED = {
    "time_to_alarm": "to the notification",
    "stamp": "BaggageSpanProcessor|the bare SDK",
    "adapters": "Pydantic AI|OpenAI Agents",
    "celery_task": "",
    "sender": "runs of 20 tool calls",
    "whole_run": "",
    "ingest": "interleaved",
    "read_spans": "a CPU second",
    "million": "with heartbeats|peak memory",
}
"""The rows that a user would choose by, which the page keeps: for each module, a pattern that they match."""

_MARKED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def hardware() -> str:
    described = Path("/proc/cpuinfo")
    model = described.exists() and re.search(r"model name\s*: (.+)", described.read_text())
    return (
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()} with"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB: {platform.system()}, Python {platform.python_version()},"
        f" SQLite {sqlite3.sqlite_version}, OpenTelemetry SDK {version('opentelemetry-sdk')}."
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cells(module: str, *cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{module}`", *cells)) + " |"


def line(module: str, row: Row) -> str:
    theirs = "" if row.theirs is None else f"{_figure(row.theirs)} {row.unit}"
    ratio = _figure(row.ours / row.theirs) if row.theirs else ""
    return _cells(module, row.path, f"{_figure(row.ours)} {row.unit}", row.peer, theirs, ratio)


def remark(module: str, text: str) -> str:
    return _cells(module, text, "", "", "", "")


def _written(page: str) -> list[str]:
    [block] = _MARKED.findall(page)
    return block.splitlines()


def is_from(machine: str) -> bool:
    """Whether the page has no figures from any other."""
    return _written(PAGE.read_text(encoding="utf-8"))[:1] in ([], [machine])


def write(machine: str, module: str, lines: Sequence[str]) -> None:
    """Replace one module's published rows. Those of another machine are dropped."""
    page = PAGE.read_text(encoding="utf-8")
    old = _written(page) if is_from(machine) else []
    block = [machine, "", *HEADER]
    for name, pattern in _PUBLISHED.items():
        rows = lines if name == module else old
        block += [row for row in rows if row.startswith(f"| `{name}` |") and re.search(pattern, row)]
    PAGE.write_text(_MARKED.sub(lambda _: "\n".join([*block, "", ""]), page), encoding="utf-8")
