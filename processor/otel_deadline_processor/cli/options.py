"""What the commands' options have in common."""

import re
from typing import Any

import typer

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_CENTURY = 100 * 365 * 86_400


def option(name: str, text: str, **settings: Any) -> Any:
    """An option that is also the variable `OTEL_DEADLINE_<NAME>`."""
    return typer.Option(f"--{name}", envvar=f"OTEL_DEADLINE_{name.upper().replace('-', '_')}", help=text, **settings)


def duration(name: str, text: str) -> Any:
    return option(name, text, parser=_seconds, metavar="DURATION")


def _seconds(value: str | float) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", str(value).strip())
    if not match or (seconds := float(match[1]) * _UNITS[match[2]]) > _CENTURY:
        raise typer.BadParameter(f"{value!r} is not a duration such as 30, 90s, 15m, 12h or 7d")
    return float(seconds)
