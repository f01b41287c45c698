"""Finding units from whatever a person has pasted, and the operations on either side of a call between services."""

import re
from collections.abc import Iterable, Mapping
from typing import Final, Literal, NamedTuple

from otel_deadline.contract.receipt import Receipt
from otel_deadline.judge import Caller, Judgement
from otel_deadline_processor.store import operations, search
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import State, UnitRow, unpack_parts

MOST_MATCHES: Final = 100
MOST_SEARCHED: Final = 10_000
SHORTEST_PREFIX: Final = 4

_MOST_TRACES = 20
_IN_A_LONGER_TEXT = (
    re.compile(r"/(?:operations|traces?)/([0-9a-f]{4,32})\b"),
    re.compile(r"\b[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}\b"),  # A traceparent.
    re.compile(r"(?:id|operation|handoff|trace)\"?[ :=]+\"?([0-9a-f]{16,32})\b"),  # From a log, or `explain`.
)
_HANDOFF_IN_A_LINK = re.compile(r"[?&]handoff=([0-9a-f]{16})\b")


class Match(NamedTuple):
    by: Literal["operation_id", "ref", "handoff_id", "trace_id", "prefix"]
    row: UnitRow


class Calls(NamedTuple):
    """What an operation's receipts, and those of others, claim about calls between them. No verdict rests on it."""

    caller: tuple[str, str | None] | None = None
    """The IDs of the operation and the handoff that called this one."""
    caller_row: UnitRow | None = None
    """That unit, if it is in this store."""
    callees: tuple[tuple[str | None, UnitRow], ...] = ()
    """The runs that this operation called, each with the handoff that made the call."""
    more_callees: bool = False


def hex_id(pasted: str) -> str | None:
    """The hex digits of the ID that `pasted` is or holds, or None if there are none."""
    text = search.unquoted(pasted).lower()
    for pattern in _IN_A_LONGER_TEXT:
        if found := pattern.search(text):
            return found[1]
    digits = re.sub(r"[\s-]", "", search.unquoted(text.strip(".,;:()[]{}\u2026"))).removeprefix("0x")
    return digits if re.fullmatch("[0-9a-f]{1,32}", digits) else None


def find(db: Database, pasted: str) -> list[Match]:
    """One unit of each operation that `pasted` could mean, newest first: at most one more than `MOST_MATCHES`."""
    digits, most = hex_id(pasted), MOST_MATCHES + 1
    matches: dict[str, Match] = {}
    if digits and len(digits) == 32 and (state := search.states(db, [digits]).get(digits)):
        linked = _HANDOFF_IN_A_LINK.search(pasted.lower())
        if row := _row(state, linked[1] if linked else None):
            return [Match("operation_id", row)]  # Nobody can hide an operation by giving a run its ID as a ref.
    for row in sorted(with_ref(db, pasted, most), key=lambda row: (bool(row.handoff), row.began)):
        matches.setdefault(row.operation, Match("ref", row))
    if digits and len(digits) >= 16:
        for operation, state in _having(db, search.id_key(digits), most).items():
            if row := _row(state, digits):
                matches.setdefault(operation, Match("handoff_id" if row.handoff == digits else "trace_id", row))
    if digits and len(digits) >= SHORTEST_PREFIX and not matches:
        for operation, state in search.states(db, search.operations_from(db, digits, most)).items():
            if row := _row(state, None):
                matches[operation] = Match("prefix", row)
    return sorted(matches.values(), key=lambda match: match.row[:3], reverse=True)[:most]


def with_ref(db: Database, ref: str, most: int = MOST_SEARCHED) -> list[UnitRow]:
    """The units with this ref, of up to `most` operations. Case counts only if some ref is spelled just so."""
    plain = search.plain_ref(ref)
    rows = [row for row in _rows(_having(db, search.ref_key(ref), most)) if search.plain_ref(row.ref or "") == plain]
    return [row for row in rows if row.ref in (ref, search.unquoted(ref))] or (rows if plain else [])


def in_trace(db: Database, trace_id: str) -> list[UnitRow]:
    """All units of the operations that have a receipt in this trace."""
    return list(_rows(_having(db, search.id_key(trace_id), MOST_SEARCHED)))


def calls(db: Database, operation: str, judgement: Judgement) -> Calls:
    """Who called this operation, and whom it called. Only one step is followed, so a cycle of claims is harmless."""
    spans = _own_spans(receipt for unit in judgement.units.values() for receipt in unit.receipts)
    traces = list(dict.fromkeys(trace for trace, _ in spans if trace))[:_MOST_TRACES]
    candidates = search.operations_with(db, list(map(search.caller_key, [operation, *traces])), MOST_MATCHES + 1)
    callees = []
    for callee, state in search.states(db, candidates).items():
        if callee != operation and (claim := state.caller) and (row := _row(state, None)):
            if claim.operation == operation:
                callees.append((claim.handoff if claim.handoff in judgement.units else None, row))
            elif (claim.trace, claim.span) in spans:
                callees.append((spans[claim.trace, claim.span], row))
    callees.sort(key=lambda callee: callee[1][:3])

    run = judgement.units.get(None)
    caller = _identify(db, run.caller) if run and run.caller else None
    if caller and caller[0] == operation:
        caller = None
    found = search.states(db, [caller[0]]).get(caller[0]) if caller else None
    row = _row(found, caller[1]) if caller and found else None
    return Calls(caller, row, tuple(callees[:MOST_MATCHES]), len(callees) > MOST_MATCHES)


def _identify(db: Database, claim: Caller) -> tuple[str, str | None] | None:
    """The operation and handoff that a claim names, by their IDs or by their span."""
    if claim.operation:
        return claim.operation, claim.handoff
    for operation in search.operations_with(db, [search.id_key(claim.trace or "0")], _MOST_TRACES):
        if row := operations.find(db, operation):
            spans = _own_spans(unpack_parts(operations.stored_parts(db, [row]).get(operation, [])))
            if (claim.trace, claim.span) in spans:
                return operation, spans[claim.trace, claim.span]
    return None


def _own_spans(receipts: Iterable[Receipt]) -> dict[tuple[str | None, str | None], str | None]:
    """The handoff ID of each unit, by the trace ID and span ID of its own span: the parent of its opening receipt."""
    return {
        (receipt.context[:16].hex(), receipt.context[24:].hex()): receipt.handoff
        for receipt in receipts
        if receipt.event in ("started", "accepted") and receipt.trusted and receipt.context[24:]
    }


def _having(db: Database, key: int, most: int) -> dict[str, State]:
    return search.states(db, search.operations_with(db, [key], most))


def _rows(states: Mapping[str, State]) -> Iterable[UnitRow]:
    return (published.row for state in states.values() for published in state.published_units.values())


def _row(state: State, handoff: str | None) -> UnitRow | None:
    """The row of that handoff or, if there is none, of the run or whichever unit is known."""
    units = state.published_units
    published = units.get(handoff or "") or units.get("") or next(iter(units.values()), None)
    return published.row if published else None
