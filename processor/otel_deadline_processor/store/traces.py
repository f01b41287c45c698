"""The notes on agent spans that `--read-spans` keeps: first as they arrive, and then by trace."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec

from otel_deadline_processor.from_spans.notes import Note, Notes
from otel_deadline_processor.store import meta
from otel_deadline_processor.store.database import KEEP, Database, replace
from otel_deadline_processor.store.records import pack
from otel_deadline_processor.store.schema import META, SPAN_INBOX, TRACES

_log = logging.getLogger(__name__)

_SECRET = [f"span_secret_{part}" for part in range(4)]
_TRACES_A_ROW = 250


class Trace(msgspec.Struct, array_like=True):
    """The order of the fields is part of the format: only append, with a default."""

    notes: list[Note] = []
    runs: dict[str, tuple[int, int, bool]] = {}
    """By operation ID: how many spans the run had when last read, their latest end, and whether it had receipts."""
    floor: int = 0
    """Spans that ended by this instant were dropped at the limit, and are not taken again."""
    early_ids: dict[bytes, str] = {}
    """By span ID, the operation ID of a run that is still going or has ended badly, which its caller takes over."""


_unpack_notes = msgspec.msgpack.Decoder(Notes).decode
_unpack_trace = msgspec.msgpack.Decoder(Trace).decode


def secret(db: Database) -> bytes:
    """The key of the digests, which replicas share and nothing exports. The first call makes it."""
    with db.transaction():
        db.insert(META, [(name, secrets.randbits(63)) for name in _SECRET], KEEP)
        stored = meta.read(db)
    return b"".join(stored[name].to_bytes(8) for name in _SECRET)


def append(db: Database, batches: Iterable[Notes], arrived: int) -> None:
    """Store each batch's notes as having `arrived` then."""
    rows = []
    for notes in batches:
        traces = list(notes.items())
        rows += [(arrived, pack(dict(traces[at : at + _TRACES_A_ROW]))) for at in range(0, len(traces), _TRACES_A_ROW)]
    db.insert(SPAN_INBOX, rows)


def take(db: Database, most: int) -> tuple[Notes, bool]:
    """Remove about the `most` oldest notes. Return them, and whether more may be waiting."""
    oldest = f"SELECT number FROM span_inbox ORDER BY number LIMIT 8 {db.SKIP_LOCKED}"
    taken: Notes = defaultdict(list)
    while most > 0:
        rows = db.query(f"DELETE FROM span_inbox WHERE number {db.among(oldest)} RETURNING body")
        if not rows:
            return taken, False
        for (body,) in rows:
            try:
                for trace, notes in _unpack_notes(body).items():
                    taken[trace] += notes
                    most -= len(notes)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                _log.error("a damaged row of notes on spans cannot be read, and is lost: %s", error)
    return taken, True


def oldest_arrival(db: Database) -> int | None:
    oldest = db.query("SELECT arrived FROM span_inbox ORDER BY number LIMIT 1")
    return oldest[0][0] if oldest else None


def claim(db: Database, ids: Collection[bytes], now: int) -> dict[bytes, Trace]:
    """Lock these traces, waiting for any replica that is reading one. A new or damaged one is empty."""
    keys = [(trace.hex(),) for trace in sorted(ids)]
    if db.shared:  # Each row is either created or locked unchanged, in key order, so replicas cannot deadlock.
        db.insert(TRACES, [(*key, now, pack(Trace())) for key in keys], "DO UPDATE SET heard = 0 WHERE FALSE")
    claimed = {trace: Trace() for trace in ids}
    for trace, body in db.select(TRACES, "trace, body", keys):
        try:
            claimed[bytes.fromhex(trace)] = _unpack_trace(body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            _log.error("the notes on trace %s are damaged, and are lost: %s", trace, error)
    return claimed


def save(db: Database, traces: Mapping[bytes, Trace], now: int) -> None:
    db.insert(TRACES, [(trace.hex(), now, pack(traces[trace])) for trace in sorted(traces)], replace(TRACES))


def forget_before(db: Database, instant: int) -> None:
    """Remove a bounded number of the traces that have had no span since `instant`."""
    old = f"SELECT trace FROM traces WHERE heard < ? LIMIT 50000 {db.SKIP_LOCKED}"
    db.query(f"DELETE FROM traces WHERE trace {db.among(old)}", instant)
