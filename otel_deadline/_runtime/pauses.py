"""An agent that stops for an approval, and goes on later.

A pause opens one wait for each approval. The adapter gives the pause a key, made of something that the framework will
show again when it resumes, such as a thread's ID. What the resume finds under that key depends on where it happens:

| The resume is | It finds | And then |
|---|---|---|
| In the same run, still open | The waits' IDs, in the run's `CallEndings` | Closes those waits |
| Outside any run, in this process | The ticket, in `remembered` | Begins a new execution of the paused run |
| Inside `od.resume(ticket)` | Nothing | Joins that run, whose new execution has closed the waits |

A sub-agent's handoff cannot be resumed, because the framework calls the sub-agent afresh. A new handoff replaces it.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple, cast

from otel_deadline._guard import contain
from otel_deadline._runtime import values
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.options import Approval, Route
from otel_deadline._runtime.run import Run
from otel_deadline.contract.ticket import Ticket

_REMEMBERED = 10_000


class Pause(NamedTuple):
    ticket: Ticket
    approvals: frozenset[str]


remembered: OrderedDict[Hashable, Pause] = OrderedDict()
"""The latest runs that adapters opened and paused, by their pause keys."""


def remember(key: Hashable, run: Run, approvals: Collection[str]) -> None:
    remembered[key] = Pause(run.ticket, frozenset(approvals))
    if len(remembered) > _REMEMBERED:
        remembered.popitem(last=False)


def ask_route(route: Callable[[Approval], Route | None] | None, approval: Approval) -> Route | None:
    try:
        answer = route(approval) if route else None
        if not (answer is None or isinstance(answer, Route)):
            raise TypeError
    except Exception as error:  # Raising would lose the framework's paused state.
        contain("route an approval", error)
        return None
    return answer


def open_waits(run: Run, key: Hashable, stop: Stop, approvals: list[tuple[Approval, Route | None]]) -> None:
    with run._writer.lock:
        waits = run._call_endings().pauses.setdefault(key, (stop, []))[1]
        for approval, route in approvals:
            if route is None:
                facts = run._wait_facts("approval", approval.name)
            else:
                resume_ref = approval.id if route.resume_ref is None else route.resume_ref
                facts = run._wait_facts("approval", approval.name, route.until, route.owner, resume_ref)
            waits.append(run._open_wait(facts))


def close_waits(run: Run, key: Hashable) -> None:
    """Call with the run's lock held."""
    if paused := run._call_endings().pauses.pop(key, None):
        for wait in paused[1]:
            run._close_wait(wait)


def await_replacement(handoff: Run) -> None:
    """Note in its parent that a handoff has paused, so that the resume can replace it."""
    if (parent := handoff._parent) is None:
        return
    with parent._writer.lock:
        parent._call_endings().paused_handoffs.setdefault(handoff.task, []).append(cast(str, handoff.handoff_id))
    # The replacement will know nothing of the handoffs under this one. Cancel them, or they would wait for ever.
    for children in handoff._call_endings().paused_handoffs.values():
        for child in children:
            handoff._cancel_handoff(child)


def take_paused_handoff(parent: Run, agent: str) -> str | None:
    """The ID of the oldest paused handoff to that agent, which the caller is about to replace."""
    with parent._writer.lock:
        paused = parent._call_endings().paused_handoffs.get(values.label("task", agent) or "")
        return paused.pop(0) if paused else None
