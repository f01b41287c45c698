"""Reduces a tool call to the part that repeats in a loop, and differs in honest work.

JSON text is parsed, so that spacing and key order do not count. A result then loses its noise: the fields that
describe the call and not its answer, and the IDs and times in its text (see `noise`). There are three exceptions, where
an ID or a time is the answer:

- The result is nothing else, as when a tool tells the time.
- It is an item of a list, or a field of one. The ID of a row is data.
- It is in a field that says what was done or how far, such as `order_id`, `cursor` or `up_to`.

The last two do not hold inside an error.

Like a digest, this reads only what an object has stored, so a lazy or streamed result is never woken or consumed.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from otel_deadline.contract.digest import content_of, fields_of
from otel_deadline.contract.names import words_in
from otel_deadline.loops.noise import is_only_noise, mask

_ABOUT_THE_CALL = re.compile(
    r"(toolcall|tooluse|call|request|correlation|trace|span|process)id|pid|timestamp"
    r"|(total|query|search|processing|execution|response|request|wall|run)?"
    r"((duration|elapsed(time)?|latency|took|timetaken)([mnu]?s|secs?|seconds|millis)?|time([mnu]s|secs?|seconds|millis))"
    r"|(total|query|search|processing|execution|response|request|wall|run)time"
)
_THE_ANSWER = re.compile(
    r"(?!.*(request|call|trace|span|correlation|query|search|response|invocation|execution|session|run|error|log) id$)"
    r"(.* )?(id|uuid|cursor|token|offset|watermark|checkpoint|up to|until|through)|(.* )?(bytes|rows|count|size)( .*)?"
)
"""Matches a field's name as words, with a space between each two."""
_BETWEEN_WORDS = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z])")
_BLOCK_FIELDS = frozenset({"type", "text", "id", "annotations", "meta", "_meta", "extras"})
_ERROR_FIELDS = frozenset({"error", "errors", "isError", "is_error", "exception"})
_OUTCOME_FIELDS = {"ok": (False,), "success": (False,), "status": ("error", "failed")}
_SIGNS_OF_FAILURE = _ERROR_FIELDS | _OUTCOME_FIELDS.keys()
_FRESH_IDS = {
    spelling: first
    for first, last in [("request", "id"), ("trace", "id"), ("correlation", "id"), ("idempotency", "key")]
    for spelling in (
        f"{first}_{last}",
        f"{first}{last.title()}",
        f"{first.title()}{last.title()}",
        f"{first}-{last}",
        f"{first.title()}-{last.title()}",
        f"X-{first.title()}-{last.title()}",
        f"X-{first.title()}-{last.upper()}",
        f"x-{first}-{last}",
    )
} | {"nonce": "nonce"}
"""The arguments that a caller makes up for each try, each with the word for what it identifies."""
_MAY_BE_FRESH = frozenset({*_FRESH_IDS, "headers"})
_DEEPEST = 8
_LONGEST_LIST = 256
_MOST_PARTS = 4096
"""What lies past these three limits is taken as it is, so that a large table costs no more than its digest."""
_NOISE = "\0"


def without_noise(result: object) -> object:
    """A copy of a tool's `result` that is the same whenever the answer is."""
    result = as_data(result)
    kept = _Cleaner().clean(result, _DEEPEST, in_list=False)
    return result if kept is _NOISE else kept


def without_fresh_ids(tool: str, arguments: Any) -> object:
    """A call's `arguments` without a random request ID, a nonce or an idempotency key.

    One stays if it may be what the call is about: it is the only argument, or the tool is named like `get_request`.
    """
    if type(arguments) is not dict or _MAY_BE_FRESH.isdisjoint(arguments):
        return arguments
    kept = {}
    for name, value in arguments.items():
        if name == "headers" and type(value) is dict:
            kept[name] = {header: text for header, text in value.items() if header not in _FRESH_IDS}
        elif (word := _FRESH_IDS.get(name)) is None or not words_in(tool).isdisjoint((word, word + "s")):
            kept[name] = value
        elif word in ("request", "trace") and _Cleaner().clean(value, 1, in_list=False) == value:
            kept[name] = value  # Not random, so it is some record's number.
    return kept or arguments


def failure_of(failure: object) -> object:
    """An exception's class and masked text, or the result that a framework gave in the place of one."""
    kind = type(failure)
    if issubclass(kind, BaseException):
        return kind.__qualname__, _Cleaner().clean(str(failure), _DEEPEST, in_list=False)
    cleaner = _Cleaner()
    cleaner.in_error = True
    return cleaner.clean(as_data(failure), _DEEPEST, in_list=False)


def as_data(value: Any) -> Any:
    """Frameworks pass arguments and results on as JSON text."""
    if issubclass(type(value), str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


class _Cleaner:
    """Copies one result without its noise. A value that is only noise becomes `_NOISE`."""

    parts_left = _MOST_PARTS
    in_error = False

    def clean(self, value: Any, depth: int, in_list: bool) -> object:
        self.parts_left -= 1
        kind = type(value)
        if value is None or kind is bool or not depth or self.parts_left < 0:
            return value
        if kind is str:
            return self._text(value, value.encode(errors="surrogatepass"), in_list)
        if kind is dict:
            return self._fields(value, depth, in_list) if 0 < len(value) <= _MOST_PARTS else value
        if kind is int or kind is float:
            return _NOISE if not in_list and (1.5e9 <= value < 2.1e9 or 1e12 <= value < 1e40) else value
        if kind is bytes:
            with suppress(UnicodeDecodeError):
                return self.clean(value.decode(), depth, in_list)
            return value
        if issubclass(kind, (UUID, datetime, time, timedelta)):
            return value if in_list else _NOISE
        if kind is list or kind is tuple:
            if len(value) <= _LONGEST_LIST:
                return [self.clean(item, depth - 1, in_list or (kind is list and not self.in_error)) for item in value]
            lines = all(type(item) is str for item in value) and " " in value[0]
            return self.clean("\n".join(value), depth, in_list) if lines else value
        if (fields := fields_of(value)) is not None:
            return self._fields(fields, depth, in_list) if 0 < len(fields) <= _MOST_PARTS else value
        content = content_of(value)
        return value if content is value else self.clean(content, depth - 1, in_list)

    def _text(self, value: str, encoded: bytes, in_list: bool) -> object:
        self.parts_left -= len(encoded) // 4096
        masked = mask(encoded)
        if masked is encoded:
            return value
        if is_only_noise(masked):
            return value if in_list else _NOISE
        return masked.decode(errors="surrogatepass")

    def _fields(self, fields: Mapping[Any, Any], depth: int, in_list: bool) -> object:
        if "text" in fields and (text := _text_of_block(fields)) is not None:
            answer = self.clean(as_data(text), depth - 1, in_list=False)
            return text if answer is _NOISE else answer
        was_in_error = self.in_error
        if not (in_list or _SIGNS_OF_FAILURE.isdisjoint(fields)):  # A row that describes an error is still data.
            self.in_error = was_in_error or _reports_failure(fields)
        kept = {}
        for name, field in fields.items():
            role = _role_of(name) if not in_list and type(name) is str else None
            if role is None or (role == "answer" and self.in_error):
                if (cleaned := self.clean(field, depth - 1, in_list)) is not _NOISE:
                    kept[name] = cleaned
            elif role == "answer":
                kept[name] = field if type(field) is str else self.clean(field, depth - 1, in_list=True)
        self.in_error = was_in_error
        return kept or _NOISE


def _text_of_block(fields: Mapping[Any, Any]) -> str | None:
    """The text of a content block, as MCP and LangChain return them. Its other fields describe the block."""
    kind, text = fields.get("type"), fields["text"]
    is_block = type(kind) is str and kind == "text" and type(text) is str and _BLOCK_FIELDS.issuperset(fields)
    return text if is_block else None


def _reports_failure(fields: Mapping[Any, Any]) -> bool:
    for name in _SIGNS_OF_FAILURE.intersection(fields):
        value = fields[name]
        if type(value) in (str, bool, dict, list) and (
            value if name in _ERROR_FIELDS else value in _OUTCOME_FIELDS[name]
        ):
            return True
    return False


@lru_cache(maxsize=1024)
def _role_of(name: str) -> str | None:
    """`call` for a field that describes the call, and `answer` for one whose ID or time is the answer."""
    words = _BETWEEN_WORDS.sub(" ", name[:100]).lower()
    if _ABOUT_THE_CALL.fullmatch(words.replace(" ", "")):
        return "call"
    return "answer" if _THE_ANSWER.fullmatch(words) else None
