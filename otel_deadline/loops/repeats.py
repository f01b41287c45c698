"""What a run has reported before, and for how many calls and how long it has only repeated that.

It writes no receipts, and knows of no other run. docs/loops.md gives the rules, and `progress` applies them.
"""

from collections import OrderedDict
from collections.abc import Hashable

from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import DEFAULT_TERMS, FEWEST_REPEATS, default_repeat_window

_NEVER = 2**63
_FEWEST_ROUNDS = 5
_MOST_ECHOES = 16
"""How often one reply of a model is believed to ask for the same call. More than that is the code's own loop."""

RECENT = 1024
"""How many fingerprints a run remembers, and so the longest cycle that it recognises."""


class Recent(OrderedDict[Hashable, int]):
    """The latest fingerprints, each with the turn in which it was last seen."""

    def see(self, fingerprint: Hashable, turn: int = 0) -> int | None:
        """Remember a fingerprint, and return when it was seen before, or None if it is new."""
        before = self.pop(fingerprint, None)
        self[fingerprint] = turn
        if len(self) > RECENT:
            self.popitem(last=False)
        return before


class Streak:
    """The repeats since the last thing that was new. Each such thing begins a new `Streak`.

    Calls that overlap, or that one reply of the model asked for, are one *round*: none could learn from the others.
    """

    count = 0
    """The calls in a row that brought nothing new, not counting those that followed a pause. Until there have been
    `_FEWEST_ROUNDS`, a round counts as one call."""
    name: str | None = None
    """The tool or handoff of those calls, if it was always the same one."""
    has_repeats = False
    """Whether anything has been repeated, counted or not."""
    returns = 0
    """How often the run has gone back to a call that failed, after another had failed in between."""
    nodes: frozenset[str] = frozenset()
    """The nodes of a graph that have repeated."""
    _name_before_last: str | None = None
    _timed_repeats = _calls = _rounds = _echoes = 0
    _spent = 0

    def __init__(self, began: int, waited: int, turn: int) -> None:
        self._began = began
        self._waited_before = waited
        self.turn = turn
        self.round_began = turn
        """The turn of the latest round's first call. Before any repeat, that of the thing that was new."""

    def add(self, name: str | None, turn: int, *, same_round: bool) -> None:
        if not same_round:
            self._rounds += 1
            self.round_began = turn
            if self._echoes <= _MOST_ECHOES:
                self._echoes = 0
        elif not self._rounds:  # It came together with something new.
            return
        self._calls += 1
        self.count = self._calls if self._rounds >= _FEWEST_ROUNDS else self._rounds
        self._name_before_last = self.name
        self.rename_last(name)

    def rename_last(self, name: str | None) -> None:
        self.name = name if self._calls == 1 or name == self._name_before_last else None

    def spins(self) -> bool:
        """Note a call that came again with no model call in between, and say if there have been too many of those."""
        self._echoes += 1
        return self._echoes > _MOST_ECHOES

    def restart_timing(self, now: int, waited: int) -> None:
        self._began, self._waited_before, self._timed_repeats = now, waited, 0

    def time_repeat(self, now: int, waited: int) -> None:
        """Note a repeat outside any wait. `waited` is all the time that the run has spent in waits."""
        self._timed_repeats += 1
        self._spent = now - self._began - (waited - self._waited_before)

    def loops_by_time(self, unit: UnitContext, declared: int, still_for: int) -> bool:
        """The judge's rule. `still_for` is how long the run has gone with no movement of any kind."""
        if self._timed_repeats < FEWEST_REPEATS:
            return False
        window = stall_after = unit.stall_after or DEFAULT_TERMS["stall_after"]
        if unit.stall_after is None and unit.deadline is not None:
            window = default_repeat_window(declared, unit.deadline, self._began)
        return self._spent > window or still_for > stall_after


class Waits:
    """A run's open waits, and the time that it has spent in any."""

    _spent = 0
    _counted_until = 0
    _last_end = 0

    def __init__(self) -> None:
        self._open: dict[str, tuple[int, int]] = {}
        """When each began and when it runs out, by its ID."""

    def open(self, wait_id: str, now: int, runs_out: int | None) -> None:
        self.spent(now)
        end = _NEVER if runs_out is None else runs_out
        self._open[wait_id] = now, end
        self._last_end = max(self._last_end, end)

    def close(self, wait_id: str, now: int) -> int:
        """Return when the wait began."""
        self.spent(now)
        began, _ = self._open.pop(wait_id)
        # Stop at one that ends as late as the last, so that closing many waits does not take quadratic time.
        if not any(end == self._last_end for _, end in reversed(self._open.values())):
            self._last_end = max((end for _, end in self._open.values()), default=0)
        return began

    def any_open(self, now: int) -> bool:
        return now < self._last_end

    def spent(self, now: int) -> int:
        if self._last_end > self._counted_until:
            self._spent += max(min(now, self._last_end) - self._counted_until, 0)
        self._counted_until = now
        return self._spent
