"""The index by which an operation is found from a ref, a trace ID, a handoff ID, or the run that called it.

Each of those becomes one 64-bit *key*. Keys are random, and one large index of them would cost a page write for each.
So the index is ordered first by the *period* in which the operation got its first key. A period lasts about five
minutes, or less if it fills up. Writes then share the few pages of the latest periods, and a search looks once in each
period. An operation's state lists its keys, so that each is written once and all are removed when it expires.
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Final

import msgspec

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import LABEL_LIMIT, SECOND
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import State, unpack_state
from otel_deadline_processor.store.schema import OPERATIONS

MOST_KEYS: Final = 100_000
"""Of one operation: enough for an ID, a ref and two traces for each handoff that it may have."""

Row = tuple[int, int, str]

_INDEXED = frozenset(("started", "delegated", "accepted", "rejected", "resumed", "outcome_checked"))
"""The events that can bring a new trace or handoff. A worker's other receipts are in the trace where it began."""
_PERIOD_SECONDS = 300
_PERIOD_KEYS = 30_000
_PRIME = 2**63 - 25
_AROUND = " \t\r\n\xa0\u200b\ufeff\"'`\u2018\u2019\u201c\u201d<>"
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
_BATCH = 200


class Periods:
    """Chooses the period for new operations. Each is known by the second in which it began."""

    def __init__(self) -> None:
        self._began = 0
        self.keys = 0
        """How many have been written since it began. The caller adds to it."""

    def at(self, now: int) -> int:
        second = now // SECOND
        if self.keys >= _PERIOD_KEYS or not 0 <= second - self._began < _PERIOD_SECONDS:
            self._began, self.keys = second, 0
        return self._began


def unquoted(text: str) -> str:
    """The text without the spaces and quotes that copying leaves around it."""
    return text.strip(_AROUND)


def plain_ref(ref: str) -> str:
    """The form in which refs are compared: without case or quotes, and a UUID without its dashes."""
    plain = unquoted(ref)[:LABEL_LIMIT].casefold()  # The SDK cuts a longer one.
    return plain.replace("-", "") if len(plain) == 36 and _UUID(plain) else plain


def ref_key(ref: str) -> int:
    return int.from_bytes(hashlib.blake2b(plain_ref(ref).encode(errors="replace"), digest_size=8).digest(), signed=True)


def id_key(digits: str) -> int:
    """The key of a trace ID or a handoff ID, in hex."""
    return int(digits, 16) % _PRIME


def caller_key(digits: str) -> int:
    """The key of the operations that name this operation ID or trace ID as their caller's."""
    return -1 - id_key(digits)


def new_rows(operation: str, period: int, state: State, receipts: Iterable[Receipt]) -> list[Row]:
    """The rows for those keys of `receipts` that `state` does not list yet. They are added to `state`.

    They are in `period`, unless the operation has one already.
    """
    keys = set()
    for receipt in receipts:
        if receipt.event not in _INDEXED or not receipt.trusted:
            continue
        facts = receipt.facts
        if trace := int.from_bytes(receipt.context[:16]):
            keys.add(trace % _PRIME)
        if receipt.handoff:
            keys.add(id_key(receipt.handoff))
        if "ref" in facts:
            keys.add(ref_key(facts["ref"]))
        if caller := facts.get("caller.operation.id") or facts.get("caller.trace.id"):
            keys.add(caller_key(caller))
    if keys:
        keys.difference_update(state.search_keys)
    if not keys:
        return []
    added = sorted(keys)[: MOST_KEYS - len(state.search_keys)]
    if not state.search_keys:
        state.search_period = period
    state.search_keys += added
    return rows_of(operation, state.search_period, added)


def rows_of(operation: str, period: int, keys: Iterable[int]) -> list[Row]:
    return [(period, key, operation) for key in keys]


def operations_with(db: Database, keys: Collection[int], most: int) -> list[str]:
    """The IDs of up to `most` operations that have one of `keys`, from the latest periods."""
    each_period = (
        "WITH RECURSIVE periods(period) AS (SELECT max(period) FROM search_keys UNION ALL "
        "SELECT (SELECT max(k.period) FROM search_keys k WHERE k.period < periods.period) "
        "FROM periods WHERE period IS NOT NULL) SELECT period FROM periods WHERE period IS NOT NULL"
    )
    periods = [period for (period,) in db.query(each_period)]
    found: dict[str, None] = {}
    for start in range(0, len(periods), _BATCH):
        some = periods[start : start + _BATCH]
        sql = (
            f"SELECT operation FROM search_keys WHERE period IN ({', '.join('?' * len(some))}) "
            f"AND key IN ({', '.join('?' * len(keys))}) ORDER BY period DESC LIMIT ?"
        )
        found |= dict.fromkeys(operation for (operation,) in db.query(sql, *some, *keys, most - len(found)))
        if len(found) >= most:
            break
    return list(found)


def operations_from(db: Database, prefix: str, most: int) -> list[str]:
    """The IDs of up to `most` operations that begin with these hex digits."""
    sql = "SELECT operation FROM operations WHERE operation >= ? AND operation < ? ORDER BY operation LIMIT ?"
    return [operation for (operation,) in db.query(sql, prefix, prefix + "g", most)]


def states(db: Database, operations: Collection[str]) -> dict[str, State]:
    """The states of those of `operations` that have been judged. One that is damaged is left out."""
    found = {}
    for operation, packed in db.select(OPERATIONS, "operation, state", [(each,) for each in operations]):
        try:
            found[operation] = unpack_state(packed)
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return found
