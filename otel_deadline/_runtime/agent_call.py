"""One call of an agent, in any framework.

As it begins, a call finds its run:

| It begins | Its run is | Which ends |
|---|---|---|
| Outside any run | A new operation, or the paused one that it resumes | With the call |
| Outside any run, in a `Job` | An inline handoff of the job's run | With the call |
| Inside the application's run | That run, which it joins | When the application leaves it |
| Inside another agent call | An inline handoff of that call's run | With the call |
| Inside the framework's span for this same call | As if there were no such span | As above |
| Inside the span of a workflow or of another agent | An inline handoff, with the adapter's terms | With the call |

When the agent hands over to another, the next agent's work is a handoff of the call's run. The framework keeps one
context throughout, so the context holds the call itself, as a proxy that points at the run that is at work.

As it ends, a call works out its stop and gives it to the run's `CallEndings`, which decide the run's own stop.
"""

from collections.abc import Hashable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Self
from weakref import ref as weak

from opentelemetry import context as otel
from opentelemetry.sdk.trace import Span

from otel_deadline._guard import contain
from otel_deadline._runtime import pauses, references, scope, values
from otel_deadline._runtime.agent_spans import AgentSpans
from otel_deadline._runtime.agent_work import LOOP, AgentWork, contained
from otel_deadline._runtime.blocks import Step
from otel_deadline._runtime.causes import Stop, stop_shown_by
from otel_deadline._runtime.context import RUN, Attachment, SpanEntry, innermost, still_open
from otel_deadline._runtime.jobs import Job, JobOfRun
from otel_deadline._runtime.options import Approval, Options, Route
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.terms import CheckedTerms
from otel_deadline._runtime.tool_calls import ANY_TOOL
from otel_deadline._runtime.tool_results import result_of
from otel_deadline._runtime.writer import new_id
from otel_deadline.contract.digest import digest
from otel_deadline.contract.ticket import UnitContext
from otel_deadline.contract.vocabulary import FINISHES, PAUSES, STOP_CAUSES

last_begun: ContextVar["weak[AgentCall] | None"] = ContextVar("otel_deadline.call", default=None)
"""The latest call that began here. If it was not made current, this is how the framework's span for it is known."""


class AgentCall(AgentWork):
    """One call of an agent, which an adapter tells what the framework does.

    As a `with` block it makes its run current. Under `async with` it is also interrupted, with `TimeoutError`, when an
    enforced budget ends. From callbacks, use `begin` and `end`, which make nothing current.

    Args:
        agent: The agent's name, which becomes the task of a run or handoff that the call opens.
        options: The adapter's options. By default those of the environment.
        resumes: The `pause_key` of the paused call that this one continues.
    """

    ending: Stop | None = None
    """Set it to say how the agent ended, if it is going to return without an exception."""
    input: object = None
    """Set it, before the call begins, to what the agent was asked. It tells a repeated delegation from a new one."""
    output: object = None
    """Set it to the agent's answer, which is progress for a run that the call has joined."""
    arguments: Mapping[str, Any] = MappingProxyType({})
    """Set it, before the call begins, to the call's arguments by name. A function given as `ref=` gets them."""
    conversation_id: str | None = None
    """Set it, before the call begins, to the `gen_ai.conversation.id` of the framework's spans: the default ref."""
    limit: int | None = None
    """Set it to the framework's limit on steps."""
    pause_key: Hashable = None
    """Set it to what the call that continues this one, after a pause, will pass as `resumes`."""
    continues: object = None
    """Set it, before the call begins, to the `reference` that was kept with the paused state which it resumes."""
    remembers_pause = True
    """Whether this process keeps `reference` under `pause_key`. Unset it if the adapter keeps it with the state."""
    job: Job | None = None
    """Set it, before the call begins, if the application has grouped this call with others."""
    in_background = False
    """Set it if the agent's loop is a task of the framework's, which goes on when the caller leaves."""
    suspended = False
    """Whether it is a stream that has yielded, and waits for its consumer."""
    _step: Step | None = None
    _successor: UnitContext | None = None
    """For a job's call, the handoff that takes its place if it pauses."""
    _span_scopes: frozenset[str] = frozenset()
    """The instrumentation scopes that trace this same call, and whose spans are therefore not read."""

    def __init__(self, agent: str, options: Options | None = None, *, resumes: Hashable = None) -> None:
        super().__init__(agent, options)
        self.resumes = resumes
        self._approvals: dict[str, tuple[str, object]] = {}
        self._routes: dict[str, Route | None] = {}
        self._outermost: AgentCall = self
        self._active_agent = agent
        self._agent_spans = AgentSpans()

    # Beginning.

    def begin(self, parent: "AgentCall | Run | None" = None) -> Self:
        """Open or join a run, without making it current, and return this call.

        Args:
            parent: The agent call or run that this call is part of. By default the current one, if any.
        """
        if self.remembers_pause and self.continues is None:
            self.continues = pauses.remembered.pop(self.resumes, None)
        outer = parent or innermost()
        takes_over = isinstance(outer, SpanEntry) and outer.make_way(self, self.agent)
        run: Run | None = None if isinstance(outer, SpanEntry) and outer.turns_away() else still_open(outer)
        in_span = run is not None and isinstance(outer, SpanEntry) and (run._span.is_adopted or outer.is_working)
        self._joined = False
        last_begun.set(weak(self))
        if run and in_span and not takes_over:
            self.job, run = JobOfRun(run), None
        elif run:
            self.job = None
        if run is None:
            run = self._find_run()
        elif takes_over:
            pass
        elif isinstance(outer, AgentCall) and not outer.ended:
            self._outermost = outer._outermost
            run = self._open_handoff(run, self.agent)
        else:
            self._joined = True
            if (paused := pauses.paused_unit(self.continues, self.agent)) and paused.operation != run.operation_id:
                pauses.give_up(paused, self.resumes, "resumed_in_another_run")
        self.run = self._fallback = run
        with run._writer.lock:
            self._endings = run._call_endings()
            self._endings.begin(self)
            pauses.close_waits(run, self.resumes or self.pause_key)  # It was answered, or new input has dropped it.
        self._input_digest = None
        if self.input is not None and (self._joined or run._parent):
            self._input_digest = digest(run._key, b"input", (self.agent, self.input))
            run._progress.report_input(self._input_digest)
        return self

    def _find_run(self) -> Run:
        if paused := pauses.paused_unit(self.continues, self.agent):
            waiting = pauses.still_waiting(paused, self.resumes)
            self._joined = waiting is not None
            return waiting or pauses.resume(paused, self.options)
        terms, enforce = self.options.terms.copy(), self.options.enforce
        terms["ref"] = values.ref_of_call(self.options.ref, self.arguments) or self.conversation_id
        if self.job:
            run = self.job._begin_call(self.agent, terms, enforce)
            self._successor = run._unit._replace(handoff=new_id(8))
            return run
        return scope.run(self.agent, expect=None, detached=True, enforce=enforce, **terms).open()

    def _open_handoff(self, parent: Run, agent: str) -> Run:
        resuming = self.resumes is not None or self._outermost.resumes is not None
        replaces = pauses.take_paused_handoff(parent, agent) if resuming else None
        terms = CheckedTerms.check(agent, None, {"stall_after": values.seconds(parent._unit.stall_after)})
        return scope.inline(terms, parent.enforce, parent, replaces)

    def __enter__(self) -> Self:
        self.begin()
        context = otel.set_value(RUN, self) if self._joined else self.run._span.context_for(self)
        self._attachment = Attachment(self, context)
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
                self._step = await self.within_budget().__aenter__()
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

    # Handing over.

    def hand_over(self, agent: str) -> None:
        """Say that `agent` is now at work. That begins a handoff to it, and ends the handoff to the agent before.

        Naming the agent that is at work already does nothing. It never raises.
        """
        if agent != self._active_agent:
            self._hand_over(agent)

    @contained
    def _hand_over(self, agent: str) -> None:
        if self.is_open:
            self._calls.stop_polling()
            if (before := self._active_run) is not self.run:
                self._agent_spans.stamp("natural_finish", self._active_agent, ends_call=False)
                before.stop("natural_finish", condition="handoff")
                before.close()
            self.run._progress.report_hand_over(self._active_agent, agent, values.label("agent", agent))
            self._active_agent = agent
            self._fallback = self.run
            if agent != self.agent:
                self._fallback = handoff = self._open_handoff(self.run, agent)
                handoff._was_handed_over = True

    # Pausing.

    def pause(self, approval_id: str, name: str, request: object = None) -> None:
        """Say that the agent is stopping for an approval. The run pauses when the call ends.

        Args:
            approval_id: The framework's ID for it. A second call with the same ID does nothing.
            name: The registered tool or node that needs it.
            request: The framework's own object, for the user's `route` function.
        """
        self._approvals.setdefault(approval_id, (name, request))

    @property
    def pausing(self) -> bool:
        """Whether `pause` has been called."""
        return bool(self._approvals)

    @property
    def reference(self) -> str | None:
        """Text to keep with the framework's state if the call pauses, and to give to the resume as `continues`.

        It is no ticket, and end users may see it. It is None for a sub-agent, whose caller's state is what is resumed.
        """
        if self._outermost is not self:
            return None
        return references.write(self._successor or self.run._unit, self.run._writer.backend.secret())

    @contained
    def drop_pause(self, reference: object) -> None:
        """Once the call has begun, say that its input has dropped a pause. The paused run is stopped as cancelled.

        Args:
            reference: The `reference` that was kept with the paused state.
        """
        paused = pauses.paused_unit(reference, self.agent) if self._outermost is self else None
        if paused and not (self._joined and paused.operation == self.run.operation_id):
            pauses.give_up(paused, self.pause_key, "new_input")

    def _pause_runs(self, stop: Stop) -> None:
        outermost, routed = self._outermost, []
        for key, (name, request) in self._approvals.items():
            ticket = (outermost._successor or outermost.run._unit).ticket()
            approval = Approval(agent=self._active_agent, name=name, id=key, request=request, ticket=ticket)
            if key not in outermost._routes:  # Each agent above the one that asked pauses too. Route it only once.
                outermost._routes[key] = pauses.ask_route(self.options.route, approval)
            routed.append((approval, outermost._routes[key]))
        for run in dict.fromkeys([self._active_run, self.run]):
            if run is self.run and self._successor:
                successor = pauses.entrust(run, self._successor)
                pauses.open_waits(successor, self, stop, routed)
                successor.stop(stop.cause)
                successor.close()
                continue
            pauses.open_waits(run, self.pause_key or self, stop, routed)
            if run is not outermost.run:
                pauses.await_replacement(run)
        if self.remembers_pause and self.pause_key is not None and (reference := self.reference):
            pauses.remember(self.pause_key, reference)

    # Ending.

    def explain(self, error: BaseException | None) -> Stop | None:
        """How the agent ended, or None to let the exception decide. Override it to read the framework's own signs.

        Args:
            error: The exception that ended the call, if any.
        """
        if error is not None:
            return None
        return Stop("approval_required") if self.pausing else self.ending

    def is_tool_error(self, error: BaseException) -> bool:
        """Whether `error` came from a tool. Override it if the framework wraps a tool's exception in its own."""
        return error in self._calls.tool_errors

    def on_span_start(self, span: Span) -> None:
        """Keep the framework's agent spans: the first span of the call, and any that is named after an agent."""
        self._agent_spans.note(span, self._active_agent)

    @contained
    def stamp_ending(self, error: BaseException | None = None) -> None:
        """Put the stop cause on the framework's agent span now, if the framework will end that span before `end`.

        Args:
            error: The exception that is ending the call, if any.
        """
        stop = self.run._stated_stop(error) or self._stop_for(error)
        self._agent_spans.stamp(stop.cause, self._active_agent, ends_call=True)

    def _stop_for(self, error: BaseException | None) -> Stop:
        if self._stopped_loop:  # The framework may have wrapped the refusal, or turned it into an answer.
            return Stop("cancelled", LOOP, self.steps, self.limit)
        try:
            if stop := self.explain(error):
                values.choice("cause", stop.cause, STOP_CAUSES)
        except Exception as fault:
            contain("tell how an agent ended", fault)
            stop = None
        if stop is None:
            stop = self.run._shown_by(error)
            if stop.cause == "step_limit":  # It may be a sub-agent's limit, so this call's counts do not apply.
                return stop
            if error and stop.cause in ("error", "timeout") and self.is_tool_error(error):
                stop = stop if stop.cause == "timeout" and self.out_of_time else Stop("tool_error", error=stop.error)
        steps = self.steps if stop.steps is None else stop.steps
        limit = self.limit if stop.limit is None else stop.limit
        if stop.cause == "step_limit" and steps != limit:  # The framework has counted other calls' steps too.
            return stop._replace(steps=None, limit=limit)
        return stop._replace(steps=steps, limit=limit, done_at=steps if stop.cause == "done_tool" else None)

    def end(self, error: BaseException | None = None) -> None:
        """End the call, with its open tool and model calls, and the run if it opened one. Only the first time counts.

        Args:
            error: The exception that ended it, if any.
        """
        if self.ended or self._fallback is None:
            return
        stop = Stop("error")
        try:
            found = self._stop_for(error)
            if found.condition is not None or found.error is not None:
                found = found._replace(
                    condition=values.label("condition", found.condition), error=values.label("error", found.error)
                )
            stop = found
            if error is not None and stop.error is None and stop.cause not in (*FINISHES, *PAUSES):
                stop = stop._replace(error=stop_shown_by(error).error)
            self._agent_spans.stamp((self.run._stated_stop(error) or stop).cause, self._active_agent, ends_call=True)
            if self.is_open:
                self._record_ending(stop)
        except Exception as fault:
            contain("end an agent's call", fault)
        finally:
            self.ended, self._agent_spans = True, AgentSpans()
            self._calls.discard_open()
            if (handoff := self._active_run) is not self.run:
                handoff._stop = handoff._stated_stop(error) or stop
                handoff.close(error)
            self._fallback = self.run
            with self.run._writer.lock:
                self._endings.end(self, stop, error)
            if not self._joined:
                self.run.close(error)
            if self.job and self._successor:
                self.job._end_call(self.run._stated_stop(error) or stop)

    def _record_ending(self, stop: Stop) -> None:
        self._calls.stop_polling(TimeoutError() if stop.cause == "timeout" else None)
        if stop.cause == "approval_required":
            self._pause_runs(stop)
        elif stop.cause in FINISHES and self.output is not None:
            if self.run._parent and not self._joined:
                self.run._progress.report_output(digest(self.run._key, b"output", result_of(ANY_TOOL, self.output)))
            elif self._joined:  # Else a batch of agents that use no tool would seem to hang.
                self.run._record_progress(
                    digest(self.run._key, b"progress", (self.agent, self._input_digest, self.output))
                )
