from collections.abc import Iterator

from tests.frameworks.expected import COLUMNS, FRAMEWORKS


def frameworks() -> Iterator[tuple[str, ...]]:
    yield "Framework", "Watched by", *COLUMNS
    for framework in FRAMEWORKS.values():
        title = framework.title + (", inside `od.run`" if framework.needs_run else "")
        spans = "its own spans" if framework.spans == "Its own" else f"{framework.spans}'s spans"
        yield title, f"The one line, on {spans}", *framework.line
        if framework.adapter:
            yield "", "The adapter", *framework.adapter
