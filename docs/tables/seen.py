"""What is seen of each framework, from the results that the tests assert."""

from collections.abc import Iterator

from tests.frameworks.expected import COLUMNS, FRAMEWORKS, YES

_MISSED = {
    "Loop": "loops",
    "Hung tool named": "a hung tool's name",
    "Step limit": "the step limit",
    "Loop, then limit": "the finding `looped`",
}


def _missed(cells: tuple[str, ...] | None) -> str:
    if cells is None:
        return "(No adapter)"
    missed = [_MISSED[column] for column, cell in zip(COLUMNS, cells, strict=True) if cell != YES]
    return ", ".join(missed) or "Nothing"


def frameworks() -> Iterator[tuple[str, ...]]:
    yield "Framework", "Its adapter misses", "Its spans come from", "Those spans miss"
    for framework in FRAMEWORKS.values():
        title = framework.title + (", inside `od.run`" if framework.needs_run else "")
        source = "Itself" if framework.spans == "Its own" else framework.spans
        yield title, _missed(framework.adapter), source, _missed(framework.line)
