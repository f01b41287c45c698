"""From observations to terms. They are counted in buckets that grow by a fifth, so replicas can add them up."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from otel_deadline.contract.vocabulary import DEFAULT_TERMS, SECOND
from otel_deadline_processor.engine.policy.file import TermValues

RUNS_FOR_ESTIMATE: Final = 30
PERCENTILE: Final = 0.9
RUNS_FOR_WINDOW: Final = 200
SHORTEST_WINDOW: Final = 60 * SECOND
WATCHED_BEFORE_SHORTENING: Final = 3600 * SECOND
"""Quick runs settle first, so the first observations alone would make any task look quick."""
RUNS_BEFORE_SHORTENING: Final = 1000
"""Fewer can miss a rare slow kind of step, which the default would have allowed for."""

_FALSE_ALARMS: Final = 1 / 5000
"""The aim for each window."""
_TAIL_INDEX: Final = 1.5
"""The heaviest Pareto tail allowed for: twice the wait is still over a third as likely."""
_SMALLEST: Final = SECOND // 10
_BUCKETS_A_DOUBLING: Final = 4


def bucket(value: int) -> int:
    return math.ceil(math.log2(value / _SMALLEST) * _BUCKETS_A_DOUBLING) if value > _SMALLEST else 0


def _upper_bound(number: int) -> float:
    return _SMALLEST * math.pow(2, number / _BUCKETS_A_DOUBLING)


@dataclass
class Sample:
    ended: Counter[int] = field(default_factory=Counter)
    cut_off: Counter[int] = field(default_factory=Counter)
    since: float = math.inf

    @property
    def size(self) -> int:
        return self.ended.total() + self.cut_off.total()


def samples(rows: Iterable[tuple[str, str, int, int, int, int]]) -> dict[str, dict[str, Sample]]:
    """By task and term, from the stored counts."""
    found: defaultdict[str, defaultdict[str, Sample]] = defaultdict(lambda: defaultdict(Sample))
    for task, term, number, ended, cut_off, since in rows:
        sample = found[task][term]
        sample.ended[number] += ended
        sample.cut_off[number] += cut_off
        sample.since = min(sample.since, since)
    return dict(found)


def learn(by_term: dict[str, Sample], now: int) -> TermValues:
    """The terms that there are enough observations for."""
    terms = {}
    for term, sample in sorted(by_term.items()):
        value = _estimate(sample) if term == "estimate" else _window(sample, DEFAULT_TERMS[term], now)
        if value is not None:
            terms[term] = math.ceil(value / _SMALLEST) * _SMALLEST
    return terms


def _estimate(sample: Sample) -> float | None:
    """Kaplan and Meier's percentile. If too many were cut off to reach it, the longest seen is the least it can be."""
    if sample.size < RUNS_FOR_ESTIMATE or not sample.ended.total():
        return None
    running, surviving = sample.size, 1.0
    for number in sorted(sample.ended.keys() | sample.cut_off.keys()):
        surviving *= 1 - sample.ended[number] / running
        running -= sample.ended[number] + sample.cut_off[number]
        if surviving <= 1 - PERCENTILE + 1e-9 or not running:
            break
    return _upper_bound(number)


def _window(sample: Sample, default: int, now: int) -> float | None:
    """Start from a value that few exceeded, passing over two freaks, and go as far beyond as a heavy tail requires."""
    if sample.size < RUNS_FOR_WINDOW:
        return None
    rank = above = max(3, sample.size // 1000)
    for number in sorted(sample.ended, reverse=True):
        above -= sample.ended[number]
        if above <= 0:
            break
    stretch = math.pow(rank / (sample.size + 1) / _FALSE_ALARMS, 1 / _TAIL_INDEX)
    window = max(_upper_bound(number) * stretch, SHORTEST_WINDOW)
    may_shorten = sample.size >= RUNS_BEFORE_SHORTENING and now - sample.since >= WATCHED_BEFORE_SHORTENING
    return window if window > default or may_shorten else None
