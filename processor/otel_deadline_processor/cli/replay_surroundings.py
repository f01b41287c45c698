"""What saved files show of an operation's workers and queues.

An export carries the stage's own answers. For a Collector's file they are worked out from its heartbeats and from the
other operations in it. That file records no arrival times, so it cannot show a slow clock.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

from otel_deadline.contract.receipt import Receipt
from otel_deadline.contract.vocabulary import WORKER_LOST_AFTER
from otel_deadline.judge import Queues
from otel_deadline.judge.surroundings import place_in_queue
from otel_deadline.judge.timers import GRACE
from otel_deadline_processor.answers import Answers, WorkerAnswer
from otel_deadline_processor.ingest.batch import Batch, Heartbeat


class SavedSurroundings:
    def __init__(self, operations: Callable[[], Iterable[list[Receipt]]]) -> None:
        """`operations` gives every operation's receipts. It is called once, and only if a handoff was queued."""
        self._operations = operations
        self._exported: dict[str, Answers] = {}
        self._latest: dict[str, Heartbeat] = {}
        self._recorded_until = 0

    def add(self, batch: Batch) -> None:
        self._exported.update(batch.answers)
        for heartbeat in batch.heartbeats:
            if heartbeat.trusted:
                self._latest[heartbeat.worker] = max(heartbeat, self._latest.get(heartbeat.worker, heartbeat))
                self._recorded_until = max(self._recorded_until, heartbeat.time)
        for receipts in batch.receipts.values():
            dates = (each.time for each in receipts if each.trusted and each.arrived is None)
            self._recorded_until = max(self._recorded_until, max(dates, default=0))

    def of(self, operation: str, receipts: list[Receipt]) -> Answers:
        """The answers for the operation that has these receipts."""
        if any(each.arrived is not None for each in receipts):
            return self._exported.get(operation) or Answers()
        answers = Answers()
        accepted = {each.handoff: each.time for each in reversed(receipts) if each.event == "accepted"}
        for receipt in receipts:
            time, _, _, event, handoff, facts, *_ = receipt
            if "worker.id" in facts and (lost := self._lost(facts["worker.id"])):
                answers.workers[facts["worker.id"]] = lost
            # One that was accepted at once was never near being an orphan.
            waited = event == "delegated" and accepted.get(handoff, time + GRACE) >= time + GRACE
            if waited and handoff:
                queue, due = place_in_queue(receipt)
                if moved_at := max(self._queues.moved_at(name, due) or 0 for name in (queue, facts["task"])):
                    answers.queues[handoff] = moved_at
        return answers

    @cached_property
    def _queues(self) -> Queues:
        return Queues(self._operations())

    def _lost(self, worker_id: str) -> WorkerAnswer | None:
        """Heartbeats also end where the file does. So they must end well before other processes' spans do."""
        last = self._latest.get(worker_id)
        if last and last.exited:
            return WorkerAnswer(last.time, lost_at=last.time)
        if last and self._recorded_until > last.time + WORKER_LOST_AFTER + GRACE:
            return WorkerAnswer(last.time, lost_at=last.time + WORKER_LOST_AFTER)
        return None
