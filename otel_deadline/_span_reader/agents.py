"""The run of an agent's or a workflow's span.

| The span starts | Its run is |
|---|---|
| Outside any run | A new operation |
| Directly inside the application's run | That run, which it feeds |
| Inside another agent or workflow | An inline handoff |
| Inside a workflow that has had thousands of agents | A new operation |

A new operation's `started` receipt waits until the first call begins in it, or for about a second. Until then the run
can get a better name, and it can be withdrawn if an adapter or the application begins the same work inside the span.
"""

from opentelemetry import context as otel
from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from otel_deadline._runtime import scope, values
from otel_deadline._runtime.agent_call import AgentCall
from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.causes import Stop
from otel_deadline._runtime.context import RunProxy, SpanEntry
from otel_deadline._runtime.options import Options
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.span import ADOPT
from otel_deadline._runtime.stacks import calling_function
from otel_deadline._runtime.terms import CheckedTerms
from otel_deadline._runtime.tool_calls import ANY_TOOL
from otel_deadline._runtime.tool_results import result_of
from otel_deadline._span_reader.calls import SpanCalls
from otel_deadline._span_reader.node import Node
from otel_deadline.contract.digest import digest
from otel_deadline.contract.endings import UNKNOWN, Ending
from otel_deadline.contract.vocabulary import FINISHES, PAUSES
from otel_deadline.spans import SCOPE_PREFIXES, Call, Missing, Role, how_it_ended, keys, members_of, task_name
from otel_deadline.spans.names import DEFAULT_NAMES

_NEVER = 10 * 365 * 86_400
"""Seconds: a stall window that leaves silence to be judged in the application's run, which has its steps and waits."""
_MOST_IN_A_WORKFLOW = 2000
"""The agents and calls that an operation takes from one workflow. An agent that begins later is a new operation."""


class SpanAgent(SpanEntry):
    """An agent or a workflow that is watched through its span, which `node` follows."""

    is_read = True
    """False once it has ended or given way."""
    _twins = 0
    """The open spans inside it that stand for the same agent."""
    _twin_ending: Call | None = None

    def __init__(self, node: Node, span: Span, read: Call, options: Options, outer: Run | None, joins: bool) -> None:
        self.role, self.name = read.role, read.name or read.role.value
        self._node: Node | None = node
        self._joined = joins
        self._scopes = frozenset([node.scope])
        self._hints: list[str] = []
        if self.name in DEFAULT_NAMES and not joins and (view := node.view()):
            self._hints = members_of(view)
        self._function = calling_function() if self.name in DEFAULT_NAMES and outer is None else None
        task = task_name(read, self._hints or [self._function or ""])
        run = outer if outer and joins else _open_run(span, task, read, options, outer)
        self.run = self._fallback = run
        self.calls = SpanCalls(task, options, run)
        self.calls.agent_node = node
        self.allow_idling()

    @property
    def is_working(self) -> bool:  # type: ignore[override]
        return self.is_read and self.role is Role.AGENT and self.calls.begun > 0

    def begins(self, node: Node | None, name: str | None = None) -> None:
        """A call or an agent begins in it. The first settles its name and its ref, and sends its `started`."""
        writer = self.run._writer
        if not writer.deferred or self._joined or self._node is None:
            return
        with writer.lock:
            if deferred := writer.deferred:
                facts, read = deferred[0].facts, self._node.read()
                facts["ref"] = facts.get("ref") or values.label("ref", read.conversation)
                task = read.name or self.name
                if task in DEFAULT_NAMES:
                    task = task_name(read if read.name else Call(self.role, task), self._find_hints(node, name))
                facts["task"] = task = values.label("task", task) or task
                self.run._unit, self.run._ticket = self.run._unit._replace(task=task), None
                writer.release()

    def _find_hints(self, first: Node | None, name: str | None) -> list[str]:
        """What tells an unnamed agent from others: its members, its first agent, its tools, or who called it."""
        own, view = self._node and self._node.view(), first and first.view()
        if hints := (own and members_of(own)) or self._hints:
            return hints
        if first and first.scope == keys.LANGCHAIN:  # Its spans say nothing until they end. `name` is the first node.
            return [self._function or "", name or ""]
        if name and name not in DEFAULT_NAMES:
            return [name]
        return (view and members_of(view)) or [self._function or ""]

    def turns_away(self) -> bool:
        """A workflow around a server's main loop never ends, and its operation would reach the stage's limits."""
        run = self.run
        if self.calls.begun <= _MOST_IN_A_WORKFLOW or not (self.is_read and run._calls.may_idle):
            return False
        if self.calls._calls.open or _is_in_the_applications_run(run):
            return False
        run._last_handoff = None  # It is no longer the last, so it says nothing of how the workflow ends.
        return True

    # Spans and calls that stand for the same agent.

    def is_same_as(self, name: str | None) -> bool:
        """Whether an agent that begins now is this one again, as where two libraries trace it."""
        return self.is_read and not self.calls.begun and name == self.name

    def add_twin(self, node: Node) -> None:
        self._twins += 1
        self._scopes |= {node.scope}
        self.allow_idling()

    def end_twin(self, read: Call) -> None:
        self._twins -= 1
        self._twin_ending, self.run._last_handoff = read, None
        self.allow_idling()

    def make_way(self, call: RunProxy | None, agent: str | None) -> bool:
        if not self.is_read:
            return False
        is_agent = self.role is Role.AGENT or self._twins > 0
        # A framework's own span is that of the call that its adapter begins, whatever each calls the agent.
        by_framework = any(each.startswith(SCOPE_PREFIXES) and each != keys.TRACELOOP for each in self._scopes)
        same = agent == self.name or (agent or "").partition("(")[0] == self.name
        same = same or (is_agent and (call is None or by_framework or self.name in DEFAULT_NAMES))
        # The adapter groups the calls of one `trace()` by itself.
        same = same or bool(getattr(call, "job", None) and by_framework and self.run._writer.deferred)
        if same and not self.calls.begun:
            run = self.run
            is_withdrawn = not self._joined and run._writer.withdraw()
            if self._joined or is_withdrawn or call:
                self.is_read, self.adapter, self.calls.ended = False, call, True
                self.calls._calls.discard_open()
                run._calls.may_idle = False
                if isinstance(call, AgentCall):
                    call._span_scopes |= self._scopes
                if is_withdrawn:
                    run.close()
                return not (self._joined or is_withdrawn)
        self.begins(None, agent)
        if self.role is Role.WORKFLOW or self.calls.begun:
            self.calls.begun += 1
        return False

    # Ending.

    def allow_idling(self) -> None:
        """Between its calls a workflow may be waiting for work, unless its model has just asked for a tool."""
        if self.role is Role.WORKFLOW and not self._joined and self.is_read:
            self.run._calls.may_idle = not (self._twins or self.calls.last.asks_for_tools)

    def end(self, read: Call | None) -> Stop | None:
        """End it as its span says, or with None if the span will never end. Returns its stop, the first time."""
        self._node = self.calls.agent_node = None
        if not self.is_read:
            return None
        self.is_read = False
        calls, run = self.calls, self.run
        stop = Stop("error")
        try:
            stop = self._stop(read)
            if read and not run._closed:
                self._report_exchange(read, stop)
        finally:
            calls.ended, calls._requests, self._twin_ending = True, (), None
            calls._calls.discard_open()
            if self._joined:
                run._observed = stop
            else:
                if run._stop is None or (run._stop.cause in FINISHES and stop.cause not in FINISHES):
                    run._stop = stop
                stop = run._stop
                run.close()
        return stop

    def _stop(self, read: Call | None) -> Stop:
        calls, handoff = self.calls, self.run._last_handoff
        last, error = calls.last, calls.last_error
        if read is None:
            if last.cause is None or last.cause in FINISHES:
                return Stop("cancelled", "span_never_ended", calls.steps or None)
            return Stop(last.cause, last.condition, calls.steps or None, error=error)
        if twin := self._twin_ending:
            last, error = how_it_ended(twin, last), twin.error or error
        if self.role is Role.WORKFLOW and handoff and (twin or not calls.steps):
            # A workflow of the application's own shows by its status whether it got over its last agent's failure.
            is_frameworks = not self._scopes.isdisjoint(keys.HIDE_FAILURES)
            is_failure = handoff.cause not in ("step_limit", "token_limit")
            last = UNKNOWN if is_failure and not is_frameworks else Ending(handoff.cause, handoff.condition)
            error = handoff.error
        ending = how_it_ended(read, last, calls.steps)
        if read.failed and ending.cause == "error" and last.cause == "step_limit" and error and error == read.error:
            ending = last
        if ending.cause is None and (read.output is None or isinstance(read.output, Missing)):
            ending = calls.ending()
        cause, condition = ending.cause or "natural_finish", ending.condition
        if cause in PAUSES:  # Only an adapter can tie the resume to this run, which would else wait for ever.
            cause, condition = "natural_finish", "interrupt"
        if cause == "error" and read.error and read.error == calls.tool_error:
            cause = "tool_error"
        return Stop(cause, condition, calls.steps or None, error=None if cause in FINISHES else read.error or error)

    def _report_exchange(self, read: Call, stop: Stop) -> None:
        """Tell the run around it what it was asked and what it answered, so that a loop over agents can be seen."""
        calls, run = self.calls, self.run
        if not (self._joined or run._parent) or calls._application_repeats():
            return
        asked = calls.question
        if not isinstance(read.input, Missing):
            asked = digest(run._key, b"input", (self.name, result_of(ANY_TOOL, read.input)))
        answer = calls.answer
        if not isinstance(read.output, Missing):
            answer = digest(run._key, b"output", result_of(ANY_TOOL, read.output))
        # What it was asked is news only now, and must not end the loop in which it has stopped.
        if asked and self.role is Role.AGENT and (stop.cause in FINISHES or not run._progress.is_looping()):
            run._progress.report_input(asked)
        if stop.cause not in FINISHES:
            return
        if not self._joined:
            if answer:
                run._progress.report_output(answer)
        elif asked and answer:
            run._record_progress(digest(run._key, b"progress", (asked, answer)))


def _open_run(span: Span, task: str, read: Call, options: Options, outer: Run | None) -> Run:
    """Open a run that has `span` for its own, and only observes."""
    token = otel.attach(otel.set_value(ADOPT, True, trace.set_span_in_context(span)))
    try:
        if outer is None:
            terms = CheckedTerms.check(task, None, {**options.terms, "ref": read.conversation})
            run = scope.start(terms, None, False, None)
        else:
            window = _NEVER if _is_in_the_applications_run(outer) else values.seconds(outer._unit.stall_after)
            run = scope.inline(CheckedTerms.check(task, None, {"stall_after": window}), False, outer)
    finally:
        otel.detach(token)
    run._enforce_nested = outer._enforce_nested if outer else True
    return run


def _is_in_the_applications_run(run: BaseRun | None) -> bool:
    while run and run._span.is_adopted:
        run = run._parent
    return run is not None
