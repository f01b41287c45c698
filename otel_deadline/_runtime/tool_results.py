"""Reduces a tool call to the part that repeats in a loop, and differs in honest work.

JSON text is parsed, so that spacing and key order do not count. If the user's `Tool` chooses fields, only those are
kept. Otherwise a result loses the fields that describe the call and not its answer, such as request IDs and timings.
"""

import dataclasses
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from otel_deadline._runtime.options import Fields, Tool

_ABOUT_THE_CALL = re.compile(
    r"(toolcall|tooluse|call|request|correlation|trace|span)id|pid|timestamp"
    r"|(duration|elapsed(time)?|latency|took|(execution|response)time)(n?s|ms|secs?|seconds)?"
)
_DEEPEST = 3
_NOTHING = object()


def normalize(name: str, tool: Tool, arguments: object, result: object) -> object:
    result = _data(result)
    if tool.result is not None:
        result = _chosen(tool.result, result)
    elif (kept := _without_noise(result, _DEEPEST)) is not _NOTHING:  # Else the time or the ID is what was asked for.
        result = kept
    arguments = _data(arguments)  # A model spaces and orders its JSON as it likes.
    return name, arguments if tool.arguments is None else _chosen(tool.arguments, arguments), result


def _data(value: object) -> Any:
    """Frameworks pass arguments and results on as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if value is None or isinstance(value, str | int | float | list):
        return None
    if isinstance(value, Mapping):
        return value
    if hasattr(type(value), "__pydantic_fields__") and not dataclasses.is_dataclass(value):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare}
    return None


def _chosen(chosen: Fields, value: object) -> object:
    if callable(chosen):
        return chosen(value)
    if not chosen:
        return None
    if isinstance(value, list):
        return [_chosen(chosen, item) for item in value]
    fields = _fields(value) or {}
    # A value with none of the fields, such as an error's text, is taken whole.
    return {name: fields[name] for name in chosen if name in fields} or value


def _without_noise(value: object, depth: int) -> object:
    """Lists are left as they are: the timestamp of a row is data."""
    if not (depth and (fields := _fields(value))):
        return value
    kept = ((name, _without_noise(item, depth - 1)) for name, item in fields.items() if not _is_noise(name))
    return {name: item for name, item in kept if item is not _NOTHING} or _NOTHING


@lru_cache(maxsize=1024)
def _is_noise(name: object) -> bool:
    return isinstance(name, str) and bool(_ABOUT_THE_CALL.fullmatch(name.lower().replace("_", "").replace("-", "")))
