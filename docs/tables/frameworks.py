from collections.abc import Iterator

from tests.adapters.drivers import FRAMEWORKS
from tests.adapters.endings import ENDINGS


def endings() -> Iterator[tuple[str, ...]]:
    yield "Ending", "Stop cause", "Verdict / reason", *(title for title, _, _ in FRAMEWORKS.values())
    for ending in ENDINGS.values():
        cause = f"`{ending.cause}`" if ending.cause else "Still going"
        conditions = (f"✓ `{condition}`" if condition else "✓" for condition in ending.conditions)
        yield ending.how, cause, f"`{ending.verdict}` / `{ending.reason}`", *conditions
