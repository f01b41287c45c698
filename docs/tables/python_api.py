"""docs/python-api.md, from the public modules' signatures and docstrings.

Griffe reads the source without importing it, so an adapter is listed even if its framework is not installed.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import griffe

_SECTION = re.compile(r"^(Args|Raises|Returns|Yields|Attributes):\n((?:    .*\n?)+)", re.MULTILINE)


@cache
def _package() -> Any:
    return griffe.load("otel_deadline", search_paths=[Path(__file__).parents[2]], allow_inspection=False)


def core() -> str:
    return _modules("")


def checks_and_testing() -> str:
    return _modules("checks", "testing")


def children() -> str:
    return _modules(*_with_submodules("children"))


def adapters() -> str:
    return _modules("instrumentation", *_with_submodules("adapters"))


def integration() -> str:
    """Without what `otel_deadline.adapters` has already listed."""
    return _modules("integration", without=_package()["adapters"].exports)


def _with_submodules(package: str) -> list[str]:
    members = _package()[package].members.items()
    names = [name for name, member in members if not member.is_alias and member.is_module and name[0] != "_"]
    return [package, *(f"{package}.{name}" for name in sorted(names))]


def _modules(*paths: str, without: tuple[str, ...] = ()) -> str:
    parts: list[str] = []
    for path in paths:
        module = _package()[path] if path else _package()
        for name in sorted(module.exports, key=lambda name: (name[0].isupper(), name)):
            if name not in without:
                parts += [f"### `{path or 'od'}.{name}`", *_describe(module[name])]
    return "\n" + "\n\n".join(parts) + "\n\n"


def _describe(item: Any) -> Iterator[str]:
    if item.is_function:
        yield _signature(item.name, item)
    if not item.is_class:
        yield _prose(item)
        return
    members = {name: member for name, member in item.all_members.items() if not name.startswith("_")}
    constructor = item.all_members.get("__init__")
    # A class whose docstring names no arguments is made by the SDK, and never by the reader.
    if constructor and ("dataclass" in item.labels or (item.docstring and "Args:" in item.docstring.value)):
        yield _signature(item.name, constructor)
    elif "NamedTuple" in map(str, item.bases):
        fields = (field for field in members.values() if "property" not in field.labels)
        yield f"`{item.name}({', '.join(f'{f.name}={f.value}' if f.value else f.name for f in fields)})`"
    yield _prose(item)
    # A member with no docstring is plumbing, or comes from OpenTelemetry's base class. Each instrumentor inherits the
    # same `instrument`, which is listed once.
    listed = [member for member in members.values() if member.docstring]
    listed = [member for member in listed if not (member.inherited and item.name.endswith("Instrumentor"))]
    if attributes := [member for member in listed if member.is_attribute]:
        yield "\n".join(f"- `.{member.name}`: {' '.join(member.docstring.value.split())}" for member in attributes)
    for method in (member for member in listed if member.is_function):
        yield from (f"#### `{item.name}.{method.name}`", _signature(method.name, method), _prose(method))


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


def _prose(item: Any) -> str:
    if not item.docstring:
        raise ValueError(f"{item.path} is public, and needs a docstring")
    text = _SECTION.sub(_as_list, item.docstring.value).strip()
    return re.sub(r"^(- .*\n)\n(?=- )", r"\1", text, flags=re.MULTILINE)  # One list, and not one for each section.


def _as_list(section: re.Match[str]) -> str:
    """A section such as `Args:`, whose entries are `name: text`, as a Markdown list."""
    title, body = section.groups()
    if title in ("Returns", "Yields"):
        return f"{title}: {' '.join(body.split())}\n"
    entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=    \S)", body))
    lead = "Raises " if title == "Raises" else ""
    return "".join(f"- {lead}`{names.replace(', ', '`, `')}`: {text}\n" for names, _, text in entries)
