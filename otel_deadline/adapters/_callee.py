"""The callee's side of a call from a peer, in any protocol: which run a request is, and what keeps that run moving."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

import otel_deadline as od
from otel_deadline import integration
from otel_deadline.contract.ticket import NAME, UnitContext, read

_ANSWER_WITHIN = timedelta(days=1)
"""When a question to the caller is overdue, in a run with no deadline."""
_REPORT_EVERY = timedelta(seconds=10)


class ServerOptions(TypedDict, total=False):
    """The keyword arguments of a server's adapter. They mean what they do in `integration.Options`."""

    timeout: float | timedelta | None
    margin: float | timedelta | None
    estimate: float | timedelta | None
    stall_after: float | timedelta | None
    enforce: bool | None


def offered_handoff(value: object) -> UnitContext | None:
    """The handoff that a request's ticket stands for. A run's ticket is refused, or a caller could name a run."""
    unit = None if value is None else read({NAME: value})
    return unit if unit and unit.handoff else None


class Callee:
    """Opens the runs of one server. Raises `TypeError` or `ValueError` for a bad option."""

    def __init__(self, **given: Unpack[ServerOptions]) -> None:
        for name in given.keys() - ServerOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        options = integration.Options(**given)
        self.enforce, self._terms = options.enforce, options.terms

    @asynccontextmanager
    async def serve(self, name: str, unit: UnitContext | None) -> AsyncIterator[od.Run]:
        """A block that accepts or resumes `unit` or, with none, is a new operation called `name`."""
        if unit is None:
            scope = od.run(name, expect=None, detached=True, enforce=self.enforce, **self._terms)
        else:
            ticket = unit._replace(task=name).ticket()  # The run's span is named by this server, and not by a caller.
            timeout, estimate = self._terms.get("timeout"), self._terms.get("estimate")
            scope = od.accept(ticket, timeout=timeout, estimate=estimate, enforce=self.enforce)
        async with scope as run:
            integration.enforce_nested_runs(run)
            yield run


def question_route(run: od.Run, reference: object) -> dict[str, Any]:
    """The route of a wait for the caller's input. The protocol takes the question there, so it is never unrouted."""
    return {"owner": "caller", "until": run.deadline or _ANSWER_WITHIN, "resume_ref": reference}


class Stream:
    """Keeps a run that streams its answer from being called silent.

    Now and then, sending a piece is reported as a short wait for the caller. The end of a wait is movement. Progress
    would be wrong here, because it would clear the loop of an agent that talks while it goes round in circles.
    """

    def __init__(self, run: od.Run) -> None:
        self._run = run
        self._reported: datetime = integration.now(run)

    def sending(self) -> AbstractContextManager[object]:
        now = integration.now(self._run)
        if now - self._reported < _REPORT_EVERY:
            return nullcontext()
        self._reported = now
        return self._run.waiting("caller", until=_REPORT_EVERY)
