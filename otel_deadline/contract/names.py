"""What the name of a wait, a step or a tool says about it. The SDK and the judge must read a name alike."""

import re
from functools import lru_cache
from typing import Final

from .vocabulary import SECOND

SHORTEST_PAUSE: Final = SECOND * 9 // 10
"""Just under `sleep(1)`. Nothing shorter is a pause, whatever its name."""
LONG_PAUSE: Final = 9 * SECOND
"""Longer than a usual model call, and shorter than `sleep(10)`."""

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PERSON = frozenset({"user", "human", "person", "customer", "operator", "reviewer", "approval"})
_RETRY = frozenset({"rate", "ratelimit", "limit", "throttle", "quota", "backoff", "retry", "cooldown", "sleep"})


def words_in(text: str) -> frozenset[str]:
    """The words of `get_status`, `getStatus` or a sentence, in lower case."""
    return frozenset(map(str.lower, _WORDS.findall(text)))


@lru_cache(maxsize=1024)
def shortest_turn(kind: object, name: str | None, has_owner: bool) -> int | None:
    """How long a wait must last to be someone else's turn, after which the same call is a fresh question.

    None for a rate limit or a backoff, in which nobody else acts.
    """
    words = words_in(name or "")
    if kind == "approval" or has_owner or words & _PERSON:
        return SHORTEST_PAUSE
    return None if words & _RETRY else LONG_PAUSE
