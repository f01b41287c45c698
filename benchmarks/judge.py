"""The judge on everyday operations, and on large ones at two sizes to show that its cost grows linearly."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import Row
from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.judge import judge

_START = 1_790_000_000 * SECOND
_CHANGED = {"progress.changed": True, "progress.fingerprint": "9f2c41d07be35a68"}
_FINISH = {"stop.cause": "natural_finish"}
_PASSED = {"outcome.verified": True, "outcome.source": "destination"}


class _Operation:
    """A started run, and whatever is written after it, a millisecond apart."""

    def __init__(self) -> None:
        self.receipts: list[Receipt] = []
        self._written: Counter[int] = Counter()
        terms = {"deadline": _START + 3600 * SECOND, "estimate": 90 * SECOND, "margin": 15 * SECOND}
        self.write("started", {"task": "export", "outcome.expected": "report", **terms})

    def write(self, event: str, facts: dict[str, Any], handoff: int = 0, by: int = 0) -> None:
        at = _START + len(self.receipts) * 1_000_000
        unit = f"{handoff:016x}" if handoff else None
        self.receipts.append(Receipt(at, f"{by:016x}", self._written[by], event, unit, facts, "agent", b"", at))
        self._written[by] += 1


def _progress(operation: _Operation, number: int) -> None:
    operation.write("progress", _CHANGED)


def _sibling(operation: _Operation, number: int) -> None:
    operation.write("delegated", {"task": "item"}, number)
    operation.write("accepted", {}, number, by=number)
    operation.write("outcome_checked", _PASSED, number, by=number)
    operation.write("stopped", _FINISH, number, by=number)


def _link(operation: _Operation, number: int) -> None:
    parent = {"handoff.parent_id": f"{number - 1:016x}"} if number > 1 else {}
    operation.write("delegated", {"task": "item", **parent}, number, by=number - 1)
    operation.write("accepted", {}, number, by=number)


def _execution(operation: _Operation, number: int) -> None:
    operation.write("stopped", {"stop.cause": "approval_required"}, by=number - 1)
    operation.write("started", {"task": "export"}, by=number)


def _wait(operation: _Operation, number: int) -> None:
    operation.write("waiting", {"wait.id": str(number), "wait.kind": "dependency"})
    operation.write("resumed", {"wait.id": str(number)})


def _effect(operation: _Operation, number: int) -> None:
    operation.write("effect", {"effect.key": str(number), "effect.state": "started"})
    operation.write("effect", {"effect.key": str(number), "effect.state": "committed"})


def _build(add: Callable[[_Operation, int], None], count: int) -> _Operation:
    operation = _Operation()
    for number in range(1, count + 1):
        add(operation, number)
    return operation


def _microseconds(operation: _Operation) -> float:
    """CPU time for one judgement: the best of five rounds."""
    receipts = operation.receipts
    calls = max(1, 10_000 // len(receipts))
    rounds = []
    for _ in range(5):
        began = time.process_time()
        for _ in range(calls):
            judge(receipts, receipts[-1].time)
        rounds.append(time.process_time() - began)
    return min(rounds) / calls * 1e6


def measure() -> Iterator[Row]:
    yield Row("Judge a live run of 8 receipts", _microseconds(_build(_progress, 7)), "µs")
    verified = _build(_progress, 5)
    verified.write("outcome_checked", _PASSED)
    verified.write("stopped", _FINISH)
    yield Row("Judge a verified run of 8 receipts", _microseconds(verified), "µs")
    for name, add, count in (
        ("progress receipts", _progress, 100_000),
        ("sibling handoffs", _sibling, 10_000),
        ("nested handoffs", _link, 10_000),
        ("executions", _execution, 10_000),
        ("waits", _wait, 10_000),
        ("effects", _effect, 10_000),
    ):
        large, small = (_microseconds(_build(add, size)) / size for size in (count, count // 10))
        yield Row(f"Judge {count:,} {name}", large, "µs each", "a tenth as many", small)
