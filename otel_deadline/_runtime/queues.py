"""What an adapter for a task queue needs beyond `Run`: delayed handoffs, and waits that end in another process."""

from datetime import datetime
from functools import lru_cache
from typing import Unpack, cast

from otel_deadline._runtime import values
from otel_deadline._runtime.base_run import BaseRun, Handoff
from otel_deadline._runtime.remote import _writer
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import CheckedTerms, TermArguments
from otel_deadline._runtime.values import Attributes, Duration
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import Carrier, UnitContext, read
from otel_deadline.contract.vocabulary import DEFAULT_TERMS

_SHORT_DELAY = DEFAULT_TERMS["accept_within"] // 4


def now(run: Run) -> datetime:
    """The time by the clock of `run`, which under `testing.capture` is the fake one."""
    return values.to_datetime(run._clock.now())


def delegate(
    run: Run,
    task: str,
    /,
    *,
    expect: str | None = None,
    accept_within: Duration | None = None,
    queue: str | None = None,
    delay: Duration = 0,
    replaces: str | None = None,
    parent: UnitContext | None = None,
    **terms: Unpack[TermArguments],
) -> Handoff:
    """`Run.delegate` for a queue.

    Args:
        run: The run that sends the task.
        task, expect, accept_within, **terms: As for `Run.delegate`.
        queue: The queue's name. The task is then no orphan while the tasks ahead of it, of any kind, are being taken.
            Only a digest of the name is sent.
        delay: How long the queue holds the task back. Its `timeout` and `accept_within` run from the end of that.
        replaces: The ID of the handoff that this one retries.
        parent: The unit whose handoff this is, from `contract.ticket.read`, if `run` only sends it on that unit's
            behalf, as one step of a chain sends the next. Cancelling `run` then does not cancel the handoff.

    Raises:
        TypeError, ValueError: An argument is unknown, of the wrong type, or out of range.
    """
    checked = CheckedTerms.check(task, expect, terms)
    window = values.duration("accept_within", accept_within)
    if held := values.duration("delay", delay):
        if window is not None or held > _SHORT_DELAY:  # Older stages know no `handoff.delay`.
            window = held + (DEFAULT_TERMS["accept_within"] if window is None else window)
        if checked.timeout is not None:
            checked = checked._replace(timeout=checked.timeout + held)
    more: Attributes = {
        "accept_within": values.seconds(window),
        "handoff.replaces": replaces,
        "handoff.queue": _queue_digest(values.label("queue", queue)) if queue else None,
        "handoff.delay": values.seconds(held or None),
    }
    with run._writer.lock:
        handoff = Handoff(run, run._delegate(checked, more, parent))
        if parent is None:
            run._handoffs[handoff.id] = None
    return handoff


@lru_cache(maxsize=256)
def _queue_digest(name: str | None) -> str:
    """A name may be made from a customer's or a host's, and the stage only compares it. All senders share the key."""
    return digest(b"", b"queue", name)


def begin_wait(run: Run, wait_id: str, name: str, *, until: datetime | Duration | None = None) -> None:
    """Begin a wait that may outlast this process, such as the pause before a retry.

    Args:
        run: The run that waits.
        wait_id: A label that no other wait has. Send it along to whoever will call `end_wait`.
        name: What it waits for.
        until: When the wait should end: an instant, or a time from now.

    Raises:
        TypeError, ValueError: An argument is of the wrong type, or out of range.
    """
    facts = run._wait_facts("dependency", name, until)
    run._writer.write("waiting", {"wait.id": values.label("wait_id", wait_id), **facts})


def end_wait(run: Run | Carrier, wait_id: str) -> None:
    """End a wait that `begin_wait` began, in this execution or an earlier one.

    Args:
        run: The run that waits, or its ticket. A damaged ticket is logged, and nothing is recorded.
        wait_id: As it was given to `begin_wait`.

    Raises:
        TypeError: `wait_id` is not a string.
    """
    facts: Attributes = {"wait.id": values.label("wait_id", wait_id)}
    if isinstance(run, Run):
        run._writer.write("resumed", facts)
    elif unit := read(run):
        _writer(unit).write("resumed", facts)


def stop_unless_resumable(run: Run, condition: str) -> None:
    """Say that the work will be tried again from the start, by an attempt that is given no ticket.

    An operation that has a `key=`, or was entered by a ticket, can go on in that attempt, and is left alone. Any other
    ends here, so it and the inline handoffs down to `run` will stop as `cancelled`, which needs no person.

    Args:
        run: The innermost run of the attempt that is being given up.
        condition: A label for the stop.
    """
    nested: list[BaseRun] = [run]
    while parent := nested[-1]._parent:
        nested.append(parent)
    if nested[-1]._unit.handoff is None and not nested[-1]._resumable:
        for each in nested:
            cast(Run, each).stop("cancelled", condition=condition)
            each._handoffs.clear()  # What it has sent to others goes on, so the stop must not cancel that.
