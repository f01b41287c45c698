"""What the commands' options have in common."""

from typing import Any

import typer

from otel_deadline_processor.durations import read_duration


def option(name: str, text: str, *, variable: str = "", **settings: Any) -> Any:
    """An option that is also the variable `OTEL_DEADLINE_<NAME>`, or `OTEL_DEADLINE_<variable>` if that is given."""
    variable = variable or name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=f"OTEL_DEADLINE_{variable}", help=text, **settings)


def duration(name: str, text: str) -> Any:
    return option(name, text, parser=_seconds, metavar="DURATION")


def _seconds(value: str | float) -> float:
    try:
        return read_duration(value)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
