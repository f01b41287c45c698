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
