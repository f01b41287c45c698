"""Operations as requests, dated by the real clock."""

import os
from functools import partial

from tests.ingest.wire import request
from tests.stage.sending import Writer

HANDOFF = "0c" * 8
TERMS = {"deadline": 3600, "estimate": 10}
PASSED = {"outcome__verified": True, "outcome__source": "destination"}
FINISHED = {"stop__cause": "natural_finish"}


class Job:
    """`run` writes the run's receipts, and `worker` those of whoever takes its handoff."""

    def __init__(self):
        self.run, worker = Writer(), Writer()
        self.id = worker.operation = self.run.operation
        self.worker = partial(worker, execution__id=os.urandom(8).hex(), handoff__id=HANDOFF)

    def start(self, ago=0, **terms):
        return self.run("started", ago, **TERMS | terms)

    def delegate(self, ago=0, **terms):
        return self.run("delegated", ago, handoff__id=HANDOFF, task="check", estimate=10, **terms)

    def verify(self, ago=0, by=None):
        write = by or self.run
        return [write("outcome_checked", ago, **PASSED), write("stopped", ago, **FINISHED)]

    def sides(self, ago=0):
        """A handoff that ends well: the sender's request and the worker's."""
        sender = [self.start(ago), self.delegate(ago), self.run("stopped", ago, **FINISHED)]
        return request(*sender), request(self.worker("accepted", ago), *self.verify(ago, self.worker))


def send(receiver, body):
    reply = receiver.post(body)
    assert reply.status == 200, reply
    assert b"refused" not in reply.body, reply
