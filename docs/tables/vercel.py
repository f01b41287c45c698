from collections.abc import Iterator

from tests.vercel.endings import ENDINGS


def endings() -> Iterator[tuple[str, ...]]:
    yield "Ending", "Stop cause", "Condition", "Verdict / reason"
    for ending in ENDINGS.values():
        cause, condition = (f"`{name}`" if name else "" for name in (ending.cause, ending.condition))
        yield ending.how, cause, condition, f"`{ending.verdict}` / `{ending.reason}`"
