"""The parts of a tool call that are compared: the fields that the user's `Tool` chooses, or else all but the noise."""

from collections.abc import Mapping
from typing import Any

from otel_deadline._runtime.options import Fields, Tool
from otel_deadline.contract.digest import fields_of
from otel_deadline.loops.results import as_data, without_fresh_ids, without_noise


def arguments_of(tool: Tool, name: str, arguments: object) -> object:
    arguments = as_data(arguments)
    return without_fresh_ids(name, arguments) if tool.arguments is None else _chosen(tool.arguments, arguments)


def result_of(tool: Tool, result: object) -> object:
    return without_noise(result) if tool.result is None else _chosen(tool.result, as_data(result))


def _chosen(chosen: Fields, value: Any) -> object:
    if callable(chosen):
        return chosen(value)
    if not chosen:
        return None
    if type(value) is list:
        return [_chosen(chosen, item) for item in value]
    fields = value if issubclass(type(value), Mapping) else fields_of(value) or {}
    # A value with none of the fields, such as an error's text, is taken whole.
    return {name: fields[name] for name in chosen if name in fields} or value
