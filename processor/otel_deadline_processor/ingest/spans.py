"""From spans to a batch: all that the two encodings have in common.

Reading an attribute in Python costs far more than parsing it, and most attributes repeat from one receipt to the next.
So both decoders leave each attribute as the bytes that it came in, and those bytes are the key to a cache.

There are two caches. One holds validated values, from which a plain receipt is built with no Python call for each
attribute. The other holds values as they were sent, which `_read_as_sent` needs to check a signature, to read an
export's notes, or to name what is wrong. `benchmarks/decoding.py` measures what the first one saves.
"""

from binascii import unhexlify
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, Final

from otel_deadline.contract.reading import (
    LATEST,
    RESOURCE_KEYS,
    UNKNOWN_EVENT,
    MalformedReceipt,
    assemble,
    read_attribute,
    read_receipt,
    read_resource,
)
from otel_deadline.contract.receipt import Deployment, Receipt
from otel_deadline.contract.vocabulary import ATTRIBUTES, EVENTS, HEARTBEAT, PREFIX, STAGE_EVENTS, Kind
from otel_deadline_processor.ingest.batch import (
    MAX_ATTRIBUTES,
    MAX_READINGS,
    MAX_RECEIPTS,
    BadRequest,
    Batch,
    Heartbeat,
)
from otel_deadline_processor.ingest.export import NOTES, read_answers, read_notes
from otel_deadline_processor.ingest.keys import Keys

PROBE: Final = PREFIX + "pulse"

NOT_A_SCALAR: Final = object()
"""Stands for a value that no receipt may hold, such as an array, so that it need not be parsed."""

Pair = tuple[str, Any]
Service = tuple[str, Deployment | None]
Span = tuple[str, int, list[bytes], bytes]
"""Its name, start time, encoded attributes, and trace, span and parent IDs in a row."""

_EVENTS = {PREFIX + event: event for event in EVENTS}
_NAMES = {PREFIX + name: name for name in ATTRIBUTES}
_DROPPED = ("", None)
_SELDOM_REPEATED = {name for name, attribute in ATTRIBUTES.items() if attribute.kind in ("digest", "instant")}

_Heads = Mapping[bytes, str]
"""Attributes' names, by the bytes that stand before a string of one length."""


class _Cache(dict[bytes, Pair]):
    """Attributes by their bytes, in a few megabytes at most. Unlike `lru_cache`, it skips long and one-off values.

    IDs and digests are most of what it misses. Those that begin with one of the given heads are not parsed.
    """

    __slots__ = ("_digests", "_encoding", "_long_ids", "_read", "_short_ids")

    def __init__(
        self, read: Callable[[bytes], Pair], encoding: "Encoding", heads: Sequence[_Heads] = ({}, {}, {})
    ) -> None:
        self._read, self._encoding = read, encoding
        self._digests, self._long_ids, self._short_ids = heads

    def __missing__(self, encoded: bytes) -> Pair:
        head, text = encoded[:-32], encoded[-32:]
        if (name := self._digests.get(head)) and text.isalnum():
            return name, text.decode()
        if not (name := self._long_ids.get(head)):
            name, text = self._short_ids.get(encoded[:-16]), text[16:]
        try:
            pair = (name, unhexlify(text).hex()) if name else None
        except ValueError:
            pair = None
        if pair is None:
            self._encoding.readings_left -= 1
            if self._encoding.readings_left < 0:
                cause = f"the request holds more than {MAX_READINGS:,} different attributes; send smaller batches"
                raise BadRequest(cause)
            pair = self._read(encoded)
            if pair[0] in _SELDOM_REPEATED or len(encoded) > 400:
                return pair
        if len(self) >= 16_384:
            self.clear()
        self[encoded] = pair
        return pair


class Encoding:
    """Reads attributes, given a function from the bytes of one `KeyValue` to its key and value.

    If the encoding puts a string's bytes last, `encode` gives the bytes of a `KeyValue` that holds one.
    """

    def __init__(self, parse: Callable[[bytes], Pair], encode: Callable[[str, str], bytes] | None = None) -> None:
        def heads(kind: Kind, length: int) -> _Heads:
            names = [name for name, attribute in ATTRIBUTES.items() if attribute.kind == kind]
            return {encode(PREFIX + name, "0" * length)[:-length]: name for name in names} if encode else {}

        def as_sent(encoded: bytes) -> Pair:
            key, value = parse(encoded)
            return (key.removeprefix(PREFIX), value) if key.startswith(PREFIX) else _DROPPED

        def validated(encoded: bytes) -> Pair:
            key, value = parse(encoded)
            if (name := _NAMES.get(key)) and (value := read_attribute(name, value)) is not None:
                return name, value
            return (NOTES, True) if key.startswith(NOTES) else _DROPPED

        def service(encoded: bytes) -> Pair:
            key, value = parse(encoded)
            return (key, value) if key in RESOURCE_KEYS else _DROPPED

        self.as_sent = _Cache(as_sent, self).__getitem__
        unparsed = heads("digest", 32), heads("id32", 32), heads("id16", 16)
        self.validated = _Cache(validated, self, unparsed).__getitem__
        self._service = _Cache(service, self).__getitem__
        self.readings_left = inf
        """How many more cache misses the request that is being decoded may cause."""

    def service(self, resource: list[bytes]) -> Service:
        """The service that a resource's attributes describe. If a key is repeated, the first counts."""
        return read_resource(dict(map(self._service, resource[:MAX_ATTRIBUTES][::-1])))


class BatchBuilder:
    """Fills one batch. A `saved` request, from the operator's file, may carry notes and has no limit on its size."""

    def __init__(self, encoding: Encoding, arrived: int | None, keys: Keys | None, *, saved: bool = False) -> None:
        self.batch = Batch()
        self._encoding = encoding
        encoding.readings_left = inf if saved else MAX_READINGS
        self._arrived = arrived
        self._keys = keys
        self._saved = saved
        self._counts = dict.fromkeys(("resources", "scopes", "receipts"), 0)

    def expect(self, number: int, of: str) -> None:
        """Count resources, scopes or receipts before they are read. Raises `BadRequest` if there are too many."""
        self._counts[of] += number
        if self._counts[of] > MAX_RECEIPTS and not self._saved:
            raise BadRequest(f"the request holds more than {MAX_RECEIPTS:,} {of}; send smaller batches")

    def take(self, spans: Iterable[Span], sender: Service) -> None:
        """Read spans of the receipts' scope."""
        batch, arrived, validated = self.batch, self._arrived, self._encoding.validated
        receipts, (service, deployment) = batch.receipts, sender
        unsigned = self._keys is None
        for name, time, attributes, context in spans:
            event = _EVENTS.get(name)
            if event is None and not self._is_newer_receipt(name, time, attributes):
                continue
            if not time or len(attributes) > MAX_ATTRIBUTES:
                fault = f"more than {MAX_ATTRIBUTES} attributes" if time else "no start time"
                batch.refused[f"the span has {fault}"] += 1
                continue
            if len(context) not in (24, 32):  # A receipt without usable IDs is still evidence.
                context = b""
            try:
                found = None
                if event and unsigned and NOTES not in (values := dict(map(validated, attributes))):
                    found = assemble(event, time, values, service, context, arrived, deployment)
            except MalformedReceipt:
                pass  # The fault may lie in an attribute that this event drops, so look again.
            if found is None:
                try:
                    found = self._read_as_sent(name.removeprefix(PREFIX), time, attributes, sender, context)
                except MalformedReceipt as error:
                    batch.refused[str(error)] += 1
                    continue
            operation, receipt = found
            if operation in receipts:
                receipts[operation].append(receipt)
            else:
                receipts[operation] = [receipt]

    def _read_as_sent(
        self, event: str, time: int, attributes: list[bytes], sender: Service, context: bytes
    ) -> tuple[str, Receipt]:
        """Read a receipt from the same values that its signature is checked against. Raises `MalformedReceipt`."""
        sent = dict(map(self._encoding.as_sent, attributes))
        known = event in EVENTS or (self._saved and event in STAGE_EVENTS)
        operation, receipt = read_receipt(event if known else UNKNOWN_EVENT, time, sent, sender[1])
        arrived, trusted = self._arrived, self._keys is None or self._keys.trust(event, time, sent)
        if self._saved:
            arrived, authentic, pinned = read_notes(sent)
            trusted = trusted and authentic
            if pinned:
                self.batch.pinned.setdefault(operation, {})[receipt.handoff] = pinned
            read_answers(sent, operation, receipt, self.batch.answers)
        self.batch.unknown += not known
        return operation, Receipt(*receipt[:6], sender[0], context, arrived, trusted, receipt.deployment)

    def _read_heartbeat(self, time: int, attributes: list[bytes]) -> None:
        sent = dict(map(self._encoding.as_sent, attributes[:MAX_ATTRIBUTES]))
        try:
            worker, exited = (read_attribute(name, sent.get(name)) for name in ("worker.id", "worker.exited"))
        except MalformedReceipt as error:
            self.batch.refused[str(error)] += 1
            return
        if worker is None or not 0 < time <= LATEST:
            self.batch.refused[f"a heartbeat needs {PREFIX}worker.id and a start time"] += 1
            return
        trusted = self._keys is None or self._keys.trust(HEARTBEAT, time, sent)
        self.batch.heartbeats.append(Heartbeat(time, worker, bool(exited), trusted))

    def _is_newer_receipt(self, name: str, time: int, attributes: list[bytes]) -> bool:
        """Sort out a span whose name is no known event. It is a receipt if it has taken a sequence number."""
        if name == PROBE:
            self.batch.probes.append(time)
        elif name == HEARTBEAT:
            self._read_heartbeat(time, attributes)
        elif name.startswith(PREFIX) and "sequence" in dict(map(self._encoding.as_sent, attributes)):
            return True
        else:
            self.batch.skipped += 1
        return False
