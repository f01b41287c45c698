"""Every command and option, from the command line's own definitions."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import typer

from otel_deadline_processor import doctor
from otel_deadline_processor.cli import app


def _commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


_COMMANDS = dict(_commands(typer.main.get_command(app)))


def _code(value: object) -> str:
    return f"`{value}`" if value else ""


def _duration(seconds: float) -> str:
    unit, length = next(pair for pair in (("d", 86_400), ("m", 60), ("s", 1)) if seconds % pair[1] == 0)
    return f"{seconds / length:g}{unit}"


def _is_option(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def _name(parameter: Any) -> str:
    return str(parameter.opts[0] if _is_option(parameter) else parameter.metavar or parameter.name.upper())


def _row(parameter: Any) -> tuple[str, ...]:
    default = _duration(parameter.default) if parameter.metavar == "DURATION" else parameter.default
    return _code(_name(parameter)), _code(parameter.envvar), _code(default), parameter.help.rstrip(".")


def commands() -> Iterator[tuple[str, ...]]:
    yield "Command", "Does"
    for name, command in _COMMANDS.items():
        arguments = [_name(parameter) for parameter in command.params if not _is_option(parameter)]
        yield _code(" ".join([name, *arguments])), command.help.splitlines()[0].rstrip(".")


def serve() -> Iterator[tuple[str, ...]]:
    yield "Option", "Variable", "Default", "Meaning"
    yield from map(_row, _COMMANDS["serve"].params)


def others() -> Iterator[tuple[str, ...]]:
    """An option that several commands share is listed once."""
    yield "Command", "Option", "Variable", "Default", "Meaning"
    users = defaultdict(list)
    for name, command in _COMMANDS.items():
        for parameter in command.params if name != "serve" else ():
            users[_row(parameter)].append(_code(name))
    for row, names in sorted(users.items(), key=lambda item: len(item[1]) == 1):
        yield ", ".join(names), *row
    for option in doctor.add_options(argparse.ArgumentParser()):  # Its help gives its variable and its default.
        yield "`doctor`", _code(option.option_strings[0]), "", "", str(option.help).rstrip(".")
