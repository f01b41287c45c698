"""Read files, judge each operation in them, and print the units."""

import io
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

import msgspec

from otel_deadline.contract.receipt import Receipt
from otel_deadline.judge import judge
from otel_deadline_processor.cli.changes import changes_table
from otel_deadline_processor.cli.replay_surroundings import SavedSurroundings
from otel_deadline_processor.engine.policy.file import PolicyFile
from otel_deadline_processor.engine.policy.trial import MOST_RETRACED, pinned_lookup, trial
from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.from_spans.notes import Note
from otel_deadline_processor.from_spans.receipts import receipts_of
from otel_deadline_processor.from_spans.runs import runs_in
from otel_deadline_processor.ingest import Batch, Keys
from otel_deadline_processor.ingest.files import read_file
from otel_deadline_processor.outputs.table import table
from otel_deadline_processor.outputs.views import describe, instant
from otel_deadline_processor.outputs.wording import printable
from otel_deadline_processor.store.records import pack, unpack_receipts

_unpack_notes = msgspec.msgpack.Decoder(list[Note]).decode


def replay_files(
    files: Sequence[str],
    now: int,
    *,
    keys: Keys | None,
    as_json: bool,
    policy: PolicyFile | None = None,
    read_spans: bool = False,
) -> None:
    """Print the units in `files` as of `now`, checking signatures with `keys` and comparing with `policy` if given.

    With `read_spans`, agent spans are judged too. Raises `SetupError` if a file cannot be read.
    """
    messages = _Messages()
    evidence = _Evidence(now, os.urandom(32) if read_spans else None)
    try:
        for file in files:
            _read(file, evidence, keys, messages)
        evidence.read_traces()
        if not evidence.operations:
            messages.say(evidence.why_empty())
        elif as_json:
            # On a terminal, the lines themselves are the progress.
            for unit in _units(evidence, policy, messages, progress=not sys.stdout.isatty()):
                print(json.dumps(unit))
        else:
            text = (changes_table if policy else table)(list(_units(evidence, policy, messages)))
            messages.erase()
            print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    finally:
        messages.erase()


class _Evidence:
    """Every operation's receipts. Any line may add to any operation, so all are kept to the end, packed."""

    def __init__(self, now: int, span_secret: bytes | None) -> None:
        self.now = now
        self.span_secret = span_secret
        self._traces: dict[bytes, list[bytes]] = {}
        self.operations: dict[str, list[bytes]] = {}
        self.pinned: dict[str, dict[str | None, dict[str, Any]]] = {}
        """The terms that an export says the stage had pinned."""
        self.surroundings = SavedSurroundings(lambda: map(self.receipts, self.operations))
        self._later = self._skipped = 0

    def add(self, batch: Batch) -> None:
        now = self.now
        for operation, receipts in batch.receipts.items():
            # Keep a receipt that had arrived by `now` though it is dated later: it is the evidence of `clock_skew`.
            known = [r for r in receipts if r.time <= now or (r.arrived is not None and r.arrived <= now)]
            self._later += len(receipts) - len(known)
            if known:
                self.operations.setdefault(operation, []).append(pack(known))
        for trace, notes in batch.notes.items():
            ended = [note for note in notes if note.end <= now]
            self._later += len(notes) - len(ended)
            self._traces.setdefault(trace, []).append(pack(ended))
        self.pinned.update(batch.pinned)
        self.surroundings.add(batch)
        self._skipped += batch.skipped

    def read_traces(self) -> None:
        """Add the runs that the agent spans show, oldest first."""
        found = []
        while self._traces:
            trace, parts = self._traces.popitem()
            for run in runs_in(trace, {note.span: note for part in parts for note in _unpack_notes(part)}):
                if receipts := receipts_of(run):
                    found.append((receipts[0].time, run.operation, pack(receipts)))
        for _, operation, packed in sorted(found):
            self.operations[operation] = [packed]

    def receipts(self, operation: str) -> list[Receipt]:
        return [receipt for part in self.operations[operation] for receipt in unpack_receipts(part)]

    def why_empty(self) -> str:
        if self._later:
            return f"no receipts up to {instant(self.now)}; {self._later:,} dated later (see --at)"
        if self.span_secret:
            return (
                f"no receipts and no agent's run found in {self._skipped:,} spans; docs/agent-spans.md says what counts"
            )
        hint = ". To judge an agent by its usual spans, use --read-spans" if self._skipped else ""
        return f"no receipts found, and {self._skipped:,} other spans; receipts have the scope otel_deadline{hint}"


class _Messages:
    """Warnings and progress, on standard error: in a terminal one line, rewritten; in a log a line now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._due = monotonic() + (0.5 if self._terminal else 2)
        self._shown = False

    def say(self, message: str) -> None:
        self.erase()
        print(f"otel-deadline: {printable(message)}", file=sys.stderr)

    def due(self) -> bool:
        return monotonic() >= self._due

    def progress(self, message: str) -> None:
        self._due = monotonic() + (0.2 if self._terminal else 5)
        if self._terminal:
            self.erase()
            print(printable(message)[-79:], end="", file=sys.stderr, flush=True)
            self._shown = True
        else:
            self.say(message)

    def erase(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = False


def _read(path: str, evidence: _Evidence, keys: Keys | None, messages: _Messages) -> None:
    name = "<stdin>" if path == "-" else path
    refused: Counter[str] = Counter()
    first_line: dict[str, int] = {}
    try:
        with io.BufferedReader(io.FileIO(0 if path == "-" else path, closefd=path != "-"), 2**20) as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else 0
            for line, batch in read_file(file, name, messages.say, keys, evidence.span_secret):
                evidence.add(batch)
                for cause, count in batch.refused.items():
                    refused[cause] += count
                    first_line.setdefault(cause, line)
                if messages.due():
                    share = f" ({min(file.tell() / size, 1):.0%})" if size else ""
                    messages.progress(f"reading {name}, line {line:,}{share}")
    except OSError as error:
        raise SetupError(f"{name}: {error.strerror}") from None
    for cause, count in refused.items():
        more = f" (and {count - 1:,} more like it)" if count > 1 else ""
        messages.say(f"{name}:{first_line[cause]}: a receipt was left out: {cause}{more}")


def _units(
    evidence: _Evidence, policy: PolicyFile | None, messages: _Messages, *, progress: bool = True
) -> Iterator[dict[str, Any]]:
    too_large, tasks = 0, set()
    for number, operation in enumerate(evidence.operations):
        receipts, pinned = evidence.receipts(operation), evidence.pinned.get(operation, {})
        answers = evidence.surroundings.of(operation, receipts)
        if policy:
            units, comparisons = trial(policy, receipts, pinned, evidence.now, answers)
            too_large += len(receipts) > MOST_RETRACED
            tasks |= {unit.task for unit in units.values()}
        else:
            units, comparisons = (
                judge(receipts, evidence.now, pinned_lookup(pinned), answers.as_of(evidence.now)).units,
                None,
            )
        for unit in sorted(units.values(), key=lambda u: (u.handoff_id is not None, u.began_at, u.handoff_id)):
            described = describe(operation, unit)
            yield described | comparisons[unit.handoff_id] if comparisons else described
        if progress and messages.due():
            messages.progress(f"judging operation {number + 1:,} of {len(evidence.operations):,}")
    if too_large:
        messages.say(
            f"operations of over {MOST_RETRACED} receipts are compared at the last instant only: {too_large:,}"
        )
    if policy and (unused := [task for task in policy.tasks if task not in tasks]):
        messages.say(f"the policy names tasks that no unit here has: {', '.join(unused)}")
