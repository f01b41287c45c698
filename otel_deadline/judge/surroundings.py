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

    def queue_moved_at(self, handoff_id: str, queue: str, due: int, /) -> int | None:
        """The latest first acceptance, in any operation, of a handoff that joined `queue` before `due`.

        Only those ahead of it count, so a lost message is still found out while later ones are served. Of siblings
        with one date, the judge takes their sender's order.
        """


def place_in_queue(delegation: Receipt) -> tuple[str, int]:
    """The queue that this `delegated` receipt's handoff joins, and when. With no queue named, its task is one."""
    facts = delegation.facts
    return facts.get("handoff.queue") or facts.get("task", ""), delegation.time + facts.get("handoff.delay", 0)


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
                    queue, due = place_in_queue(sent)
                    served[queue].append((due, min(taken.time, taken.arrived or taken.time)))
        self._due: dict[str, list[int]] = {}
        self._latest_taken: dict[str, list[int]] = {}
        for queue, handoffs in served.items():
            self.load(queue, handoffs)

    def __contains__(self, queue: str) -> bool:
        return queue in self._due

    def load(self, queue: str, handoffs: Iterable[tuple[int, int]]) -> None:
        """Set all that is known of `queue`: when each of its `handoffs` was due, and when first accepted."""
        handoffs = sorted(handoffs)
        self._due[queue] = [due for due, _ in handoffs]
        self._latest_taken[queue] = list(accumulate((taken for _, taken in handoffs), max))

    def moved_at(self, queue: str, due: int) -> int | None:
        """When a handoff that joined `queue` before `due` was last accepted, if one was."""
        ahead = bisect_left(self._due.get(queue, ()), due)
        return self._latest_taken[queue][ahead - 1] if ahead else None
