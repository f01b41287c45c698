"""What the judge was told about an operation's workers and queues. It is stored, so only append fields."""

from typing import NamedTuple

import msgspec

from otel_deadline.judge import WorkerStatus


class WorkerAnswer(NamedTuple):
    """A `WorkerStatus`, and when the worker was given up."""

    lost_since: int | None = None
    behind: int = 0
    lost_at: int | None = None


class Answers(msgspec.Struct, array_like=True, gc=False):
    """Serves the judge as its `Surroundings`."""

    workers: dict[str, WorkerAnswer] = {}
    """Only those that are lost or behind."""
    queues: dict[str, int] = {}
    """By handoff, when its queue last moved."""

    def worker(self, worker_id: str) -> WorkerStatus | None:
        answer = self.workers.get(worker_id)
        return WorkerStatus(answer.lost_since, answer.behind) if answer else None

    def queue_moved_at(self, handoff_id: str, task: str, delegated_at: int) -> int | None:
        return self.queues.get(handoff_id)

    def as_of(self, now: int) -> "Answers":
        """The answers at an earlier instant, when some workers had not yet been given up."""
        workers = {
            key: answer if (answer.lost_at or 0) <= now else WorkerAnswer(behind=answer.behind)
            for key, answer in self.workers.items()
        }
        return Answers(workers, self.queues)
