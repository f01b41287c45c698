"""Agent spans from a request that is already split into scopes, for `--read-spans`.

Only the attributes that the mapping reads are decoded. Each span is reduced to a `Note` at once, so no content outlives
its request.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Final

from msgspec import Struct

from otel_deadline import spans
from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.receipt import Deployment
from otel_deadline.contract.vocabulary import PREFIX
from otel_deadline.spans.roles import CALL_NAMES, is_named_as_a_call
from otel_deadline_processor.from_spans.notes import WATCHED, Note, TracedCalls, fill
from otel_deadline_processor.ingest.batch import MAX_RECEIPTS, BadRequest, Batch

STAMP: Final = PREFIX + "operation.id"
"""Our own processor puts this on the spans of the runs that it watches."""

_MARKERS = re.compile(b"|".join(re.escape(key.encode()) for key in (*spans.MARKER_KEYS, *CALL_NAMES)))
_NO_PARENT = bytes(8)
_SHORT = 256
"""Longer attributes are content. They are not cached, since hashing one takes longer than reading it."""
_LONG_SPAN = 1024
"""A longer span is parsed, which is quicker than searching it for a marker."""


class Finished(Struct, gc=False):
    trace: bytes
    span: bytes
    parent: bytes
    start: int
    end: int
    view: spans.SpanView

    def is_whole(self) -> bool:
        return len(self.trace) == 16 and len(self.span) == 8 and 0 < self.start < LATEST and 0 < self.end < LATEST


def is_wanted(key: str) -> bool:
    """Whether a span's attribute must be decoded."""
    return spans.is_needed(key) or key == STAMP


class Attributes(dict[bytes, tuple[str, object]]):
    """Reads one request's attributes, each short one only once. `parse` gives the key "" to one that is not wanted."""

    def __init__(self, parse: Callable[[bytes], tuple[str, object]]) -> None:
        self._parse = parse

    def __missing__(self, encoded: bytes) -> tuple[str, object]:
        if len(self) > 16_384:
            self.clear()
        pair = self[encoded] = self._parse(encoded)
        return pair

    def read(self, encoded: Iterable[bytes]) -> dict[str, object]:
        found = {}
        for each in encoded:
            key, value = self[each] if len(each) <= _SHORT else self._parse(each)
            found[key] = value
        return found


class SpanReader:
    """Fills the `notes` of one batch. `secret` keys the digests, and has 32 bytes."""

    def __init__(self, secret: bytes, parse: Callable[[Any, str], Finished | None], batch: Batch, *, saved: bool):
        self._secret, self._parse, self._batch, self._saved = secret, parse, batch, saved
        self._traced_calls: TracedCalls = {}
        self._count = 0

    def take(self, encoded: Iterable[Any], scope: str, service: tuple[str, Deployment | None]) -> None:
        """Read the spans of one scope. Raises `BadRequest` if the request holds too many."""
        notes, (name, deployment) = self._batch.notes, service
        for each in encoded:
            if len(each) < _LONG_SPAN and not _MARKERS.search(each):
                continue
            self._count += 1
            if self._count > MAX_RECEIPTS and not self._saved:
                raise BadRequest(f"the request holds more than {MAX_RECEIPTS:,} agent spans; send smaller batches")
            found = self._parse(each, scope)
            if found is None or not found.is_whole():
                if _MARKERS.search(each):
                    self._batch.refused["an agent span is malformed, or lacks its IDs or its times"] += 1
                continue
            trace, parent, start, view = found.trace, found.parent, found.start, found.view
            if STAMP in view.attributes:
                notes[trace] = [Note(WATCHED)]
            elif not spans.MARKER_KEYS.isdisjoint(view.attributes) or is_named_as_a_call(view):
                parent = parent if len(parent) == 8 and parent != _NO_PARENT else b""
                note = Note(found.span, parent, start, found.end if found.end > start else start, name, deployment)
                fill(note, view, self._secret + trace, self._traced_calls)
                notes.setdefault(trace, []).append(note)

    def finish(self) -> None:
        """Mark the traces in which the batch has a run or handoff of its own."""
        for receipts in self._batch.receipts.values():
            for receipt in receipts:
                if receipt.event in ("started", "accepted") and receipt.trusted and receipt.context:
                    self._batch.notes[receipt.context[:16]] = [Note(WATCHED)]
