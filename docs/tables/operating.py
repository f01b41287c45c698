from collections.abc import Iterator

from otel_deadline.judge import FINDINGS, URGENT_FINDINGS, VERDICTS


def urgent() -> Iterator[tuple[str, ...]]:
    yield "Name", "Kind", "Meaning"
    yield from ((f"`{name}`", "verdict", VERDICTS[name].meaning) for name in VERDICTS if VERDICTS[name].needs_person)
    yield from ((f"`{name}`", "finding", FINDINGS[name]) for name in URGENT_FINDINGS)
