"""Reads the messages in a graph's states and updates."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

_DEEPEST = 4
_RESULTS = (ToolMessage, Command)


def fields(state: object) -> Mapping[str, object]:
    """A state is a dictionary, a dataclass, a Pydantic model or, in the functional API, any value."""
    return state if isinstance(state, dict) else getattr(state, "__dict__", None) or {"": state}


def last_message(state: object) -> object:
    messages = state if isinstance(state, list) else fields(state).get("messages")
    return messages[-1] if isinstance(messages, list) and messages else None


def last_turn(update: object, depth: int = _DEEPEST) -> list[Any]:
    """The tool messages at the end of an update, after the message before them. A node may return the history too."""
    if isinstance(update, Command):
        update = update.update
    if isinstance(update, dict):
        parts = list(update.values())
    elif isinstance(update, list):
        start = len(update) - 1
        while start > 0 and isinstance(update[start], _RESULTS):
            start -= 1
        parts = update[start:]
    else:
        return [update] if BaseMessage in type(update).__mro__ else []  # Pydantic makes `isinstance` slow.
    return [message for part in parts for message in last_turn(part, depth - 1)] if depth else []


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


def question(prompt: str | list[BaseMessage]) -> object:
    """What tells one prompt from another: its first message and its last two. The history in between only grows."""
    return prompt if isinstance(prompt, str) else [message.content for message in (*prompt[:1], *prompt[-2:])]
