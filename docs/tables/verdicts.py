"""The tables in docs/verdicts.md and the judge's README."""

from collections.abc import Iterator

from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND
from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline.judge.verdicts import ROWS


def verdicts() -> Iterator[tuple[str, ...]]:
    yield "Verdict", "Meaning", "Next action", "Needs a person"
    for name, verdict in VERDICTS.items():
        yield f"`{name}`", verdict.meaning, verdict.next_action or "None", "yes" if verdict.needs_person else "no"


def rows() -> Iterator[tuple[str, ...]]:
    yield "Row", "Evidence", "Verdict / reason"
    for number, (row, outcomes) in enumerate(ROWS.items(), 1):
        yield str(number), " ".join(str(row.__doc__).split()), outcomes


def findings() -> Iterator[tuple[str, ...]]:
    yield "Finding", "Meaning"
    for name, meaning in FINDINGS.items():
        yield f"`{name}`", meaning


def defaults() -> Iterator[tuple[str, ...]]:
    yield "Term", "Default"
    for name, value in DEFAULT_TERMS.items():
        yield f"`{name}`", f"{value // SECOND} s"
