"""Our own failures stay ours."""

import logging
from functools import cache

log = logging.getLogger("otel_deadline")


@cache
def warn_once(message: str) -> None:
    """For faults that would otherwise repeat with every message or span. Keep the set of messages small."""
    log.warning(message)


def contain(doing: str, error: Exception) -> None:
    """Report a failure by its type alone: logs are exported too, and an exception's text may hold anything."""
    warn_once(f"otel-deadline could not {doing}: {type(error).__name__}")
