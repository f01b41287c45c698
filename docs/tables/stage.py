"""The stage's options and limits."""

from collections.abc import Iterator
from typing import Any

import typer

from otel_deadline_processor import limits as stage_limits
from otel_deadline_processor.cli import app
from otel_deadline_processor.store.schema import TABLES


def _duration(seconds: float) -> str:
    unit, length = next(pair for pair in (("d", 86_400), ("m", 60), ("s", 1)) if seconds % pair[1] == 0)
    return f"{seconds / length:g}{unit}"


def options() -> Iterator[tuple[str, ...]]:
    yield "Option", "Variable", "Default", "Meaning"
    commands: Any = typer.main.get_command(app)
    for option in commands.commands["serve"].params:
        default = _duration(option.default) if option.metavar == "DURATION" else option.default
        yield f"`{option.opts[0]}`", f"`{option.envvar}`", f"`{default}`" if default else "", option.help.rstrip(".")


def limits() -> Iterator[tuple[str, ...]]:
    yield "What", "Limit", "Past it"
    yield from stage_limits.DOCUMENTED


def schema() -> Iterator[tuple[str, ...]]:
    yield "Table", "Holds"
    yield from ((f"`{table.name}`", table.holds) for table in TABLES)
