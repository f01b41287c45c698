"""What LangGraph's messages and updates say of progress."""

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

_DEEPEST = 4


def about_tools(update: object, results_seen: bool, depth: int = _DEEPEST) -> bool:
    """Whether a node's update asks for tools or holds their results. The tool calls are then its only progress."""
    if isinstance(update, BaseMessage):
        return bool(getattr(update, "tool_calls", None)) or (results_seen and isinstance(update, ToolMessage))
    if isinstance(update, Command):
        update = update.update
    parts = update.values() if isinstance(update, dict) else update[-1:] if isinstance(update, list) else ()
    return depth > 0 and any(about_tools(part, results_seen, depth - 1) for part in parts)


def content(value: object, depth: int = _DEEPEST) -> object:
    """A result or an update without its messages' IDs, and without the history that a node may return as well."""
    if isinstance(value, BaseMessage):
        return value.content
    if isinstance(value, Command):
        return content(value.update, depth), value.goto if isinstance(value.goto, str) else None
    if depth and isinstance(value, dict):
        return {key: content(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list) and value and isinstance(value[-1], BaseMessage | Command):
        start = len(value) - 1
        while start and isinstance(value[start - 1], ToolMessage | Command) and not isinstance(value[-1], AIMessage):
            start -= 1
        return [content(item, depth - 1) for item in value[start:]]
    return value
