"""Tells a tool's name that a programmer chose, which may leave the process, from one that a model may have made up.

A framework may open a span for any name that a model sends and end it without an error, so that does not show that the
tool exists. One of these does:

- The span is from a library that is known to mark the tools that exist.
- It has the tool's description or the schema of its parameters.
- The agent's span or its latest request lists the tool.
- The application's module that opened the span has a function of that name.
"""

from collections.abc import Iterable, Mapping

from otel_deadline.spans import SCOPE_PREFIXES, SpanView, keys, members_of
from otel_deadline.spans.names import is_registered_tool, label

_DECLARATIONS = (keys.TOOL_DESCRIPTION, "tool.description", "tool.parameters")


def is_declared(span: SpanView) -> bool:
    """Whether a tool's own span shows that the tool exists, however that span has ended."""
    if span.scope.startswith(SCOPE_PREFIXES):
        return is_registered_tool(span._replace(ended=False) if span.ended else span)
    return bool(span.text(*_DECLARATIONS))


def is_known(name: str, offers: Iterable[SpanView | None], module: Mapping[str, object]) -> bool:
    """Whether a tool of this name is listed in one of the spans that `offers` has, or is defined in `module`."""
    return callable(module.get(name)) or any(offer and label(name) in members_of(offer) for offer in offers)
