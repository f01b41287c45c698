"""Copying stores into a new one: a backup, a restore, a move between engines, or a merge.

Each source is read as one snapshot, in whatever format it has, and the target is written in one transaction. The rows
of an operation are copied as they are. With several sources, the rest must be combined:

| What | In the target |
| --- | --- |
| An operation that several sources have | The copy with the longest history. The others' receipts join the inbox |
| Gauges, and the report's totals | Added up, less what the other copies of such operations counted |
| Observations | Added up, but those that the sources inherited from one store count once |
| The watermark | The earliest, so that no timer runs ahead of any source's receipts |
| Probes | Dropped, as they may never come back |
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import msgspec

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.store import gauges, inbox, journal, meta, migrations, schema, totals
from otel_deadline_processor.store.database import KEEP, Database
from otel_deadline_processor.store.operations import Writes
from otel_deadline_processor.store.records import State, pack, unpack_state
from otel_deadline_processor.store.schema import Table

_ROWS_AT_ONCE = 1000

_Surplus = dict[Database, dict[str, bytes]]
"""For each source, the operations whose rows are taken from another source, with the state that this one has."""


def copy(sources: Sequence[Database], target: Database) -> int:
    """Copy everything in `sources` into `target`, all or nothing, and return how many operations it then has.

    Raises `SetupError` if a source is not a store or the target holds receipts, and `Unavailable` if either fails.
    """
    with ExitStack() as stack:
        for source in sources:
            source.check()
            stack.enter_context(source.transaction(read_only=True))
        surplus = _surplus(sources)
        stack.enter_context(target.preparing())
        if any(target.query(f"SELECT 1 FROM {table} LIMIT 1") for table in ("operations", "inbox")):
            raise SetupError(f"{target.name} already holds receipts: copy into a new database")
        for table in schema.TABLES:
            target.query(f"DELETE FROM {table.name}")
            rows = _combined(table, surplus) if len(sources) > 1 else _rows(sources[0], table)
            _insert(target, table, rows)
        journal.file_all(target)
        migrations.fill(target, min(source.format for source in sources))
        if len(sources) > 1:
            _finish_merge(target, surplus)
        [(judged,)] = target.query("SELECT count(*) FROM operations")
        return int(judged) + len(_unjudged(target, target))


def _rows(db: Database, table: Table, order: str = "") -> Iterator[Any]:
    order = order or ("ORDER BY number" if table.queue else "")
    for rows in db.stream(f"SELECT {', '.join(table.columns)} FROM {migrations.readable(db, table)} {order}"):
        yield from rows


def _insert(db: Database, table: Table, rows: Iterator[Any]) -> None:
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        db.insert(table, some, None if table.queue else KEEP)


def _column(table: Table, name: str) -> "itemgetter[int]":
    return itemgetter(list(table.columns).index(name))


def _state(packed: bytes) -> State:
    try:
        return unpack_state(packed)
    except msgspec.DecodeError:  # The stage has set this operation aside.
        return State()


def _surplus(sources: Sequence[Database]) -> _Surplus:
    """Find the operations that several sources have, by reading all sources side by side in the order of the IDs."""
    operation_of, state_of = _column(schema.OPERATIONS, "operation"), _column(schema.OPERATIONS, "state")

    def listed(source: Database) -> Iterator[tuple[str, bytes, Database]]:
        for row in _rows(source, schema.OPERATIONS, "ORDER BY operation"):
            yield operation_of(row), state_of(row), source

    surplus: _Surplus = {source: {} for source in sources}
    if len(sources) > 1:
        for _, group in groupby(heapq.merge(*map(listed, sources), key=itemgetter(0)), key=itemgetter(0)):
            if len(copies := list(group)) > 1:
                copies.sort(key=lambda each: -_state(each[1]).transitions)
                for operation, state, source in copies[1:]:
                    surplus[source][operation] = state
    return surplus


def _combined(table: Table, surplus: _Surplus) -> Iterator[Any]:
    """The rows that a table starts with in a merge."""
    each = [_rows(source, table) for source in surplus]
    if table is schema.META:
        yield from _merged_meta(chain(*each))
    elif table is schema.OBSERVATIONS:
        yield from _merged_observations(chain(*each))
    elif table is schema.INBOX:
        yield from heapq.merge(*each, key=_column(table, "arrived"))
    elif table is schema.OUTBOX:
        yield from _merged_outbox(chain(*each), set(chain(*surplus.values())))
    elif "operation" in table.columns:
        operation_of = _column(table, "operation")
        for rows, left_out in zip(each, surplus.values(), strict=True):
            yield from (row for row in rows if operation_of(row) not in left_out)
    elif table not in (schema.GAUGES, schema.TOTALS, schema.PROBES):
        yield from chain(*each)


def _merged_meta(rows: Iterable[Any]) -> Iterable[tuple[str, int]]:
    merged: dict[str, int] = {}
    for name, value in rows:
        choose = max if name in (meta.EXPIRED_THROUGH, meta.SWEEPS, "hold_until", "new_since") else min
        merged[name] = choose(value, merged.get(name, value))
    return merged.items()


def _merged_observations(rows: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """`since` is fixed when a row is made, so rows that agree in it began as one. Of those, the largest counts."""
    by_key: defaultdict[tuple[Any, ...], dict[int, tuple[int, int]]] = defaultdict(dict)
    for *key, ended, cut_off, since in rows:
        other = by_key[tuple(key)].get(since, (0, 0))
        by_key[tuple(key)][since] = max(ended, other[0]), max(cut_off, other[1])
    for whole_key, by_since in by_key.items():
        yield *whole_key, *map(sum, zip(*by_since.values(), strict=True)), min(by_since)


def _merged_outbox(rows: Iterable[Any], repeated: set[str]) -> Iterator[tuple[str, int, bytes]]:
    seen = set()
    for operation, _, body in rows:
        if body not in seen:
            yield operation, 0, body
        if operation in repeated:
            seen.add(body)


def _finish_merge(target: Database, surplus: _Surplus) -> None:
    """Add up the gauges and totals, and leave in the inbox whatever the next sweep must judge."""
    now, counted = target.now(), Writes()
    expired_through = meta.read(target).get(meta.EXPIRED_THROUGH, 0)
    for source, left_out in surplus.items():
        for service, task, unit, name, total, _ in _rows(source, schema.GAUGES):
            counted.gauges[(service, task, unit), name] += total
        for some in source.stream(f"SELECT * FROM {migrations.readable(source, schema.TOTALS)}"):
            totals.add_rows(target, some)
        for state in left_out.values():
            totals.count(counted.totals, _state(state).summary, -1)
            for published in _state(state).published_units.values():
                if published.labels:
                    counted.tally(published.labels, published.row, -1)
        if left_out:
            stored = chain(_rows(source, schema.RECEIPTS), _rows(source, schema.JOURNAL))
            parts = ((operation, body) for _, operation, _, body in stored)
            _insert(target, schema.INBOX, (inbox.row_of(*part, now) for part in parts if part[0] in left_out))
        # A new operation ignores receipts that are older than what has expired. Another source's mark must not
        # make it ignore those that this source has acknowledged.
        own_mark = dict(_rows(source, schema.META)).get(meta.EXPIRED_THROUGH, 0)
        if own_mark < expired_through:
            new = [(operation, now, pack(State(floor=own_mark))) for operation in _unjudged(source, target)]
            for row in new:
                target.query("INSERT INTO operations (operation, born, parts, state) VALUES (?, ?, 0, ?)", *row)
    gauges.add(target, counted.gauges, now)
    totals.add(target, counted.totals)


def _unjudged(source: Database, target: Database) -> set[str]:
    """The operations in the source's inbox that have no row in the target."""
    body_of = _column(schema.INBOX, "body")
    waiting = {operation for row in _rows(source, schema.INBOX) for operation in inbox.unpack(body_of(row))}
    known = target.select(schema.OPERATIONS, "operation", [(operation,) for operation in waiting])
    return waiting - {operation for (operation,) in known}
