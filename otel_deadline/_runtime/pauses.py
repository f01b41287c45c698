"""An agent that stops for an approval, and goes on later.

A pause opens one wait for each approval. The adapter keeps a reference to the run in the framework's saved state (see
`references`). It also gives the pause a key, such as a thread's ID, by which a run that stays open finds those waits.

| The paused run | The resume is made | And then |
|---|---|---|
| Is still open, in this process | In it, or outside any run | It joins that run, and closes the waits |
| Has been left | Outside any run | It begins a new execution of the paused run |
| Has been left | In `od.resume`, or a run with the same `key=` | It joins that new execution |
| Has been left | In a run of another operation | It joins that, and the paused run is stopped as cancelled |

A sub-agent's handoff cannot be resumed, because the framework calls the sub-agent afresh. A new handoff replaces it.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import cast

from otel_deadline._guard import contain
from otel_deadline._runtime import backend as _backend
from otel_deadline._runtime import references, values
from otel_deadline._runtime.base_run import backend_and_clock, open_runs
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.options import Approval, Options, Route
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import CheckedTerms
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import NOTHING_EXPECTED
from otel_deadline.loops.drafts import Draft

_REMEMBERED = 10_000
remembered: OrderedDict[Hashable, str] = OrderedDict()
"""By their keys, the references of the latest pauses whose adapters have no saved state to keep them in."""


def remember(key: Hashable, reference: str) -> None:
    remembered[key] = reference
    if len(remembered) > _REMEMBERED:
        remembered.popitem(last=False)


def paused_unit(reference: object, agent: str) -> UnitContext | None:
    if reference is None:
        return None
    return references.read(reference, values.label("agent", agent) or "unnamed", _backend.active().secret())


def still_waiting(unit: UnitContext, key: Hashable) -> Run | None:
    """The paused run, if it is open in this process and has waits under `key`."""
    run = cast(Run | None, open_runs.get((unit.operation, unit.handoff)))
    return run if run and run._endings and key in run._endings.pauses else None


def resume(unit: UnitContext, options: Options | None = None) -> Run:
    """Begin a new execution of a paused unit."""
    backend, clock = backend_and_clock(unit)
    now, cutoff = clock.now(), None
    facts: values.Attributes = {"deadline": values.rfc3339(unit.deadline)}
    if unit.handoff is None:  # The stage keeps what the first execution stated.
        facts |= {"task": unit.task, "outcome.expected": NOTHING_EXPECTED}
    if options and options.enforce:  # Whoever held the state could have edited its deadline.
        cutoff = values.after(now, values.duration("timeout", options.terms.get("timeout")))
    opening = Draft("accepted" if unit.handoff else "started", now, facts)
    return Run(backend, clock, unit, opening, enforce=bool(options and options.enforce), cutoff=cutoff, fresh=False)


def give_up(unit: UnitContext, key: Hashable, condition: str) -> None:
    """End a pause whose run is not going to be resumed."""
    if run := still_waiting(unit, key):
        with run._writer.lock:
            close_waits(run, key)
    elif (unit.operation, unit.handoff) not in open_runs:
        run = Context().run(resume, unit)  # Apart from the current run and its trace.
        run.stop("cancelled", condition=condition)
        run.close()


def entrust(handoff: Run, successor: UnitContext) -> Run:
    """Replace an inline handoff that is pausing with one that outlives its parent, and return that.

    A parent that finishes then has the verdict of the new handoff, whichever process resumes it.
    """
    parent = cast(Run, handoff._parent)
    terms = CheckedTerms.check(successor.task, None, {"stall_after": values.seconds(successor.stall_after)})
    _, facts = terms.start_at(parent._clock.now(), successor)
    with parent._writer.lock:
        parent._handoffs.pop(cast(str, handoff.handoff_id), None)
        ids = {"handoff.id": successor.handoff, "handoff.replaces": handoff.handoff_id}
        parent._writer.write("delegated", {**ids, **facts})
    _cancel_paused_handoffs(handoff)
    return resume(successor)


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
    _cancel_paused_handoffs(handoff)


def _cancel_paused_handoffs(handoff: Run) -> None:
    """Its replacement will know nothing of the handoffs under it, so they would wait for ever."""
    for children in handoff._call_endings().paused_handoffs.values():
        for child in children:
            handoff._cancel_handoff(child)


def take_paused_handoff(parent: Run, agent: str) -> str | None:
    """The ID of the oldest paused handoff to that agent, which the caller is about to replace."""
    with parent._writer.lock:
        paused = parent._call_endings().paused_handoffs.get(values.label("task", agent) or "")
        return paused.pop(0) if paused else None
