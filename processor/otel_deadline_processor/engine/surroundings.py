"""Answering the judge's questions about workers and queues: from the store in a sweep, and from the record afterwards.

A sweep keeps the answers in the operation's state, and an export carries them. So the API and `replay` reach the
verdict that the sweep did.
"""

from typing import Final

from otel_deadline.contract.vocabulary import DEFAULT_TERMS
from otel_deadline.judge import Queues, WorkerStatus
from otel_deadline_processor.answers import Answers, WorkerAnswer
from otel_deadline_processor.store import queues, workers
from otel_deadline_processor.store.database import Database

QUEUE_MEMORY: Final = 2 * DEFAULT_TERMS["accept_within"]
"""How long before the watermark a queue's movement can still matter. Only the default window asks for it."""


class Lookups:
    """What one sweep has read from the store: each worker and each queue once."""

    def __init__(self, db: Database, watermark: int) -> None:
        self._db = db
        self._watermark = watermark
        self._queues = Queues()
        self.workers: dict[str, WorkerAnswer | None] = {}

    def read_workers(self, worker_ids: set[str]) -> None:
        """Read in one query those that the judge is about to ask for."""
        if unread := worker_ids.difference(self.workers):
            self.workers |= dict.fromkeys(unread) | workers.answers(self._db, unread)

    def worker(self, worker_id: str) -> WorkerAnswer | None:
        if worker_id not in self.workers:
            self.read_workers({worker_id})
        return self.workers[worker_id]

    def queue_moved_at(self, queue: str, due: int) -> int | None:
        if queue not in self._queues:
            self._queues.load(queue, queues.served_since(self._db, queue, self._watermark - QUEUE_MEMORY))
        return self._queues.moved_at(queue, due)


class Recording:
    """The surroundings of one operation in a sweep. It updates `answers`, which also serve for what has expired."""

    def __init__(self, lookups: Lookups, answers: Answers, *, in_backlog: bool) -> None:
        """An operation that is `in_backlog` loses no worker: its last receipts may still be waiting at their sender."""
        self._in_backlog = in_backlog
        self._lookups = lookups
        self._answers = answers

    def worker(self, worker_id: str) -> WorkerStatus | None:
        if (answer := self._lookups.worker(worker_id)) is not None:
            if self._in_backlog:
                answer = WorkerAnswer(behind=answer.behind)
            if any(answer):
                self._answers.workers[worker_id] = answer
            else:
                self._answers.workers.pop(worker_id, None)
        return self._answers.worker(worker_id)

    def queue_moved_at(self, handoff_id: str, queue: str, due: int) -> int | None:
        recorded = self._answers.queues
        if moved_at := self._lookups.queue_moved_at(queue, due):
            recorded[handoff_id] = max(moved_at, recorded.get(handoff_id, 0))
        return recorded.get(handoff_id)
