"""Runs a check of the outcome. One that raises or times out says nothing about it, so no receipt is written."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from otel_deadline._guard import log
from otel_deadline._runtime.context import bind
from otel_deadline._runtime.values import Attributes, Duration, choice, duration, label, seconds
from otel_deadline._runtime.writer import Writer
from otel_deadline.contract.digest import digest
from otel_deadline.contract.vocabulary import ATTRIBUTES


class Outcome(NamedTuple):
    """What a check may return in place of a boolean."""

    verified: bool
    """Whether the check passed."""
    reason: str | None = None
    """A label for why it failed."""
    evidence: object = None
    """What the check saw. Only its digest leaves the process."""

    def __bool__(self) -> bool:
        return bool(self.verified)


AsyncCheck = Callable[[], Awaitable[object]] | Awaitable[object]
Check = Callable[[], object] | bool | Outcome
Pending = Coroutine[Any, Any, bool | None]

_SOURCES = ATTRIBUTES["outcome.source"].choices


def run_check(
    check: Any,
    source: str | None,
    timeout: Duration | None,
    writer: Writer | None,
    key: bytes,
    passed: Callable[[], None] | None = None,
) -> bool | Pending | None:
    source = choice("source", getattr(check, "source", "validator") if source is None else source, _SOURCES)
    limit = None if timeout is None else seconds(duration("timeout", timeout))
    if not (callable(check) or isinstance(check, bool | Outcome) or inspect.isawaitable(check)):
        raise TypeError(f"check must be a function, an awaitable or a boolean, not {type(check).__name__}")
    record = partial(_record, source=source, writer=writer, key=key, passed=passed)
    try:
        result = check
        if callable(check):
            if inspect.iscoroutinefunction(check):
                result = _called(check)
            else:
                result = check() if limit is None else _within(limit, check)
        if type(result) is not bool and inspect.isawaitable(result):
            return _record_later(result, limit, record)
        return record(result)
    except Exception as error:
        _inconclusive(error)
        return None


async def _called(check: Callable[[], Awaitable[object]]) -> object:
    """Put off the call until it is awaited, so that the caller gets an awaitable even if the call raises."""
    return await check()


async def _record_later(
    result: Awaitable[object], limit: float | None, record: Callable[[object], bool | None]
) -> bool | None:
    import asyncio  # Here, so that a program without it does not pay for the import.

    try:
        async with asyncio.timeout(limit):
            return record(await result)
    except Exception as error:
        _inconclusive(error)
        return None


def _record(
    result: object, source: str, writer: Writer | None, key: bytes, passed: Callable[[], None] | None
) -> bool | None:
    if writer is None:  # There was no ticket, so nothing has been verified.
        return None
    verified = bool(result)
    facts: Attributes = {"outcome.verified": verified, "outcome.source": source}
    if isinstance(result, Outcome):
        facts["reason"] = label("reason", result.reason)
        if result.evidence is not None:
            facts["outcome.evidence"] = digest(key, b"evidence", result.evidence)
    writer.write("outcome_checked", facts)
    writer.verified = verified
    if verified and passed:
        passed()
    return verified


def _inconclusive(error: Exception) -> None:
    log.warning("An outcome check ended in %s, so it counts as neither passed nor failed.", type(error).__name__)


def _within(limit: float, check: Callable[[], object]) -> object:
    """Run a blocking check in a daemon thread. It cannot be interrupted, so after `limit` seconds it is left there."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(check())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=bind(ask), name="otel-deadline-check", daemon=True).start()
    return answer.result(min(limit, threading.TIMEOUT_MAX))
