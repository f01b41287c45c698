"""Turns the model, tool and node spans of one agent into its run's steps and progress.

| What ends | Is reported as |
|---|---|
| A tool span | A tool call, which may be a repeat |
| A model span, with no tool span since the one before | The tool results in its request or, with none, its question |
| A model span inside a tool span | A sign of life for that tool |
| A graph's node with no call in it | Movement |
| Any of these without content | Movement, marked as unable to show a loop |

What the application reports itself comes first. A tool that it wraps in `run.tool` is not counted again, requests are
not read once it has reported anything, and nothing is reported while its own progress repeats.
"""

from functools import partial
from operator import attrgetter

from otel_deadline._runtime.agent_work import AgentWork
from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.calls import ModelCall, StepCall
from otel_deadline._runtime.long_calls import OpenCall
from otel_deadline._runtime.options import Options
from otel_deadline._runtime.run import Run
from otel_deadline._runtime.stacks import calling_frame, here
from otel_deadline._runtime.tool_calls import ANY_TOOL, record_call
from otel_deadline._runtime.values import label
from otel_deadline._span_reader import tool_names
from otel_deadline._span_reader.node import Node
from otel_deadline.contract.digest import digest
from otel_deadline.contract.endings import UNKNOWN, Ending
from otel_deadline.loops.polling import says_it_waits
from otel_deadline.spans import Call, Missing, Role, SpanView, ToolResult, members_of, merge_models, messages, names
from otel_deadline.spans.outcomes import STEP_LIMIT

_CALLS = (Role.MODEL, Role.TOOL)
_MOST_TOOLS = 256
_own_tool_calls, _repeats_own_report = attrgetter("_own_tool_calls"), attrgetter("_own_report_repeats")
_own_reports = attrgetter("_own_reports")


class SpanCalls(AgentWork):
    """The calls of one agent's span, or those that are directly in a run of the application's."""

    last: Ending = UNKNOWN
    """The ending of its latest model call."""
    last_error: str | None = None
    tool_error: str | None = None
    """The class of its latest call's error, if that was a tool's."""
    begun = 0
    """How many calls and agents have begun in it."""
    question: str | None = None
    """The digest of what its first request asked."""
    answer: str | None = None
    """The digest of its latest reply that asked for no tool."""
    agent_node: Node | None = None
    """The node of the agent's span, while that is open."""
    _requests: tuple[SpanView | None, ...] = ()
    """The spans of its latest request, which may list its tools."""
    _had_tool_span = _wants_known_tool = False
    _last_reply_at = 0

    def __init__(self, agent: str, options: Options, run: Run) -> None:
        super().__init__(agent, options)
        self.run = self._fallback = run
        self._answered: set[int] = set()
        """The hashes of the names of the tools whose results the model was given."""
        self._latest_tool = 0
        self._known_tools: set[str] = set()
        self._runs: list[BaseRun] = [run]
        """Its run, and those that this is inline in."""
        while parent := self._runs[-1]._parent:
            self._runs.append(parent)

    def begin(self, node: Node, name: str | None = None) -> None:
        """Begin the call of a tool or model span, or else the step of a node called `name`."""
        run = self.run
        if node.role is Role.MODEL:
            if node.inside and node.inside.role is Role.MODEL:  # The client's span for the framework's request.
                return
            node.call = ModelCall(self._calls, run, run._calls.begin("model", None, None, node.began))
        elif node.role is Role.TOOL:
            node.call = StepCall(self._calls, run, run._calls.begin("tool", None, None, node.began))
            node.own_tool_calls_before = self._own_tool_calls()
            if not node.traces_agents and (frame := calling_frame()):
                node.module = frame.f_globals
        else:
            node.call = self.begin_step(name)  # type: ignore[arg-type]
            return
        node.call._call.find_name = partial(self._find_name, node)
        self.begun += 1

    def end(self, node: Node, read: Call, view: SpanView) -> None:
        if node.role is not read.role and (read.role in _CALLS or node.role in _CALLS):
            if node.call:  # Only now does the span say what it was.
                node.call.discard()
            node.role, node.call = read.role, None
            if read.role in _CALLS:
                self.begin(node)
        if read.role is Role.MODEL:
            self._end_model(node, read, view)
        elif read.role is Role.TOOL:
            self._end_tool(node, read, view)
        else:
            if read.ending.cause:
                self.last, self.last_error = read.ending, read.error
            if node.call:
                node.call.end(failed=view.failed)
                if self.begun == node.calls_before and not (view.failed or self.steps or self._latest_tool):
                    self._report_unseen()

    def had_agent(self) -> None:
        """A sub-agent begins. It is counted as a handoff, so its result in the next request is not counted again."""
        self.begun += 1
        self._had_tool_span = True

    def ending(self) -> Ending:
        """How it ended, if it ends now.

        A loop that stops while its model asks for a tool has hit a limit, or was called to an end by that tool. Only a
        tool that has been answered before, without ending the loop, rules out the second.
        """
        return STEP_LIMIT if self.last.asks_for_tools and self._wants_known_tool else self.last

    # Tools.

    def _find_name(self, node: Node) -> str | None:
        """The name of a call that has been open for long. The watcher's thread asks for it."""
        found, view = node.read(), node.view()
        if found.role is not Role.TOOL or not (view and node.call):
            return found.name
        # The application's own span stays open only for a tool that runs, unless a list of its tools says otherwise.
        is_running = not (node.traces_agents or any(offer and members_of(offer) for offer in self._offers()))
        if not (is_running or self._exists(node, found, view)):
            return None
        return found.name or names.label(found.raw_name) or None

    def _offers(self) -> tuple[SpanView | None, ...]:
        """The spans that may list its tools."""
        return *self._requests, self.agent_node.view() if self.agent_node else None

    def _exists(self, node: Node, tool: Call, view: SpanView) -> bool:
        """Whether a programmer chose the tool's name."""
        if tool.raw_name in self._known_tools:
            return True
        if not (tool_names.is_declared(view) or tool_names.is_known(tool.raw_name, self._offers(), node.module)):
            return False
        if len(self._known_tools) < _MOST_TOOLS:
            self._known_tools.add(tool.raw_name)
        return True

    def _end_tool(self, node: Node, read: Call, view: SpanView) -> None:
        self._had_tool_span = True
        if node.call is None or not self._calls.open.pop(node.call, False):
            return
        run, call = self.run, node.call._call
        call.may_be_made_up = not (read.name and self._exists(node, read, view))
        call.name, call.find_name = read.name, None
        self._latest_tool = hash(read.raw_name) or 1
        self._wants_known_tool = self._wants_known_tool or self._latest_tool in self._answered
        self.tool_error = read.error
        if not self._is_to_report(node, read):
            run._calls.end(call, "failed" if read.failed else "finished")
        elif read.failed and read.name is None:  # The model has made the tool up.
            run._calls.end(call, "failed")
            self.invalid_call(None)
        elif read.has_content:
            record_call(run, read.raw_name, ANY_TOOL, read.input, read.output, failed=read.failed, call=call)
        else:
            run._calls.end(call, "failed" if read.failed else "finished", has_result=True)
            self._report_unseen()

    def _is_to_report(self, node: Node, read: Call) -> bool:
        if read.ending.cause in ("cancelled", "approval_required") or self._application_repeats():
            return False
        if own_tool_calls := self._own_tool_calls():
            if own_tool_calls != node.own_tool_calls_before:
                return False
            if read.name and any(run._calls.in_own_tool(read.name) for run in self._runs):
                return False
        # A framework and the client under it may each trace the same call.
        outer = node.inside
        return not (outer and outer.role is Role.TOOL and outer.read().raw_name in ("", read.raw_name))

    def _report_result(self, result: ToolResult, offered: list[str]) -> None:
        name, run = result.raw_name or "", self.run
        if name and offered and name.isidentifier() and name not in offered:
            self.invalid_call(None)
        elif result.has_content:
            # The tool ran between two requests. That gap tells polling from a loop, and this call's length does not.
            call = OpenCall("tool", label("name", name) if name in offered else None, None, self._last_reply_at, here())
            call.agents_before, call.turn = -1, run._progress.turns.number
            if says_it_waits(name):
                run._progress.turns.pause()
            record_call(run, name, ANY_TOOL, result.input, result.output, call=call)
        else:
            self._report_unseen()

    # Models.

    def _end_model(self, node: Node, read: Call, view: SpanView) -> None:
        inner, node.inner, outer = node.inner, None, node.inside
        if inner:
            read = merge_models(read, inner[0])
        if outer and outer.role is Role.MODEL:
            outer.inner = read, inner[1] if inner else view
            return
        if not isinstance(call := node.call, ModelCall) or not call.is_open:
            return
        call._call.name, call._call.find_name = read.name, None
        call.input_tokens, call.output_tokens = read.input_tokens, read.output_tokens
        call.end(failed=read.failed)
        if outer:  # The tool's own use of a model is not the agent's step, and its reply is not the agent's progress.
            if outer.call and not read.failed:
                outer.call.streamed()
            return
        self.steps += 1
        self._requests = view, inner[1] if inner else None
        before, self.last, self.last_error, self.tool_error = self.last, read.ending, read.error, None
        self._wants_known_tool = False
        if read.failed:
            return
        had_tool_span, self._had_tool_span = self._had_tool_span, False
        if not read.ending.asks_for_tools:
            answer = messages.answer_in(view)
            self.answer = None if isinstance(answer, Missing) else digest(self.run._key, b"output", answer)
        if had_tool_span:
            self._note_answered(self._latest_tool)
        elif not any(map(_own_reports, self._runs)):
            self._read_request(view, inner[1] if inner else None, before)
            if read.ending.asks_for_tools and self._answered:
                self._wants_known_tool = hash(messages.tool_asked_for(view)) in self._answered
        self._last_reply_at = self.run._clock.now()

    def _read_request(self, view: SpanView, inner: SpanView | None, before: Ending) -> None:
        request, run = messages.request_of(view), self.run
        if not request and inner:
            request, view = messages.request_of(inner), inner
        if results := messages.results_among(request):
            offered = members_of(view)
            for result in results:
                self._report_result(result, offered)
                if result.raw_name:
                    self._note_answered(hash(result.raw_name))
            return
        question = messages.question_in(request)
        if isinstance(question, Missing):
            # A first request that asks for tools says nothing yet: their spans may well have content.
            if before.asks_for_tools or not self.last.asks_for_tools:
                self._report_unseen()
            return
        asked = digest(run._key, b"input", (self.agent, question))
        self.question = self.question or asked
        run._progress.report_input(asked)
        if not self.last.asks_for_tools or before.asks_for_tools:
            run._record_progress(digest(run._key, b"progress", (asked, self.answer)))

    def _note_answered(self, tool: int) -> None:
        if len(self._answered) < _MOST_TOOLS:
            self._answered.add(tool)

    # What the application has reported itself, to this run or to one that it is inline in.

    def _own_tool_calls(self) -> int:
        return sum(map(_own_tool_calls, self._runs))

    def _application_repeats(self) -> bool:
        return any(map(_repeats_own_report, self._runs))

    def _report_unseen(self) -> None:
        if self.is_open and not self._application_repeats():
            self.run._progress.report_unseen()
