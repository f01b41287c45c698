"""Runs a check of the outcome. One that raises or times out says nothing about it, so no receipt is written."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, NamedTuple

from otel_deadline._context import bind
from otel_deadline._contract.vocabulary import ATTRIBUTES
from otel_deadline._digest import digest
from otel_deadline._guard import log
from otel_deadline._values import Duration, choice, duration, label, seconds
from otel_deadline._writer import Writer

AsyncCheck = Callable[[], Awaitable[object]] | Awaitable[object]
Check = Callable[[], object] | bool
Pending = Coroutine[Any, Any, bool | None]


class Outcome(NamedTuple):
    """What a check may return in place of a boolean."""

    verified: bool
    reason: str | None = None
    """A label for why it failed."""
    evidence: object = None
    """What the check saw. Only its digest leaves the process."""

    def __bool__(self) -> bool:
        return bool(self.verified)


def run_check(
    check: object, source: str | None, timeout: Duration | None, writer: Writer | None, key: bytes
) -> bool | Pending | None:
    if source is None:
        source = getattr(check, "source", "validator")
    source = choice("source", source, ATTRIBUTES["outcome.source"].choices)
    limit = seconds(duration("timeout", timeout))
    if not (callable(check) or inspect.isawaitable(check) or isinstance(check, bool | Outcome)):
        raise TypeError(f"check must be a function, an awaitable or a boolean, not {type(check).__name__}")

    def record(result: object) -> bool:
        outcome = result if isinstance(result, Outcome) else Outcome(bool(result))
        if writer is not None:
            evidence = None if outcome.evidence is None else digest(key, b"evidence", outcome.evidence)
            facts = {"outcome.source": source, "outcome.evidence": evidence, "reason": label("reason", outcome.reason)}
            writer.write("outcome_checked", {"outcome.verified": bool(outcome), **facts})
        return bool(outcome)

    async def finish(start: Callable[[], Awaitable[object]]) -> bool | None:
        try:
            async with asyncio.timeout(limit):
                return record(await start())
        except Exception as error:
            _inconclusive(error)
            return None

    if inspect.iscoroutinefunction(check):
        return finish(check)
    try:
        result: Any = (check() if limit is None else _within(limit, check)) if callable(check) else check
        return finish(lambda: result) if inspect.isawaitable(result) else record(result)
    except Exception as error:
        _inconclusive(error)
        return None


def _inconclusive(error: Exception) -> None:
    log.warning("An outcome check ended in %s, so it counts as neither passed nor failed.", type(error).__name__)


def _within(limit: float, check: Callable[[], object]) -> object:
    """Blocking code cannot be interrupted, so it is left behind, in a thread that does not hold up the exit."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(check())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=bind(ask), name="otel-deadline-check", daemon=True).start()
    return answer.result(min(limit, threading.TIMEOUT_MAX))
