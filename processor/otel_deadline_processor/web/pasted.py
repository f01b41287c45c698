"""Searching for text that a person has copied from a message, a page, a terminal or a log.

Such text often differs from the ref or the ID that it shows: it has a caption or punctuation around it, a message has
swapped some of its characters, or it is a whole line. The text is tried as it is first, so an exact ref always wins.
"""

import re
from collections.abc import Iterator

from otel_deadline_processor.engine.reader import Reader
from otel_deadline_processor.engine.search import Match, hex_id
from otel_deadline_processor.outputs.notify.text import restored
from otel_deadline_processor.store.records import UnitRow

_CAPTION = re.compile(r"""^["']?ref["']?[:= ]\s*""", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:[tnr]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
_WHOLE_ID = re.compile(r"\b(?:0x)?([0-9a-f]{32})\b")


def find(reader: Reader, pasted: str) -> list[Match]:
    """One unit of each operation that `pasted` could mean. Only the text as it is can be the start of an ID."""
    if matches := reader.find(pasted):
        return matches
    for text in filter(None, [*_other_readings(pasted), _only_id(pasted)]):
        if matches := [match for match in reader.find(text) if match.by != "prefix"]:
            return matches
    return []


def having(reader: Reader, ref: str | None, trace_id: str | None) -> list[UnitRow]:
    """The units that have this pasted ref and are in this trace. One of the two may be None."""
    if ref and not reader.having(ref, None):
        ref = next((text for text in _other_readings(ref) if reader.having(text, None)), ref)
    return reader.having(ref, trace_id)


def id_in(pasted: str) -> str | None:
    """The hex digits of the ID that `pasted` is or holds, or None."""
    return hex_id(pasted) or _only_id(pasted)


def _only_id(text: str) -> str | None:
    """The operation ID or trace ID in a longer text. With several, there is no telling which is meant."""
    ids: set[str] = set(_WHOLE_ID.findall(text.lower()))
    return ids.pop() if len(ids) == 1 else None


def _other_readings(pasted: str) -> Iterator[str]:
    """The refs that `pasted` may be a copy of, the closest first."""
    seen = {pasted, ""}
    whole = pasted.strip()
    uncaptioned = _CAPTION.sub("", whole)
    unpunctuated = uncaptioned.rstrip(".,;:")
    for shown in (whole, uncaptioned, unpunctuated, unpunctuated.removeprefix("(").removesuffix(")")):
        for text in (shown, restored(shown), _unescaped(shown), _unescaped(restored(shown))):
            if text not in seen:
                seen.add(text)
                yield text


def _unescaped(text: str) -> str:
    """The reverse of `wording.printable`."""
    return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), text)
