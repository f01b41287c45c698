"""From observations to terms, for one task of one service.

Durations are counted in buckets that grow by 4.4%, so that replicas can add them up. Two terms come of them. The
`estimate` says how much work to expect, and raises no alarm. `risk_after` does: it is how long a unit may run before
most of the earlier units that ran so long went on to miss a deadline like its own.

No window is learned: a longer one hides a hang, and a shorter one accuses the rare slow step.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge.budget import RISK_AFTER
from otel_deadline_processor.engine.policy.file import TermValues
from otel_deadline_processor.engine.policy.observing import ELAPSED, WORKED

FEWEST_UNITS: Final = 30
FEWEST_MISSES: Final = 10
PERCENTILE: Final = 0.9

_SMALLEST: Final = SECOND // 10
_BUCKETS_A_DOUBLING: Final = 16


def bucket(value: int) -> int:
    return math.ceil(math.log2(value / _SMALLEST) * _BUCKETS_A_DOUBLING) if value > _SMALLEST else 0


def series(measure: str, service: str) -> str:
    """What the store's `term` column holds for one service's `measure`."""
    return f"{measure}/{service}"


def _upper_bound(number: int) -> int:
    return math.ceil(math.pow(2, number / _BUCKETS_A_DOUBLING)) * _SMALLEST


@dataclass
class Sample:
    """How many units ended in each bucket, and how many were cut off there."""

    ended: Counter[int] = field(default_factory=Counter)
    cut_off: Counter[int] = field(default_factory=Counter)

    @property
    def size(self) -> int:
        return self.ended.total() + self.cut_off.total()


@dataclass
class History:
    """The settled units of one task of one service. Fill its samples before asking for terms, which it remembers."""

    worked: Sample = field(default_factory=Sample)
    elapsed: Sample = field(default_factory=Sample)
    _risks: dict[int, int | None] = field(default_factory=dict)

    def terms(self, allowed: int | None) -> TermValues:
        """The terms for a new unit whose deadline is `allowed` nanoseconds after its start, or None if it has none."""
        terms = {} if self.estimate is None else {"estimate": self.estimate}
        if allowed is not None:
            if (limit := bucket(allowed)) not in self._risks:
                self._risks[limit] = self._risk_after(limit)
            if (risk_after := self._risks[limit]) is not None:
                terms[RISK_AFTER] = risk_after
        return terms

    @cached_property
    def estimate(self) -> int | None:
        """Kaplan and Meier's percentile of working time. If too many were cut off to reach it, the longest seen."""
        sample = self.worked
        if sample.size < FEWEST_UNITS or not sample.ended.total():
            return None
        running, surviving = sample.size, 1.0
        for number in sorted(sample.ended.keys() | sample.cut_off.keys()):
            surviving *= 1 - sample.ended[number] / running
            running -= sample.ended[number] + sample.cut_off[number]
            if surviving <= 1 - PERCENTILE + 1e-9 or not running:
                break
        return _upper_bound(number)

    def _risk_after(self, limit: int) -> int | None:
        """The time from which two in three of the units still running missed a deadline in the bucket `limit`.

        A bare majority would be wrong half the time. Doubt counts against a warning too: a unit that missed a
        shorter deadline is taken to have ended there.
        """
        ended, cut_off = self.elapsed.ended, self.elapsed.cut_off
        everything = ended + cut_off
        misses = cut_off[limit] + sum(count for number, count in everything.items() if number > limit)
        if self.elapsed.size < FEWEST_UNITS or misses < FEWEST_MISSES:
            return None
        in_time = 0
        for number in range(limit, -1, -1):
            in_time += ended[number] if number == limit else everything[number]
            if 2 * in_time > misses:
                return None if number == limit else _upper_bound(number)
        return 0


Histories = dict[str, dict[str | None, History]]
"""By task and service."""


def histories(rows: Iterable[tuple[str, str, int, int, int]]) -> Histories:
    """Add up the stored counts. Those of database format 1 name no service, so they are kept under None."""
    found: defaultdict[str, defaultdict[str | None, History]] = defaultdict(lambda: defaultdict(History))
    for task, term, number, ended, cut_off in rows:
        measure, _, service = term.partition("/")
        if measure in (WORKED, ELAPSED):
            history = found[task][service]
            sample = history.worked if measure == WORKED else history.elapsed
        elif measure == "estimate":  # Format 1, whose buckets were four times as wide.
            sample, number = found[task][None].worked, number * 4
        else:
            continue
        sample.ended[number] += ended
        sample.cut_off[number] += cut_off
    return {task: dict(by_service) for task, by_service in found.items()}
