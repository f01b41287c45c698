"""The tables in docs/verdicts.md."""

from collections.abc import Iterator

from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND
from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline.judge.verdicts import ROWS


def verdicts() -> Iterator[tuple[str, ...]]:
    yield "Verdict", "Meaning", "Next action", "Worth a page"
    for name, (meaning, next_action, page, _) in VERDICTS.items():
        yield f"`{name}`", meaning, next_action or "None", "yes" if page else "no"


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
