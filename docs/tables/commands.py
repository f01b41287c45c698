"""Every command and option, from the command line's own definitions."""

import argparse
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


def _item(parameter: Any) -> str:
    names = " or ".join(map(_code, filter(None, (_name(parameter), parameter.envvar))))
    default = _duration(parameter.default) if parameter.metavar == "DURATION" else parameter.default
    return f"- {names}: {parameter.help.rstrip('.')}.{f' Default: {_code(default)}.' if default else ''}\n"


def commands() -> str:
    """The page's introduction has `ID` and `--url`, which several commands share."""
    sections = []
    for name, command in _COMMANDS.items():
        items = [_item(parameter) for parameter in command.params if _name(parameter) not in ("ID", "--url")]
        if name == "doctor":
            options = doctor.add_options(argparse.ArgumentParser())
            items = [f"- `{option.option_strings[0]}`: {str(option.help).rstrip('.')}.\n" for option in options]
        arguments = [_name(parameter) for parameter in command.params if not _is_option(parameter)]
        heading = _code(" ".join([name, *arguments]))
        sections.append(f"\n## {heading}\n\n{command.help.splitlines()[0]}\n\n{''.join(items)}".rstrip() + "\n")
    return "".join(sections) + "\n"
