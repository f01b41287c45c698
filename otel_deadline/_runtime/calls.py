"""Tool calls and model calls, each an object with a beginning and an end.

Neither touches the context, so one may begin in one thread or task and end in another. A `CallTracker` knows which are
open. When a tool call ends, the tracker turns its name, arguments and result into the run's progress.
"""

from collections import deque
from typing import Any, Self

from otel_deadline._guard import contain
from otel_deadline._runtime.base_run import BaseRun
from otel_deadline._runtime.blocks import WaitBlock
from otel_deadline._runtime.options import Tool
from otel_deadline._runtime.tool_results import normalize
from otel_deadline.contract.digest import digest

_UNSET: Any = object()
_ERRORS_KEPT = 8


class CallTracker:
    """The tool and model calls of one agent call."""

    def __init__(self) -> None:
        self.open: dict[_Call, bool] = {}
        """In the order in which they began."""
        self.tool_errors: deque[BaseException] = deque(maxlen=_ERRORS_KEPT)
        """The latest exceptions that tools raised."""
        self._polls: dict[str, WaitBlock] = {}
        """By name, the open wait of each polling tool whose answer has repeated."""

    def record(self, run: BaseRun, name: str, tool: Tool, arguments: object, result: object) -> None:
        """Report what a tool returned, or the exception that it raised, as progress. It never raises."""
        if run._closed:
            return
        if isinstance(result, BaseException):
            tool, result = Tool(arguments=tool.arguments), type(result).__qualname__
        try:
            state = normalize(name, tool, arguments, result)
        except Exception as error:  # Report it whole: with no report at all, a working agent would seem to hang.
            contain("choose a tool's fields", error)
            state = name, arguments, result
        try:
            fingerprint = digest(run._key, b"progress", state)
            with run._writer.lock:
                if run._record_progress(fingerprint):
                    self.stop_polling()
                elif tool.polling and name not in self._polls:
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


class _Call:
    result: object = None
    """What the call returned. Set it inside a `with` block, or pass it to `end`."""
    error: BaseException | None = None
    """What the call raised, once it has ended."""

    def __init__(self, tracker: CallTracker, run: BaseRun) -> None:
        self._tracker = tracker
        self._run = run
        if not run._closed:
            tracker.open[self] = True

    @property
    def is_open(self) -> bool:
        """True until the call, or the agent call that it is part of, has ended."""
        return self in self._tracker.open

    def end(self, result: object = _UNSET, *, error: BaseException | None = None) -> None:
        """End the call. Any thread or task may do so, only the first time counts, and it never raises.

        Args:
            result: What it returned. By default the `result` attribute.
            error: What it raised instead.
        """
        if self._tracker.open.pop(self, False):
            self.error = error
            if result is not _UNSET:
                self.result = result
            self._record()

    def discard(self) -> None:
        """End a call that has no outcome, such as one that was put off for an approval. It is not progress."""
        self._tracker.open.pop(self, False)

    def _record(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error=error)


class ModelCall(_Call):
    """One request to a model, from `AgentCall.begin_model`. End it with `end`, or use it as a `with` block.

    A reply is not progress, because a model that is going round in circles still words each reply differently.
    """

    finish_reason: str | None = None
    """Set it, before the call ends, to the provider's word for why the reply ended."""
    input_tokens: int | None = None
    """Set it, before the call ends, to the number of tokens in the request."""
    output_tokens: int | None = None
    """The same for the reply."""

    def __init__(self, tracker: CallTracker, run: BaseRun, name: str | None) -> None:
        super().__init__(tracker, run)
        self.name = name

    def streamed(self) -> None:
        """Say that a token came. It is cheap enough to call for each one."""


class ToolCall(_Call):
    """One call of a tool, from `AgentCall.begin_tool`. End it with `end`, or use it as a `with` block.

    Its name, arguments and result are the run's progress. An exception counts as a result, by its class, but a cancel
    does not. Only a keyed digest leaves the process.
    """

    def __init__(self, tracker: CallTracker, run: BaseRun, name: str, arguments: object, tool: Tool) -> None:
        super().__init__(tracker, run)
        self.name = name
        self.arguments = arguments
        self._tool = tool

    def _record(self) -> None:
        if self.error is None:
            self._tracker.record(self._run, self.name, self._tool, self.arguments, self.result)
        elif isinstance(self.error, Exception):
            self._tracker.tool_errors.append(self.error)
            self._tracker.record(self._run, self.name, self._tool, self.arguments, self.error)
