"""The Python API, from the public modules' signatures and docstrings.

Each name gets its signature, the first paragraph of its docstring, its arguments and what it raises. An argument or an
inherited member that was already described is left out, and so is an argument that only refers to another call's.

Griffe reads the source without importing it, so an adapter is listed even if its framework is not installed.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import griffe

_SECTION = re.compile(r"^(Args|Raises|Attributes):\n((?:    .*\n?)+)", re.MULTILINE)
_WRONG_ARGUMENT = {"TypeError", "ValueError"}
"""The page says once that these are raised."""


@cache
def _package() -> Any:
    return griffe.load("otel_deadline", search_paths=[Path(__file__).parents[2]], allow_inspection=False)


def core() -> str:
    first = ("od.run", "od.Run")
    return _reference(dict(sorted(_exports("").items(), key=lambda item: item[0] not in first)))


def checks_and_testing() -> str:
    return _reference(_exports("checks", "testing"))


def children() -> str:
    return _reference(_exports(*_with_submodules("children")))


def adapters() -> str:
    """The instrumentors all take the same options, so they are only named."""
    names = _exports("instrumentation", *_with_submodules("adapters"))
    instrumentors = [f"`{path}`" for path in names if path.endswith("Instrumentor")]
    others = {path: item for path, item in names.items() if not path.endswith("Instrumentor")}
    options = "\n".join(_details(_package()["integration.Options"], set()))
    return (
        f"\n{instrumentors[0]} installs every adapter. To install only one, use {', '.join(instrumentors[1:])}.\n\n"
        "Each has `instrument(tracer_provider=None, **options)` and `uninstrument()`. "
        f"All but Celery's take these options:\n\n{options}\n{_reference(others)}"
    )


def integration() -> str:
    """One list item for each name that `otel_deadline.adapters` does not list."""
    lines = []
    for item in _exports("integration").values():
        if item.name not in _package()["adapters"].exports:
            lines.append(f"- {_call(item.name, item)}: {_summary(item)}\n")
            if members := _members(item):
                lines.append(f"  Members: {', '.join(f'`{member.name}`' for member in members)}.\n")
    return "".join(lines)


def _with_submodules(package: str) -> list[str]:
    members = _package()[package].members.items()
    names = [name for name, member in members if not member.is_alias and member.is_module and name[0] != "_"]
    return [package, *(f"{package}.{name}" for name in sorted(names))]


def _exports(*paths: str) -> dict[str, Any]:
    found = {}
    for path in paths:
        module = _package()[path] if path else _package()
        for name in sorted(module.exports, key=lambda name: (name[0].isupper(), name)):
            found[f"{path or 'od'}.{name}"] = module[name]
    return found


def _reference(names: dict[str, Any]) -> str:
    said: set[str] = set()
    parts: list[str] = []
    for path, item in names.items():
        members = [member for member in _members(item) if member.canonical_path not in said]
        said.update(member.canonical_path for member in members)
        attributes = [f"- `.{member.name}`: {_summary(member)}" for member in members if member.is_attribute]
        call = _call(item.name, item)
        parts += [f"### `{path}`", call if "(" in call else "", _summary(item)]
        parts.append("\n".join([*_details(item, said), *attributes]))
        for method in (member for member in members if member.is_function):
            heading = _signature(f"{item.name}.{method.name}", method)
            parts += [f"**{heading}**: {_summary(method)}", "\n".join(_details(method, said))]
    return "\n" + "\n\n".join(filter(None, parts)) + "\n\n"


def _members(item: Any) -> list[Any]:
    """A member with no docstring is plumbing, or comes from OpenTelemetry's base class."""
    members = item.all_members.values() if item.is_class else ()
    return [member for member in members if member.docstring and not member.name.startswith("_")]


def _call(name: str, item: Any) -> str:
    """How the reader writes it. A class whose docstring names no arguments is made by the SDK."""
    if item.is_function:
        return _signature(name, item)
    constructor = item.all_members.get("__init__") if item.is_class else None
    if constructor and ("dataclass" in item.labels or "Args:" in _docstring(item)):
        return _signature(name, constructor)
    if item.is_class and "NamedTuple" in map(str, item.bases):
        fields = (field for field in _members(item) if "property" not in field.labels)
        return f"`{name}({', '.join(f'{f.name}={f.value}' if f.value else f.name for f in fields)})`"
    return f"`{name}`"


def _signature(name: str, function: Any) -> str:
    """Names and defaults. The annotations are left to the reader's editor, since they use private aliases."""
    parts: list[str] = []
    for parameter in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.name not in ("self", "cls"):
            has_default = parameter.default is not None and not stars
            parts.append(f"{stars}{parameter.name}" + (f"={parameter.default}" if has_default else ""))
    return f"`{'async ' if 'async' in function.labels else ''}{name}({', '.join(parts)})`"


def _docstring(item: Any) -> str:
    if not item.docstring:
        raise ValueError(f"{item.path} is public, and needs a docstring")
    return str(item.docstring.value)


def _summary(item: Any) -> str:
    return " ".join(_docstring(item).partition("\n\n")[0].split())


def _details(item: Any, said: set[str]) -> Iterator[str]:
    """A list item for each entry of `Args:` and `Raises:`. It adds to `said`, what is described so far."""
    for title, body in _SECTION.findall(_docstring(item)):
        for entry in re.split(r"\n(?=    \S)", body):
            names, _, text = " ".join(entry.split()).partition(": ")
            line = f"`{names.replace(', ', '`, `')}`: {text}"
            if title == "Raises":
                if not set(names.split(", ")) <= _WRONG_ARGUMENT:
                    yield f"- Raises {line}"
            elif line not in said and not re.fullmatch(r"As for `[\w.]+`\.", text):
                said.add(line)
                yield f"- {line}"
