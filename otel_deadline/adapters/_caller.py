"""The caller's side of a call to a peer, in any protocol.

A call begins as a handoff, whose ticket goes with the request. The callee writes the receipts of its own work, and
acknowledges the handoff in its answer. The caller writes what only the caller can know:

| The call ends with | The caller writes | So that |
|---|---|---|
| An acknowledged answer | Nothing | The callee's receipts decide |
| An answer with no acknowledgement | `accepted` and `stopped` | A peer that lacks the adapter leaves no orphan |
| A failure | `rejected` unless acknowledged, and a cancel | A callee that never began has failed at once |
| A cancel, a redirect, or an answer that is left unread | A cancel | Nobody waits for it to be accepted |

A handoff that was asked to cancel keeps its own verdict, but no longer decides its sender's. That is what a failed call
needs: the caller has the failure in its hands, and how the caller ends shows whether it recovered.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakKeyDictionary

import otel_deadline as od
from otel_deadline.adapters._peers import warn_once
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import NAME, read
from otel_deadline.contract.vocabulary import SECOND
from otel_deadline.integration import contain, contained, stop_shown_by

ACKNOWLEDGEMENT = "otel-deadline-accepted"
"""The header or metadata entry of an answer that holds the ID of the handoff that the callee took. It is no secret."""

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_REMEMBERED = 10_000
_given_up: WeakKeyDictionary[od.Run, OrderedDict[str, str]] = WeakKeyDictionary()
"""The handoffs that each run has given up, by a digest of the request, so that a retry replaces its first attempt."""


def remember(memory: OrderedDict[_Key, _Value], key: _Key, value: _Value) -> None:
    """Store a value, and forget the oldest if there are too many."""
    memory[key] = value
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)


class PeerCall:
    """One handoff to a peer. Of `finish`, `fail`, `interrupt` and `withdraw` only the first counts. None raises."""

    def __init__(self, run: od.Run, peer: str, request: object) -> None:
        self._run, self._peer, self._request = run, peer, request
        replaces = earlier.pop(self._digest(), None) if (earlier := _given_up.get(run)) else None
        # The run is as quiet as the callee that it waits for, so a limit that it states is meant for the callee too.
        quiet = unit.stall_after / SECOND if (unit := read(run.ticket)) and unit.stall_after else None
        self._handoff = run.delegate(peer, expect=None, replaces=replaces, stall_after=quiet)
        self.ticket = self._handoff.ticket[NAME]
        self._acknowledged = self._stood_in = False
        self.over = False

    @classmethod
    def begin(cls, peer: str, request: object) -> "PeerCall | None":
        """Delegate to `peer`, if a run is current. `request` is any value that will be the same in a retry."""
        try:
            return cls(run, peer, request) if (run := od.current()) else None
        except Exception as error:
            contain("hand a call off", error)
            return None

    def _digest(self) -> str:
        return digest(b"", b"request", (self._peer, self._request))

    def note_acknowledgement(self, value: object) -> None:
        self._acknowledged = self._acknowledged or value == self._handoff.id

    @contained
    def answer_began(self) -> None:
        """The peer is answering, and not with an error. Note any acknowledgement first."""
        if not (self._acknowledged or self._stood_in or self.over):
            warn_once(f"Peer {self._peer!r} answers without accepting handoffs. Add the adapter to its server.")
            self._stand_in("natural_finish")

    def _stand_in(self, cause: str, condition: str = "not_acknowledged") -> None:
        self._stood_in = True
        run = od.accept(self._handoff.ticket, enforce=False).open()
        run.stop(cause, condition=condition)
        run.close()

    def finish(self) -> None:
        self.over = True

    @contained
    def fail(self, reason: str) -> None:
        if not self.over:
            if self._stood_in:
                self._stand_in("error", reason)
            elif not self._acknowledged:  # If the callee did accept it, the judge ignores this.
                od.reject(self._handoff.ticket, reason)
            self.withdraw()

    def interrupt(self, error: BaseException) -> None:
        """The client raised `error`."""
        if stop_shown_by(error).cause == "cancelled":
            self.withdraw()
        else:
            self.fail(type(error).__name__)

    @contained
    def withdraw(self) -> None:
        if not self.over:
            self.over = True
            self._handoff.cancel()
            remember(_given_up.setdefault(self._run, OrderedDict()), self._digest(), self._handoff.id)

    def http_response(self, status: int, acknowledgement: str | None) -> None:
        """The head of an HTTP response has arrived."""
        self.note_acknowledgement(acknowledgement)
        if status >= 400:
            self.fail(f"http_{status}")
        elif status >= 300 and status != 304:
            self.withdraw()
        else:
            self.answer_began()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A block that reads the answer to its end."""
        try:
            yield
        except BaseException as error:
            self.interrupt(error)
            raise
        self.finish()
