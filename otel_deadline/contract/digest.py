"""Keyed digests of arbitrary values: equal values agree, whatever their dict order or address, in any process."""

import dataclasses
import enum
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, MappingView, Set
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, GeneratorType

from otel_deadline._guard import contain

_DEEPEST = 100
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def digest(key: bytes, purpose: bytes, value: object) -> str:
    """Return 32 hex digits. `purpose` keeps one value's digests apart, as progress and as an effect's key."""
    try:
        content = _content(value)
    except Exception as error:  # Another thread changed it, say. What cannot be read is not called a repeat.
        contain("digest a value", error)
        content = os.urandom(32)
    return hashlib.blake2b(content, digest_size=16, key=key, person=purpose).hexdigest()


def _content(value: object) -> bytes:
    if type(value) is str:
        return _hash(b"s", value.encode(errors="surrogatepass"))
    if isinstance(value, bytes | bytearray):
        return _hash(b"b", value)
    try:
        return _hash(b"j", _JSON.encode(value).encode())
    except (TypeError, ValueError, RecursionError):  # Keys that JSON cannot sort, a cycle or great depth.
        return _walk(value, {}, 0)


def _hash(tag: bytes, data: bytes | bytearray | memoryview) -> bytes:
    return tag + hashlib.sha256(data).digest()


def _simpler(value: object) -> object:
    """One step from an object towards plain data."""
    kind = type(value).__qualname__
    if isinstance(value, bytes | bytearray | memoryview):
        return ["bytes", _hash(b"b", bytes(value) if isinstance(value, memoryview) else value).hex()]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return ["set", sorted(_content(member).hex() for member in value)]
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        return value.__qualname__
    if isinstance(value, GeneratorType):
        raise LookupError("reading a generator would use it up")
    if isinstance(value, enum.Enum):
        return [kind, value.name]
    if dataclasses.is_dataclass(value):
        return [kind, [getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare]]
    if hasattr(type(value), "__pydantic_fields__"):  # Its pickled state also tells which fields were left to default.
        return [kind, dict(value)]  # type: ignore[call-overload]
    with suppress(Exception):
        # What `copy` and `pickle` would keep: whole where a repr is cut short, and free of addresses.
        state = value.__reduce_ex__(4)[1:]
        return [kind, [list(part) if isinstance(part, Iterator) else part for part in state]]
    return [kind, _ADDRESS.sub("", repr(value))]


_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_simpler)


def _walk(value: object, seen: dict[int, tuple[object, bytes]], depth: int) -> bytes:
    """The slow way, which visits each object once."""
    if isinstance(value, str | bytes | float | None):
        return _content(value)
    if isinstance(value, int):
        return _hash(b"i", hex(value).encode())
    if id(value) in seen:
        return seen[id(value)][1]
    if depth > _DEEPEST:
        return b"deep"
    seen[id(value)] = value, b"cycle"  # Holding the object keeps its ID from being reused.
    depth += 1
    if isinstance(value, dict):
        keys = sorted(((_walk(key, seen, depth), key) for key in value), key=lambda pair: pair[0])
        content = _hash(b"d", b"".join(name + _walk(value[key], seen, depth) for name, key in keys))
    elif isinstance(value, Set):
        content = _hash(b"e", b"".join(sorted(_walk(member, seen, depth) for member in value)))
    elif isinstance(value, list | tuple):
        content = _hash(b"l", b"".join(_walk(member, seen, depth) for member in value))
    else:
        content = _walk(_simpler(value), seen, depth)
    seen[id(value)] = value, content
    return content
