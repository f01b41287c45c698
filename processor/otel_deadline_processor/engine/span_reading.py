"""The step of a sweep that turns newly stored notes on spans into operations to judge.

It runs in the sweep's transaction. So the notes leave their inbox, and a run's receipts are replaced and judged, all
or not at all.
"""

import logging
from contextlib import suppress
from operator import attrgetter

import msgspec

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import FINISHES, RESOLVED
from otel_deadline_processor import limits
from otel_deadline_processor.from_spans.notes import WATCHED, Note
from otel_deadline_processor.from_spans.receipts import receipts_of
from otel_deadline_processor.from_spans.runs import Run, operation_id, runs_in
from otel_deadline_processor.store import inbox, meta, operations, traces
from otel_deadline_processor.store.database import Database
from otel_deadline_processor.store.records import OperationRow, State, pack, unpack_parts, unpack_state
from otel_deadline_processor.store.schema import RECEIPTS
from otel_deadline_processor.store.traces import Trace

_log = logging.getLogger(__name__)

_NOTES_A_SWEEP = 20_000
_END = attrgetter("end")


def claim_runs(db: Database, now: int) -> tuple[list[OperationRow], dict[str, list[bytes]], bool]:
    """Lock the operations that new spans change, and delete the receipts that their spans gave before.

    Return their rows, all the receipts that each now has, and whether more spans may be waiting. An operation is left
    with none if its run has turned out to be a handoff of another, or to be watched by the SDK.
    """
    arrived, more = traces.take(db, _NOTES_A_SWEEP)
    claimed = traces.claim(db, arrived, now)
    new: dict[str, list[bytes]] = {}
    absorbed: dict[str, set[str]] = {}
    for trace_id, trace in claimed.items():
        try:
            new |= _read(trace_id, trace, arrived[trace_id], now, absorbed)
        except Exception:  # One trace must not hold up the others. Its notes are kept for its next span.
            _log.exception("the spans of trace %s could not be read", trace_id.hex())
    traces.save(db, claimed, now)
    rows = operations.claim(db, new, now)
    for operation, parts in operations.stored_parts(db, rows).items():
        if new[operation] != [inbox.WAKE] and (kept := _written_by_people(parts)):
            new[operation].append(pack(kept))
    db.delete(RECEIPTS, [(row.born, row.operation) for row in rows if row.parts])
    by_id = {row.operation: row._replace(parts=0) for row in rows}
    if absorbed:
        _carry_over_measurements(by_id, absorbed, meta.read(db).get(meta.EXPIRED_THROUGH, 0))
    return list(by_id.values()), new, more


def _carry_over_measurements(rows: dict[str, OperationRow], absorbed: dict[str, set[str]], floor: int) -> None:
    """Counters cannot be taken back, so a caller must not count the stops and tokens of its sub-agents again."""
    for operation in absorbed.keys() & rows.keys():
        row = rows[operation]
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # A damaged state is reported when it is judged.
            state = unpack_state(row.state) if row.state else State(floor=floor)
            for earlier in absorbed[operation]:
                if earlier in rows and rows[earlier].state:
                    its = unpack_state(rows[earlier].state)
                    stops = {(each.row.task, each.measured[1]) for each in its.published_units.values()}
                    state.measured_as_runs |= stops
                    if earlier != operation:
                        (read, written), (its_read, its_written) = state.measured_tokens, its.measured_tokens
                        state.measured_tokens = read + its_read, written + its_written
            rows[operation] = row._replace(state=pack(state))


def _written_by_people(parts: list[bytes]) -> list[Receipt]:
    try:
        return [receipt for receipt in unpack_parts(parts) if receipt.event in (RESOLVED, "outcome_checked")]
    except (msgspec.DecodeError, UnicodeDecodeError):  # The damaged receipts are about to be replaced.
        return []


def _read(
    trace_id: bytes, trace: Trace, arrived: list[Note], now: int, absorbed: dict[str, set[str]]
) -> dict[str, list[bytes]]:
    """Add the notes to `trace`, and return the receipts of the runs that they change.

    `absorbed` gets, by operation, the earlier operations that have turned out to be its handoffs.
    """
    notes = {note.span: note for note in (*arrived, *trace.notes) if note.end > trace.floor or note.span == WATCHED}
    trace.notes = [notes[WATCHED]] if WATCHED in notes else list(notes.values())
    runs, changed, states = runs_in(trace_id, notes), {}, {}
    for run in runs:
        operation, extent = _operation_of(run, trace), (len(run.notes), max(map(_END, run.notes)))
        if (before := trace.runs.get(operation)) and before[:2] == extent:
            states[operation] = before
            continue
        receipts = receipts_of(run, now)
        states[operation] = (*extent, bool(receipts))
        if receipts:
            finished = run.agents[0].note and receipts[-1].facts.get("stop.cause") in FINISHES
            if not finished or operation != run.operation:
                trace.early_ids[run.agents[0].span] = operation
            changed[operation] = [pack(receipts)]
            ids = (trace.early_ids.get(each.span) or operation_id(trace_id, each.span) for each in run.agents[1:])
            if earlier := trace.runs.keys() & ids:
                absorbed[operation] = earlier
    for operation, (_, _, had_receipts) in trace.runs.items():
        if had_receipts and not (operation in states and states[operation][2]):
            changed[operation] = [inbox.WAKE]
    trace.runs = states
    if len(trace.notes) > limits.SPANS_IN_A_TRACE:
        _drop_older_half(trace, runs)
    return changed


def _operation_of(run: Run, trace: Trace) -> str:
    """A new run takes over the ID of a part of it that was shown early, since a notification may link to that."""
    own = run.operation
    if trace.early_ids and not (own in trace.runs and trace.runs[own][2]):
        for span in (run.agents[0].span, *(note.span for note in run.notes)):
            if span in trace.early_ids:
                return trace.early_ids[span]
    return own


def _drop_older_half(trace: Trace, runs: list[Run]) -> None:
    """A run that has ended and loses spans keeps its receipts as they are, and is not read again."""
    trace.floor = sorted(map(_END, trace.notes))[-limits.SPANS_IN_A_TRACE // 2]
    trace.notes = []
    for run in runs:
        kept = [note for note in run.notes if note.end > trace.floor]
        if not kept or (run.agents[0].note and len(kept) < len(run.notes)):
            trace.runs.pop(_operation_of(run, trace), None)
        else:
            trace.notes += kept
    trace.early_ids = {span: operation for span, operation in trace.early_ids.items() if operation in trace.runs}
