"""Pause references: what an adapter keeps in a framework's saved state, so that any process can continue the run.

Saved state is often sent to browsers and comes back from them. So a reference holds no secret, and proves itself:

- An operation's ID is a hash of a random seed, and the reference holds that seed. IDs are public, in baggage and on
  pages, but the seed cannot be worked out from one. So nobody can write a reference to an operation whose state they
  have not been given. An operation with a `key=` has no seed, and its proof is an HMAC under the secret instead.
- An operation's digest key is its seed, followed by 16 bytes that only the process which began it can derive. So
  tickets carry the seed, while a reference tells nothing that could test a guess against a digest. A resume in
  another process gets a key of its own.

The text is `1.OPERATION.PROOF.HANDOFF.DEADLINE.MARGIN.STALL_AFTER`, where the last four may be empty and times are
nanoseconds. Users store it, so every later release must read version 1.
"""

import hashlib
import hmac
import os
import re

from otel_deadline._guard import warn_once
from otel_deadline.contract.reading import LATEST
from otel_deadline.contract.ticket import UnitContext

_FORMAT = re.compile(r"1\.([0-9a-f]{32})\.([0-9a-f]{32})\.([0-9a-f]{16})?" + r"\.([0-9]{1,19})?" * 3)
_PROCESS_SECRET = os.urandom(32)


def _operation_id(seed: str) -> str:
    return hashlib.blake2s(seed.encode(), digest_size=16, person=b"od.id").hexdigest()


def _digest_key(seed: str) -> str:
    return seed + hashlib.blake2s(seed.encode(), digest_size=16, key=_PROCESS_SECRET).hexdigest()


def _signature(operation: str, secret: bytes) -> str:
    return hmac.digest(secret, b"pause" + operation.encode(), "sha256").hex()[:32]


def new_operation(task: str) -> UnitContext:
    seed = os.urandom(16).hex()
    return UnitContext(_operation_id(seed), _digest_key(seed), task)


def write(unit: UnitContext, secret: bytes) -> str | None:
    """The reference to a unit, or None if there is no proof to give, as when another SDK began its operation."""
    proof = unit.key[:32]
    if _operation_id(proof) != unit.operation:
        if not secret:
            return None
        proof = _signature(unit.operation, secret)
    fields = 1, unit.operation, proof, unit.handoff, unit.deadline, unit.margin, unit.stall_after
    return ".".join("" if field is None else str(field) for field in fields)


def read(reference: object, task: str, secret: bytes) -> UnitContext | None:
    """The unit that a reference stands for, named `task`. For one that is damaged or forged, log and return None."""
    if isinstance(reference, str) and (found := _FORMAT.fullmatch(reference)):
        operation, proof, handoff, *times = found.groups()
        if _operation_id(proof) == operation or (secret and hmac.compare_digest(proof, _signature(operation, secret))):
            deadline, margin, stall_after = (None if time is None else min(int(time), LATEST) for time in times)
            return UnitContext(operation, _digest_key(proof), task, handoff, deadline, margin or 0, stall_after)
    warn_once("An agent's saved state has a pause reference that is not valid, so it goes on as a new operation.")
    return None
