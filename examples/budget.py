"""A search hangs, is cancelled when the margin begins, and the agent answers with what it has.

This needs no processor and no stage: the budget works by itself.
"""

import asyncio

import otel_deadline as od


async def search(source: str) -> str:
    await asyncio.sleep(3600 if source == "archive" else 0)
    return source


async def main() -> None:
    found = []
    async with od.run("research", timeout=3, margin=2, expect=None) as run:
        try:
            for source in "wiki", "archive", "tickets":
                async with run.step("search", timeout=30):
                    found.append(await search(source))
                run.progress(found)
        except (TimeoutError, od.BudgetExhausted):
            run.stop("timeout", condition="search")
        print(f"Answering from {found}, with {run.remaining:.1f} s left")


if __name__ == "__main__":
    asyncio.run(main())
