"""Reduces a tool call to the part that repeats in a loop, and differs in honest work.

JSON text is parsed, so that spacing and key order do not count. A result then loses its noise: the fields that
describe the call and not its answer, and the IDs and times in its text (see `noise`). There are two exceptions, where
an ID or a time is the answer:

- The result is nothing else, as when a tool tells the time.
- It is an item of a list, or a field of one. The ID of a row is data.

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
from otel_deadline.loops.noise import is_only_noise, mask

_ABOUT_THE_CALL = re.compile(
    r"(toolcall|tooluse|call|request|correlation|trace|span|process)id|pid|timestamp"
    r"|(duration|elapsed(time)?|latency|took|(execution|response|wall|run)time)(n?s|ms|secs?|seconds)?"
)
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


def failure_of(failure: object) -> object:
    """An exception's class and masked text, or the result that a framework gave in the place of one."""
    kind = type(failure)
    if issubclass(kind, BaseException):
        return kind.__qualname__, _Cleaner().clean(str(failure), _DEEPEST, in_list=False)
    return _Cleaner().clean(as_data(failure), _DEEPEST, in_list=False)


def as_data(value: Any) -> Any:
    """Frameworks pass arguments and results on as JSON text."""
    if issubclass(type(value), str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


class _Cleaner:
    """Copies one result without its noise. A value that is only noise becomes `_NOISE`."""

    parts_left = _MOST_PARTS

    def clean(self, value: Any, depth: int, in_list: bool) -> object:
        self.parts_left -= 1
        kind = type(value)
        if value is None or kind is bool or not depth or self.parts_left < 0:
            return value
        if kind is str:
            return self._text(value, value.encode(errors="surrogatepass"), in_list)
        if kind is int or kind is float:
            return _NOISE if not in_list and (1.5e9 <= value < 2.1e9 or 1e11 <= value < 1e40) else value
        if kind is bytes:
            with suppress(UnicodeDecodeError):
                return self.clean(value.decode(), depth, in_list)
            return value
        if issubclass(kind, (UUID, datetime, time, timedelta)):
            return value if in_list else _NOISE
        if kind is list or kind is tuple:
            if len(value) <= _LONGEST_LIST:
                return [self.clean(item, depth - 1, in_list or kind is list) for item in value]
            lines = all(type(item) is str for item in value) and " " in value[0]
            return self.clean("\n".join(value), depth, in_list) if lines else value
        if (fields := value if kind is dict else fields_of(value)) is not None:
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
        kept = {}
        for name, field in fields.items():
            is_noise = not in_list and type(name) is str and _is_about_the_call(name)
            if not is_noise and (cleaned := self.clean(field, depth - 1, in_list)) is not _NOISE:
                kept[name] = cleaned
        return kept or _NOISE


@lru_cache(maxsize=1024)
def _is_about_the_call(name: str) -> bool:
    return bool(_ABOUT_THE_CALL.fullmatch(name.lower().replace("_", "").replace("-", "")))
