"""The endings in docs/vercel.md. The tests drive the real `ai` package through every one, in all four ways to call."""

from collections.abc import Iterator

from tests.vercel.endings import ENDINGS


def endings() -> Iterator[tuple[str, ...]]:
    by_verdict: dict[str, list[str]] = {}
    for ending in ENDINGS.values():
        condition = f" (`{ending.condition}`)" if ending.condition else ""
        by_verdict.setdefault(f"`{ending.verdict}` / `{ending.reason}`", []).append(ending.how + condition)
    yield "Verdict / reason", "Endings, with the condition that is recorded"
    for verdict, ways in by_verdict.items():
        yield verdict, "<br>".join(ways)
