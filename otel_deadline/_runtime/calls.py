"""An adapter's tool calls, model calls and steps, each an object with a beginning and an end.

None touches the context, so one may begin in one thread or task and end in another. A `CallTracker` knows which are
open. When a tool call ends, the tracker turns its name, arguments and result into the run's progress.
"""

from collections import deque
from typing import Any, Self

from otel_deadline._guard import contain
from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.blocks import WaitBlock
from otel_deadline._runtime.long_calls import OpenCall
from otel_deadline._runtime.options import Tool
from otel_deadline._runtime.tool_calls import record_call

_UNSET: Any = object()
_ERRORS_KEPT = 8


class CallTracker:
    """The tool and model calls of one agent call."""

    def __init__(self) -> None:
        self.open: dict[StepCall, bool] = {}
        """In the order in which they began."""
        self.tool_errors: deque[BaseException] = deque(maxlen=_ERRORS_KEPT)
        """The latest exceptions that tools raised."""
        self._polls: dict[str, WaitBlock] = {}
        """By name, the open wait of each polling tool whose answer has repeated."""

    def record(
        self,
        run: BaseRun,
        name: str,
        tool: Tool,
        arguments: object,
        result: object,
        *,
        failed: bool = False,
        call: OpenCall | None = None,
        counted: bool = True,
    ) -> None:
        """Report a call as `record_call` does, and keep a wait open while a polling tool repeats. It never raises."""
        polling = tool.polling and not failed
        try:
            if polling:
                run._progress.turns.pause()
            changed = record_call(run, name, tool, arguments, result, failed=failed, call=call, counted=counted)
            if self._polls or polling:
                with run._writer.lock:
                    if changed:
                        self.stop_polling()
                    elif polling and name not in self._polls and not run._closed:
                        until = None if tool.polling is True else tool.polling
                        self._polls[name] = WaitBlock(run, run._wait_facts("dependency", name, until)).__enter__()
        except Exception as error:
            contain("record a tool call", error)

    def stop_polling(self, error: BaseException | None = None) -> None:
        while self._polls:
            self._polls.popitem()[1].__exit__(None, error, None)

    def discard_open(self) -> None:
        for call in self.open.copy():
            call.discard()


class StepCall:
    """Work from `AgentCall.begin_step`, which is named if it lasts long. End it with `end`, or use it as a block."""

    result: object = None
    """What the call returned. Set it inside a `with` block, or pass it to `end`."""
    error: BaseException | None = None
    """What the call raised, once it has ended."""
    failed = False
    """Set it if the call failed without an exception, so that `result` is the error."""

    def __init__(self, tracker: CallTracker, run: BaseRun, call: OpenCall) -> None:
        self._tracker = tracker
        self._run = run
        self._call = call
        self.name = call.name
        if not run._closed:
            tracker.open[self] = True

    @property
    def is_open(self) -> bool:
        """True until the call, or the agent call that it is part of, has ended."""
        return self in self._tracker.open

    def streamed(self) -> None:
        """Say that a token, or another piece of the result, came. It is cheap enough to call for each one."""
        self._call.streamed_at = self._run._clock.now()

    def end(self, result: object = _UNSET, *, error: BaseException | None = None, failed: bool = False) -> None:
        """End the call. Any thread or task may do so, only the first time counts, and it never raises.

        Args:
            result: What it returned. By default the `result` attribute.
            error: What it raised instead.
            failed: True if it failed and the framework has no exception for that, but only `result`.
        """
        if self._tracker.open.pop(self, False):
            self.error = error
            if result is not _UNSET:
                self.result = result
            if failed or error is not None:
                self.failed = True
            self._record()

    def discard(self) -> None:
        """End a call that has no outcome, such as one that was put off for an approval. It is not progress."""
        self._tracker.open.pop(self, False)
        self._run._calls.end(self._call, "failed")

    def _record(self) -> None:
        self._run._calls.end(self._call, "failed" if self.failed else "finished")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error=error)


class ModelCall(StepCall):
    """One request to a model, from `AgentCall.begin_model`. End it with `end`, or use it as a `with` block.

    A reply is not progress, because a model that is going round in circles still words each reply differently.
    """

    finish_reason: str | None = None
    """Set it, before the call ends, to the provider's word for why the reply ended."""
    input_tokens: int | None = None
    """Set it, before the call ends, to the number of tokens in the request."""
    output_tokens: int | None = None
    """The same for the reply."""

    def _record(self) -> None:
        run = self._run
        run._calls.end(self._call, "failed" if self.failed else "finished")
        if self.input_tokens or self.output_tokens:
            with run._writer.lock:
                run._input_tokens += _tokens(self.input_tokens)
                run._output_tokens += _tokens(self.output_tokens)


def _tokens(count: object) -> int:
    return count if type(count) is int and count > 0 else 0


class ToolCall(StepCall):
    """One call of a tool, from `AgentCall.begin_tool`. End it with `end`, or use it as a `with` block.

    Its name, arguments and result are the run's progress. An exception counts as a result, by its class and its text,
    but a cancel does not. Only a keyed digest leaves the process.
    """

    name: str

    def __init__(
        self, tracker: CallTracker, run: BaseRun, call: OpenCall, name: str, arguments: object, tool: Tool
    ) -> None:
        super().__init__(tracker, run, call)
        self.name = name
        self.arguments = arguments
        self._tool = tool

    def _record(self) -> None:
        if isinstance(self.error, Exception):
            self._tracker.tool_errors.append(self.error)
        result = self.result if self.error is None else self.error
        self._tracker.record(
            self._run, self.name, self._tool, self.arguments, result, failed=self.failed, call=self._call
        )
