"""One call of an agent, in any framework: its run, its budget, its progress and its ending."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import Self, TypeVar, cast

from opentelemetry import context as otel
from opentelemetry.sdk.trace import Span

from otel_deadline._guard import contain
from otel_deadline._runtime import scope as _scope
from otel_deadline._runtime import values
from otel_deadline._runtime.blocks import Step, Wait
from otel_deadline._runtime.causes import BudgetExhausted, Stop
from otel_deadline._runtime.context import RUN, Attachment, Relay, current, innermost
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.span import CAUSE
from otel_deadline._runtime.terms import Terms
from otel_deadline._runtime.writer import new_id
from otel_deadline.adapters._ledger import Ledger
from otel_deadline.adapters._options import Approval, Options, Route, Tool
from otel_deadline.adapters._results import content
from otel_deadline.contract.ticket import Ticket

_Method = TypeVar("_Method", bound=Callable[..., None])

FINISHED = ("natural_finish", "done_tool")
_ANY_TOOL = Tool()
_PAUSES_KEPT = 10_000
_paused: OrderedDict[Hashable, tuple[Ticket, frozenset[str]]] = OrderedDict()
"""The runs that adapters opened and paused, with their approvals, so that a resume in this process needs no ticket."""


def contained(method: _Method) -> _Method:
    """For bookkeeping, whose failure must not reach the agent. A refusal is meant to."""

    @functools.wraps(method)
    def guarded(*args: object, **kwargs: object) -> None:
        try:
            method(*args, **kwargs)
        except BudgetExhausted:
            raise
        except Exception as error:
            contain(f"follow an agent ({method.__name__})", error)

    return cast(_Method, guarded)


class Call(Relay):
    """An adapter tells it what the framework does, and overrides `explain`.

    It joins the current run or opens one. Inside another call it is an inline handoff. As a block it is current, and
    under `async with` it is also interrupted when an enforced budget ends.
    """

    run: Run
    streams = False
    """Whether its loop is a task of the framework's, which goes on when the consumer leaves."""

    def __init__(self, options: Options, agent: str, resumes: Hashable = None) -> None:
        self.options = options
        self.agent = agent
        self.steps = 0
        """The model calls so far."""
        self.limit: int | None = None
        self.approvals: dict[str, tuple[str, object]] = {}
        """What it has stopped for: each one's name and request, by its ID."""
        self.paused_as: Hashable = None
        """What the call that goes on from here will pass as `resumes`."""
        self.output: object = None
        self.suspended = self.ended = False
        self._resumes = resumes
        self._root: Call = self
        self._routes: dict[str, Route | None] = {}
        self._polls: dict[str, Wait] = {}
        self._speaker = agent
        self._spans: dict[str, Span] = {}
        self._step: Step | None = None

    def explain(self, error: BaseException | None) -> Stop | None:
        """The ending, where the framework tells more of it than the exception does."""
        raise NotImplementedError

    def is_a_tools(self, error: BaseException) -> bool:
        raise NotImplementedError

    # Beginning.

    @property
    def remembered(self) -> bool:
        """Whether it follows an operation that this process paused."""
        return self.paused_as in _paused and current() is None

    def recall(self, open_approvals: Collection[str]) -> None:
        """Another process may have answered that pause, and this follow some later one. New input drops the pause."""
        if (paused := _paused.get(self.paused_as)) is None:
            return
        if paused[1].isdisjoint(open_approvals):
            if self._resumes is not None:
                _paused.pop(self._resumes, None)
        elif self._resumes is None and _paused.pop(self.paused_as, None) is not None:
            with _scope.resume(paused[0], enforce=False) as dropped:
                dropped.stop("cancelled", condition="new_input")

    def begin(self) -> None:
        outer, run = innermost(), current()
        self._joined = False
        if run is None:
            paused, enforce = _paused.pop(self._resumes, None), self.options.enforce
            if paused:
                run = _scope.resume(paused[0], enforce=enforce).open()
            else:
                run = _scope.run(self.agent, expect=None, enforce=enforce, **self.options.terms).open()
        elif isinstance(outer, Call) and not outer.ended:
            self._root = outer._root
            run = self._hand_off(run, self.agent)
        else:
            self._joined = True
        self.run = self._successor = run
        with run._writer.lock:
            self._ledger = Ledger.of(run)
            self._ledger.begin(self)
            if (pause := self._resumes or self.paused_as) in self._ledger.pauses:  # Answered, or dropped by new input.
                for wait in self._ledger.pauses.pop(pause)[1]:
                    run._writer.write("resumed", {"wait.id": wait})

    def _hand_off(self, parent: Run, agent: str) -> Run:
        replaces = None
        if self._resumes is not None or self._root._resumes is not None:
            with parent._writer.lock:
                paused = Ledger.of(parent).paused_handoffs.get(values.label("task", agent) or "")
                replaces = paused.pop(0) if paused else None
        terms = Terms.check(agent, None, {"stall_after": values.seconds(parent._unit.stall_after)})
        return _scope.inline(terms, parent.enforce, parent, replaces)

    def attach(self) -> Attachment:
        context = otel.set_value(RUN, self) if self._joined else self.run._span.context_for(self)
        return Attachment(cast(Run, self), context)

    def __enter__(self) -> Self:
        self.begin()
        self._attachment = self.attach()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.end(error)
        finally:
            self._attachment.undo()

    async def __aenter__(self) -> Self:
        self.__enter__()
        if self.run.enforce:
            try:
                self._step = await self.run.step(self.agent).__aenter__()
            except BaseException as refusal:
                self.__exit__(None, refusal, None)
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._step:
                await self._step.__aexit__(None, error, None)
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            self.__exit__(None, error, None)

    # Working.

    @property
    def working(self) -> Run:
        """The call's run or, once its agent has handed over, the handoff of the agent that is at work."""
        return self._successor or self.run

    @property
    def live(self) -> bool:
        return not (self.ended or self.run._closed)

    def admit(self, tool: str | None = None) -> None:
        """Raise `BudgetExhausted` if an enforced run has no time for this tool or, with none named, for the model."""
        if self.run.enforce and self.live:
            needs = self.options.model_needs if tool is None else self.options.tools.get(tool, _ANY_TOOL).needs
            if needs or self.run.cancelled or not self.run.available:
                with self.run.step(tool or "model", needs=needs):
                    pass

    @contained
    def report(self, name: str, arguments: object, result: object) -> None:
        """Turn what a tool returned, or raised, into progress."""
        if not self.live:
            return
        tool, run = self.options.tools.get(name, _ANY_TOOL), self.working
        if isinstance(result, BaseException):
            tool, result = Tool(arguments=tool.arguments), type(result).__qualname__
        try:
            state = content(name, tool, arguments, result)
        except Exception as error:  # No report at all would make working look like hanging.
            contain("choose a tool's fields", error)
            state = name, arguments, result
        with run._writer.lock:
            if run.progress(state):
                self._stop_polling(None)
            elif tool.polling and name not in self._polls:
                self._polls[name] = run.waiting(name, until=None if tool.polling is True else tool.polling).__enter__()

    def _stop_polling(self, error: BaseException | None) -> None:
        while self._polls:
            self._polls.popitem()[1].__exit__(None, error, None)

    @contained
    def hand_over(self, agent: str) -> None:
        """Say which agent is at work. Each that takes over is a handoff of this call's run, until the next does."""
        if agent != self._speaker and self.live:
            self._stop_polling(None)
            if (before := self.working) is not self.run:
                self._stamp("natural_finish", [self._speaker])
                before.stop("natural_finish", condition="handoff")
                before.close()
            self._speaker = agent
            self._successor = self.run if agent == self.agent else self._hand_off(self.run, agent)

    def notice(self, span: Span) -> None:
        """The framework's agent span is the first of the call, or is named after the agent."""
        if not self._spans:
            self._spans[""] = span
        elif span.name.removeprefix("invoke_agent ") == self._speaker:
            self._spans[self._speaker] = span

    # Ending.

    @contained
    def foresee(self, error: BaseException | None) -> None:
        """Stamp the ending on the agent's span, from a hook that runs before the framework closes that."""
        self._stamp((self.run._stop or self._ending(error)).cause, ["", self._speaker])

    def _stamp(self, cause: str, names: list[str]) -> None:
        for name in names:
            if (span := self._spans.get(name)) and span.is_recording():
                span.set_attribute(CAUSE, cause)

    def _ending(self, error: BaseException | None) -> Stop:
        try:
            stop = self.explain(error)
        except Exception as fault:
            contain("tell how an agent ended", fault)
            stop = None
        if stop is None:
            stop = self.run._shown_by(error)
            if stop.cause == "step_limit":  # A sub-agent's, whose numbers are in its own stop.
                return stop
            if error and stop.cause in ("error", "timeout") and self.is_a_tools(error):
                # A tool's own timeout is its failure, unless it was the budget that the tool had been given.
                spent = stop.cause == "timeout" and self.run._clock.reached(self.run._cutoff)
                stop = stop if spent else Stop("tool_error")
        steps = self.steps if stop.steps is None else stop.steps
        limit = self.limit if stop.limit is None else stop.limit
        if stop.cause == "step_limit" and steps != limit:  # The framework's count takes in other calls than this one.
            return stop._replace(steps=None, limit=limit)
        return stop._replace(steps=steps, limit=limit, done_at=steps if stop.cause == "done_tool" else None)

    def end(self, error: BaseException | None) -> None:
        if self.ended:
            return
        stop = Stop("error")
        try:
            stop = self._ending(error)
            stop = stop._replace(condition=values.label("condition", stop.condition))
            self._stamp((self.run._stop or stop).cause, ["", self._speaker])
            if self.live:
                self._conclude(stop, error)
        except Exception as fault:
            contain("end an agent's call", fault)
        finally:
            self.ended, self._spans = True, {}
            if (last := self.working) is not self.run:
                last._stop = last._stop or stop
                last.close(error)
            self._successor = self.run
            with self.run._writer.lock:
                self._ledger.end(self, stop, error)
            if not self._joined:
                self.run.close(error)

    def _conclude(self, stop: Stop, error: BaseException | None) -> None:
        self._stop_polling(TimeoutError() if stop.cause == "timeout" else None)
        if stop.cause == "approval_required":
            for run in {self.working: None, self.run: None}:
                self._pause(run, stop)
            if self._root is self and not self._joined and self.paused_as is not None:
                _paused[self.paused_as] = self.run.ticket, frozenset(self.approvals)
                if len(_paused) > _PAUSES_KEPT:
                    _paused.popitem(last=False)
        elif self._joined and stop.cause in FINISHED and self.output is not None:
            self.run.progress((self.agent, self.output))  # An agent that needs no tool does work too.

    def _pause(self, run: Run, stop: Stop) -> None:
        waits = {new_id(8): self._wait(run, name, key, request) for key, (name, request) in self.approvals.items()}
        with run._writer.lock:
            for wait, facts in waits.items():
                run._writer.write("waiting", {"wait.id": wait, **facts})
            ledger = Ledger.of(run)
            ledger.pauses.setdefault(self.paused_as or self, (stop, []))[1].extend(waits)
        if run._parent and run is not self._root.run:
            with run._parent._writer.lock:
                Ledger.of(run._parent).paused_handoffs.setdefault(run.task, []).append(cast(str, run.handoff_id))
            # A resume replaces this handoff and so never reaches those under it, which would wait for ever.
            for handoffs in ledger.paused_handoffs.values():
                for handoff in handoffs:
                    run._cancel_handoff(handoff)

    def _wait(self, run: Run, name: str, key: str, request: object) -> values.Attributes:
        """An approval rises through every agent above the one that asked, and is routed once."""
        routes = self._root._routes
        if key not in routes:
            routes[key] = None
            approval = Approval(agent=self._speaker, name=name, id=key, request=request, ticket=self._root.run.ticket)
            try:
                route = self.options.route(approval) if self.options.route else None
                if not (route is None or isinstance(route, Route)):
                    raise TypeError
                routes[key] = route
            except Exception as error:  # Raising would lose the framework's paused state.
                contain("route an approval", error)
        if (route := routes[key]) is None:
            return run._wait("approval", name, None, None, None)
        return run._wait(
            "approval", name, route.until, route.owner, key if route.resume_ref is None else route.resume_ref
        )
