from collections.abc import Iterator

from otel_deadline.judge import FINDINGS, VERDICTS
from otel_deadline_processor.outputs.wording import URGENT, URGENT_FINDINGS


def urgent() -> Iterator[tuple[str, ...]]:
    yield "Name", "Kind", "Meaning"
    yield from ((f"`{name}`", "verdict", VERDICTS[name].meaning) for name in URGENT)
    yield from ((f"`{name}`", "finding", FINDINGS[name]) for name in URGENT_FINDINGS)
