"""What an operation's own receipts cannot tell: whether its workers are alive, and whether its queues are moving."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple, Protocol

from otel_deadline.contract.receipt import Receipt


class WorkerStatus(NamedTuple):
    """What a process's heartbeats show."""

    lost_since: int | None = None
    """When it was last heard from, by the stage's clock, if it has since been given up. None while it may be alive."""
    behind: int = 0
    """How many nanoseconds its clock is behind the stage's."""


class Surroundings(Protocol):
    """The judge asks only for what a verdict turns on. Record the answers, and a replay gives the same verdict.

    `Judgement.next_change` does not foresee a change of answer: judge again when a worker's status changes.
    """

    def worker(self, worker_id: str) -> WorkerStatus | None:
        """The status of the process that a `started` or `accepted` names, or None if nothing is known of it."""

    def queue_moved_at(self, handoff_id: str, task: str, delegated_at: int) -> int | None:
        """The latest first acceptance, in any operation, of a queued handoff of this task that was delegated earlier.

        Only those ahead of it count, so a lost message is still found out while later ones are served. Of siblings
        with one date, the judge takes their sender's order.
        """


class Queues:
    """Answers `Surroundings.queue_moved_at` from the receipts of every operation, or from what `load` is given."""

    def __init__(self, operations: Iterable[Iterable[Receipt]] = ()) -> None:
        served: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for receipts in operations:
            first: dict[tuple[str, str | None], Receipt] = {}
            for receipt in receipts:
                if receipt.trusted and receipt.event in ("delegated", "accepted"):
                    key = receipt.event, receipt.handoff
                    if key not in first or receipt.time < first[key].time:
                        first[key] = receipt
            for (event, handoff), sent in first.items():
                taken = first.get(("accepted", handoff))
                if event == "delegated" and taken and not sent.facts.get("handoff.inline"):
                    served[sent.facts["task"]].append((sent.time, min(taken.time, taken.arrived or taken.time)))
        self._delegated: dict[str, list[int]] = {}
        self._latest_taken: dict[str, list[int]] = {}
        for task, handoffs in served.items():
            self.load(task, handoffs)

    def __contains__(self, task: str) -> bool:
        return task in self._delegated

    def load(self, task: str, handoffs: Iterable[tuple[int, int]]) -> None:
        """Set all that is known of `task`: when each of its `handoffs` was delegated, and when first accepted."""
        handoffs = sorted(handoffs)
        self._delegated[task] = [delegated for delegated, _ in handoffs]
        self._latest_taken[task] = list(accumulate((taken for _, taken in handoffs), max))

    def moved_at(self, task: str, delegated_at: int) -> int | None:
        """When a handoff of `task` that was delegated before `delegated_at` was last accepted, if one was."""
        ahead = bisect_left(self._delegated.get(task, ()), delegated_at)
        return self._latest_taken[task][ahead - 1] if ahead else None
