"""The endings in docs/frameworks.md. The tests drive each real framework through every one, in each of its modes."""

from collections.abc import Iterator

from tests.adapters.endings import ENDINGS


def endings() -> Iterator[tuple[str, ...]]:
    yield "Ending", "Stop cause", "Verdict / reason"
    for ending in ENDINGS.values():
        yield ending.how, f"`{ending.cause}`" if ending.cause else "", f"`{ending.verdict}` / `{ending.reason}`"
