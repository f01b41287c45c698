"""A limit on JSON's depth that is the same on every interpreter, found without parsing."""

from array import array
from itertools import accumulate
from typing import Final

from otel_deadline_processor.ingest.batch import BadRequest

MAX_NESTING: Final = 500
"""Levels of arrays and objects. A request takes 10, and each level of a structured attribute 4 more."""

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_REST = bytes(set(range(256)) - set(b'[{]}"'))
_STRIDE = MAX_NESTING * 3 // 4


def limit_nesting(body: bytes) -> None:
    if b"\\" in body:
        body = body.replace(rb"\\", b"").replace(rb"\"", b"")
    # Dropping two quotes in a row leaves every bracket on its side, and leaves few quotes.
    marks = body.translate(_STEPS, _REST).replace(b'""', b"")
    depth = quotes = 0
    for start in range(0, len(marks), _STRIDE):
        parts = marks[start : start + _STRIDE].split(b'"')
        steps = b"".join(parts[quotes % 2 :: 2])
        opened = steps.count(1)
        if depth + opened > MAX_NESTING and depth + max(accumulate(array("b", steps))) > MAX_NESTING:
            raise BadRequest(f"the JSON is nested too deeply: more than {MAX_NESTING} levels")
        depth += 2 * opened - len(steps)
        quotes += len(parts) - 1
