"""What the commands' options have in common."""

from typing import Any

import typer

from otel_deadline_processor.durations import read_duration


def option(name: str, text: str, **settings: Any) -> Any:
    """An option that is also the variable `OTEL_DEADLINE_<NAME>`."""
    return typer.Option(f"--{name}", envvar=f"OTEL_DEADLINE_{name.upper().replace('-', '_')}", help=text, **settings)


def duration(name: str, text: str) -> Any:
    return option(name, text, parser=_seconds, metavar="DURATION")


def _seconds(value: str | float) -> float:
    try:
        return read_duration(value)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
