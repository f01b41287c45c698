"""Keyed digests of values. Equal values have equal digests, in any process and whatever their dict order.

A digest is made in three steps, which docs/receipts.md specifies for JSON values:

1. The value is copied into plain data: dicts, lists, strings, numbers, booleans and None. `_objects.simplify` does
   that for one object. Most values are plain already, and finding that out is much faster than copying.
2. The plain data is written as JSON and hashed. JSON repeats a shared part at each reference, which can take
   exponential time. Where it would be far longer than the data, or cannot be written, a hash tree is used instead.
3. That hash is hashed again with the operation's key, so that nobody can look up a guessable value.

Stored operations hold digests of effect keys, and `key=` derives an operation's ID from one. So the bytes that are
hashed here are a stored format: tests/contract/released.json holds digests that must not change.
"""

import gc
import hashlib
import json
import os
import sys
from itertools import chain
from typing import Any

from otel_deadline.contract._objects import Unreadable, content_of, fields_of, simplify

__all__ = ["content_of", "digest", "fields_of"]

_DEEPEST = 200
"""A value with more levels than this is unreadable."""

_FREE_SIZE = 65_536
_GROWTH = 8
"""JSON is used while its size is at most `_FREE_SIZE` plus `_GROWTH` times the size of the distinct objects."""

_SMALL = 64
_SHORT = 16_000
"""So many objects, with strings so long, stay within `_FREE_SIZE` however they are shared."""

_BATCH = 128
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_UNSHARED = sum(map(sys.getrefcount, [[]])) + 1
"""The reference count that `_is_plain_tree` sees for an object that only one container holds."""
_to_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(key: bytes, purpose: bytes, value: object) -> str:
    """Return a keyed digest of a value, as 32 hex digits.

    Args:
        key: The operation's key, of at most 64 bytes.
        purpose: What the digest is for, such as `b"progress"` or `b"effect"`, in at most 16 bytes. One value has
            unrelated digests for different purposes.
        value: Anything. It is never changed or consumed. If a part of it cannot be read, such as an iterator or an
            open connection, the digest is random, so the value is never taken for a repeat.

    Raises:
        ValueError: If `key` or `purpose` is too long.
    """
    try:
        content = _content(value)
    except Exception:  # Besides `Unreadable`: the value's own code raised, or another thread changed it meanwhile.
        content = os.urandom(32)
    return hashlib.blake2b(content, digest_size=16, key=key, person=purpose).hexdigest()


def _content(value: object) -> bytes:
    if type(value) is not str and (_is_small_and_plain(value) or _is_plain_tree(value)):
        try:
            return _hash_json(value)
        except (TypeError, ValueError, RecursionError):
            pass  # `_Hasher` has a way for what JSON cannot hold.
    return _Hasher().content(value)


def _hash(tag: bytes, data: bytes | bytearray) -> bytes:
    return tag + hashlib.sha256(data).digest()


def _hash_json(plain: object) -> bytes:
    if type(plain) is not list or len(plain) <= _BATCH:
        return _hash(b"j", _to_json(plain).encode())
    # The same text, written a few members at a time. That is quicker, since it stays in the processor's cache.
    hashed = hashlib.sha256()
    for start in range(0, len(plain), _BATCH):
        hashed.update((("," if start else "[") + _to_json(plain[start : start + _BATCH])[1:-1]).encode())
    hashed.update(b"]")
    return b"j" + hashed.digest()


def _is_small_and_plain(value: object) -> bool:
    """A quicker `_is_plain_tree` for the usual value, which is so small that sharing in it does not matter."""
    parts: list[Any] = [value]
    for part in parts:  # Grows as it goes.
        kind = type(part)
        if kind is str:
            if len(part) > _SHORT:
                return False
        elif kind in _CONTAINERS:
            if len(parts) + len(part) > _SMALL:
                return False
            parts += part
            if kind is dict:
                parts += part.values()
        elif kind not in _SCALARS or (kind is float and part.is_integer()):
            return False
    return len(parts) <= _SMALL


def _is_plain_tree(value: object) -> bool:
    """Whether the value can be written as JSON just as it is: built-in types, no whole float and little sharing.

    It looks at one level of nesting at a time, so that each loop over the objects runs in C.
    """
    level: list[Any] = [value]
    seen: set[int] = set()
    for _ in range(_DEEPEST):
        kinds = set(map(type, level))
        if not kinds <= _SCALARS | _CONTAINERS:
            return False
        if float in kinds and any(type(each) is float and each.is_integer() for each in level):
            return False
        if str in kinds and _repeats_long_text(level):
            return False
        if kinds <= _SCALARS:
            return True
        if not kinds <= _CONTAINERS:
            level = list(chain.from_iterable([filter(kind.__instancecheck__, level) for kind in kinds - _SCALARS]))
        # Counting references is far cheaper than collecting IDs, and mostly shows that nothing here is shared.
        if sum(map(sys.getrefcount, level)) > _UNSHARED * len(level):
            expected = len(seen) + len(level)
            seen.update(map(id, level))
            if len(seen) < expected:
                return False
        level = gc.get_referents(*level)  # The members of all these containers.
    return False


def _repeats_long_text(level: list[Any]) -> bool:
    """Whether one long string occurs again and again. A sample of a large level is enough to show that."""
    sample = level if len(level) < 4096 else level[::61]
    long = [id(each) for each in sample if type(each) is str and len(each) > 1024]
    return len(set(long)) < len(long)


class _Key:
    """The plain copy of a dict key that is no scalar. The copy may be a list, which could not be a key itself."""

    def __init__(self, plain: object) -> None:
        self.plain = plain


class _Hasher:
    """Hashes any one value, and reads each object in it only once."""

    def __init__(self) -> None:
        # Both tables hold on to the objects that they list, so that no new object can get the same `id`.
        self._copies: dict[int, tuple[object, object, int]] = {}
        self._hashes: dict[int, tuple[object, bytes]] = {}
        self._allowance = _FREE_SIZE

    def content(self, value: Any, depth: int = 0) -> bytes:
        """The unkeyed hash of the whole value, or of one member of a set."""
        if type(value) is str:
            return _hash(b"s", value.encode(errors="surrogatepass"))
        if issubclass(type(value), bytes | bytearray):
            return _hash(b"b", value)
        plain, size = self._copy(value, depth)
        if size <= self._allowance:
            self._allowance -= size
            try:
                return _hash_json(plain)
            except (TypeError, ValueError, RecursionError):
                pass  # Keys that cannot be sorted, an integer of thousands of digits, or a long chain of references.
        return self._hash_tree(plain)

    def _copy(self, value: Any, depth: int) -> tuple[object, int]:
        """Return the value as plain data, and about how long its JSON is. Shared parts stay shared in the copy."""
        kind = type(value)
        self._allowance += _GROWTH
        if kind is float:
            return int(value) if value.is_integer() else value, 1
        if kind in _SCALARS and (kind is not str or len(value) <= 1024):
            return value, 1
        if known := self._copies.get(id(value)):
            return known[1:]
        if depth > _DEEPEST:
            raise Unreadable
        self._copies[id(value)] = value, ["cycle", depth], 1  # What a reference back to this object is copied as.
        plain: Any
        size = 1
        if kind is str:
            plain, size = value, len(value) // 16  # Text is much quicker to write than as many separate values.
            self._allowance += _GROWTH * size
        elif kind is dict:
            plain = {}
            for key, member in value.items():
                name, key_size = self._copy(key, depth + 1)
                member_copy, member_size = self._copy(member, depth + 1)
                plain[name if type(name) in _SCALARS else _Key(name)] = member_copy
                size += key_size + member_size
            if len(plain) < len(value):
                raise Unreadable  # Two keys have one plain form, so a member was lost.
        elif kind is list or kind is tuple:
            plain = []
            for member in value:
                member_copy, member_size = self._copy(member, depth + 1)
                plain.append(member_copy)
                size += member_size
        else:
            plain, size = self._copy(simplify(value, lambda part: self.content(part, depth + 1)), depth + 1)
        self._copies[id(value)] = value, plain, size
        return plain, size

    def _hash_tree(self, plain: Any) -> bytes:
        """Hash plain data from the leaves up: a container's hash is the hash of its members' hashes."""
        if known := self._hashes.get(id(plain)):
            return known[1]
        if isinstance(plain, _Key):
            content = self._hash_tree(plain.plain)
        elif isinstance(plain, dict):
            members = sorted(self._hash_tree(key) + self._hash_tree(member) for key, member in plain.items())
            content = _hash(b"d", b"".join(members))
        elif isinstance(plain, list):
            content = _hash(b"l", b"".join(map(self._hash_tree, plain)))
        elif isinstance(plain, int):
            content = _hash(b"i", hex(plain).encode())
        elif isinstance(plain, str):
            content = self.content(plain)
        else:
            content = _hash_json(plain)
        self._hashes[id(plain)] = plain, content
        return content
