"""CPU time on this thread, with the contenders taking turns so that a busy machine treats them alike."""

import time
from collections.abc import Callable


def microseconds(*contenders: Callable[[int], object], times: int, rounds: int = 25) -> list[float]:
    """Each contender does its work `times` times a round. Return each one's best time for doing it once."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, work in enumerate(contenders):
            start = time.thread_time()
            work(times)
            best[index] = min(best[index], time.thread_time() - start)
    return [seconds / times * 1e6 for seconds in best]


def cpu_and_elapsed(work: Callable[[], object], *, times: int, rounds: int = 4) -> list[float]:
    """Microseconds for doing the work once, by this thread's CPU and by the clock: the best round for each."""
    spent = []
    for _ in range(rounds):
        cpu, clock = time.thread_time(), time.perf_counter()
        for _ in range(times):
            work()
        spent.append((time.thread_time() - cpu, time.perf_counter() - clock))
    return [min(seconds) / times * 1e6 for seconds in zip(*spent, strict=True)]
