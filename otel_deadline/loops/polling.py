"""Finds the real pauses between a run's calls, which tell polling from a loop.

A pause is time that is not the model's. It is one of:

- a declared wait, or a tool call with no agent at work in it, of `_SHORTEST` or more;
- a call of a tool whose name says that it sleeps or waits;
- a gap of `_SHORTEST_GAP` or more between two tool calls, outside any step, model call or inline handoff.

Time is divided into turns, each of which ends with a tool call or a handoff. Only a step that began in this turn
explains a gap. One that encloses the whole polling loop does not.
"""

import re
from functools import lru_cache

from otel_deadline.contract.vocabulary import SECOND

_SHORTEST = 5 * SECOND
_SHORTEST_GAP = 9 * SECOND
"""Longer than a usual model call that nobody wrapped in a step, and shorter than `sleep(10)`."""
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Turns:
    """A run's turns. `enter` and `leave` take no lock: a race between threads can only misjudge one gap."""

    number = 0
    """How many have ended."""
    last_paused = -1
    """The number of the latest turn that had a pause."""
    _gap = 0
    agents = 0
    """How many model calls and handoffs have begun."""

    def __init__(self, began: int) -> None:
        self._busy: set[object] = set()
        self.idle_since = began
        """When a call, wait or handoff last ended."""

    def enter(self, work: object, now: int, *, is_agent: bool) -> None:
        """Work begins. `is_agent` says that it is a model call or a handoff."""
        if not self._busy:
            self._gap += now - self.idle_since
        self._busy.add(work)
        if is_agent:
            self.agents += 1

    def leave(self, work: object, now: int) -> None:
        self._busy.discard(work)
        self.idle_since = now

    def pause(self) -> None:
        self.last_paused = self.number + 1

    def waited(self, began: int, now: int) -> None:
        if now - began >= _SHORTEST:
            self.pause()

    def used_tool(self, name: str | None, began: int, now: int, agents_before: int) -> None:
        if name and says_it_waits(name):
            self.pause()
        elif self.agents == agents_before:
            self.waited(began, now)

    def end(self, now: int) -> None:
        if self._gap + (0 if self._busy else now - self.idle_since) >= _SHORTEST_GAP:
            self.pause()
        self._busy.clear()
        self._gap, self.idle_since = 0, now
        self.number += 1


@lru_cache(maxsize=1024)
def says_it_waits(name: str) -> bool:
    return any(word.lower() in ("sleep", "wait") for word in _WORDS.findall(name))
