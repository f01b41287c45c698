"""Finds the real pauses between a run's calls, which tell polling from a loop.

A pause is time that is not the model's. README.md lists the kinds.

Time is divided into turns, each of which ends with a tool call or a handoff. A turn's *gap* is its time outside any
model call, tool call, handoff or step. A step may be a model call under another name, so it explains its time, unless
other work begins inside it. How long a gap must be to count as a pause depends on what else it could be:

| The run | A pause is a gap of |
|---|---|
| Shows no model calls, so the gap may be one | 9 s |
| Shows its model calls | 5 s, or any length if the model was not asked in between (see `is_code_polling`) |
| Is in a step that says it polls, was seen asleep, or only waits between its calls | 1 s |
"""

from functools import lru_cache

from otel_deadline.contract.names import LONG_PAUSE, SHORTEST_PAUSE, words_in
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.loops.results import as_data

_BESIDE_A_MODEL = SECOND * 9 // 2
_REAL_GAP = SECOND // 20
_SLOW_TOOL = 15 * SECOND
_ARGUMENTS_READ = 16
_CHARACTERS_READ = 1000

_WAITS = frozenset({"sleep", "sleeping", "wait", "waiting", "poll", "polling", "backoff", "pause", "delay"})
_MODEL = frozenset(
    {"model", "llm", "chat", "completion", "completions", "generate", "think", "inference"}
    | {"openai", "gpt", "anthropic", "claude", "gemini"}
)


class Turns:
    """A run's turns. Its methods take no lock: a race between threads can only misjudge one gap."""

    number = 0
    """How many have ended."""
    last_paused = -1
    """The number of the latest turn that had a pause."""
    agents = 0
    """How many model calls and handoffs have begun."""
    asked_after = -1
    """How many turns had ended when the latest of those began."""
    shows_models = False
    seen_asleep = False
    """Whether the run's code was found in a sleep since the last thing that was new."""
    _waited_to_retry = False
    _last_with_gap = -1
    _gap = _in_short_waits = _polling_steps = 0
    _step: object = None
    """The open step in which nothing else has begun."""
    _step_ended_after = -1

    def __init__(self, began: int) -> None:
        self._busy: set[object] = set()
        self.idle_since = began
        """When a call, step or handoff last began or ended."""

    def enter(self, work: object, now: int, *, is_agent: bool, is_handoff: bool = False) -> None:
        """A tool call begins or, with `is_agent`, a model call or a handoff."""
        if not self._busy:
            self._gap += now - self.idle_since
        self._busy.add(work)
        self.idle_since, self._step = now, None
        if is_agent:
            self.agents += 1
            self.asked_after = self.number
            if not is_handoff:
                self.shows_models = True

    def leave(self, work: object, now: int) -> None:
        self._busy.discard(work)
        self.idle_since = now

    def enter_step(self, step: object, name: str | None, now: int) -> None:
        if not self._busy:
            self._gap += now - self.idle_since
        self.idle_since, self._step = now, step
        if (kind := _kind_of_step(name)) == "model":
            self.agents += 1
            self.asked_after, self.shows_models = self.number, True
        elif kind == "pause":
            self._polling_steps += 1

    def leave_step(self, step: object, name: str | None, began: int, now: int) -> None:
        kind = _kind_of_step(name)
        if kind == "pause":
            self._polling_steps -= 1
            self.ran_step(name, now - began)
        if kind == "model" or (step is self._step and kind is None):
            self._step_ended_after = self.number
        elif not self._busy:
            self._gap += now - self.idle_since
        self.idle_since, self._step = now, None

    def ran_step(self, name: str | None, took: int) -> None:
        """A step or a graph's node has ended."""
        if took >= SHORTEST_PAUSE and _kind_of_step(name) == "pause":
            self.pause()

    def pause(self) -> None:
        self.last_paused = self.number + 1

    def waited(self, length: int, *, is_retry: bool) -> None:
        """A declared wait has ended. With `is_retry` it was for a rate limit or a backoff, as a loop has them too."""
        self._waited_to_retry = self._waited_to_retry or is_retry
        if length >= LONG_PAUSE:
            self.pause()
        elif not self._busy:
            self._in_short_waits += length

    def used_tool(
        self, name: str | None, took: int, agents_before: int, *, failed: bool = False, arguments: object = None
    ) -> None:
        """A tool call has ended. Its time is no pause if a model or a sub-agent worked in it."""
        if took < SHORTEST_PAUSE or self.agents != agents_before:
            return
        says_so = "wait" in _words_in_arguments(arguments) or (
            name and (says_it_waits(name) or "status" in words_in(name))
        )
        if has_slept(arguments, took) or (not failed and (says_so or took > _SLOW_TOOL)):
            self.pause()

    def end(self, now: int) -> None:
        gap = self._gap if self._busy else self._gap + now - self.idle_since
        if gap >= _REAL_GAP:
            self._last_with_gap = self.number + 1
            if gap >= SHORTEST_PAUSE and self._is_pause(gap):
                self.pause()
        self._busy.clear()
        self._gap = self._in_short_waits = 0
        self._waited_to_retry = False
        self.idle_since = now
        self.number += 1

    def _is_pause(self, gap: int) -> bool:
        if self._polling_steps or self.seen_asleep:
            return True
        undeclared = gap - self._in_short_waits
        if self.shows_models:
            return undeclared >= _BESIDE_A_MODEL
        # A short wait excuses nothing, unless it is all that happens between two checks.
        only_waited = undeclared < SHORTEST_PAUSE and self.number not in (self._step_ended_after, self.asked_after)
        return undeclared >= LONG_PAUSE or (only_waited and (gap >= _BESIDE_A_MODEL or not self._waited_to_retry))

    def is_between_calls(self) -> bool:
        return not self._busy and self._step is None

    def is_unasked(self, since: int) -> bool:
        """Whether the run shows its model calls, and has made none since turn `since` ended."""
        return self.shows_models and self.asked_after < since

    def is_code_polling(self, last_seen: int) -> bool:
        """Whether a call that was last made in turn `last_seen` has come again after a gap, with no model call."""
        return self.is_unasked(last_seen) and self._last_with_gap > last_seen


@lru_cache(maxsize=1024)
def says_it_waits(name: str) -> bool:
    """Whether a tool's name says that it sleeps, waits or polls."""
    return not words_in(name).isdisjoint(_WAITS)


def has_slept(arguments: object, took: int) -> bool:
    """Whether a tool was asked to sleep, and took long enough to have. It has then paused, even if it failed."""
    return took >= SHORTEST_PAUSE and "sleep" in _words_in_arguments(arguments)


@lru_cache(maxsize=1024)
def _kind_of_step(name: str | None) -> str | None:
    words = words_in(name or "")
    if words & _MODEL:
        return "model"
    return "pause" if words & _WAITS or words >= {"back", "off"} else None


def _words_in_arguments(arguments: object) -> frozenset[str]:
    parts = [as_data(arguments)]
    for part in parts:  # Grows as it goes.
        if len(parts) < _ARGUMENTS_READ:
            if type(part) is dict:
                parts += part.values()
            elif type(part) is list or type(part) is tuple:
                parts += part[:_ARGUMENTS_READ]
    return words_in(" ".join(part[:_CHARACTERS_READ] for part in parts[:_ARGUMENTS_READ] if type(part) is str))
